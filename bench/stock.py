"""Polling and submitting once more, with Hadoop's Java client and real RMs in place of ours."""

import subprocess
import tempfile
from pathlib import Path

from bench import contenders, measuring
from bench.contenders import Contender
from bench.loads import Load
from bench.table import HEADING, cpu_row
from localhadoop import Distribution, Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from localstores import SERVERS


async def run(runs: int, seconds: float) -> None:
    room = {"yarn.scheduler.capacity.maximum-applications": 10**6}
    specs = [SubClusterSpec(name, capacity_scheduler=room, rm_jvm_flags=("-Xmx2g",)) for name in ("east", "west")]
    java = ["java", "-cp", Distribution.fetch().classpath, str(Path(__file__).parent / "java/StockLoad.java")]
    with (
        tempfile.TemporaryDirectory() as name,
        Federation(Path(name), specs, hadoop_federation=True) as hadoop,
        SERVERS["redis"]() as store,
        RouterProcess(
            Path(name) / "ours",
            *hadoop.router_arguments,
            settings={"store": store.new_url(), "audit_log": "off"},
            command_prefix=contenders.PINNED,
        ) as ours,
        subprocess.Popen(
            java, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as client,
    ):
        peer = hadoop.hadoop_router
        peer.start(contenders.PINNED)
        both = [
            Contender("Hadoop's Router", lambda: peer.pid, peer.address, has_jvm=True),
            Contender("yarn-router", lambda: ours.pid, ours.rpc),
        ]

        def doing(kind: str) -> Load:
            async def load(contender: Contender, seconds: float) -> list[float]:
                print(contender.rpc, kind, seconds, file=client.stdin, flush=True)
                return [0.0] * int(next(iter(client.stdout or ())))

            return load

        await doing("submit")(both[0], seconds)
        await doing("submit")(both[1], seconds)
        await doing("poll")(both[0], 20)
        print(HEADING)
        for kind, title in (("poll", "Polling"), ("submit", "New id, submit and polls until accepted")):
            print(cpu_row(title, await measuring.compare(both, doing(kind), runs, seconds), 3), flush=True)
