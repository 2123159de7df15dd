"""The two routers, each pinned to one core and on a durable store server, in front of the same members."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.canned import CannedMember
from localhadoop import Distribution, HadoopRouter
from localhadoop.client import YarnClient
from localhadoop.distribution import ROUTER_VERSION, fetch_router_classpath
from localhadoop.hadoop_router import SERVER_JVM_FLAGS
from localhadoop.java import java_command
from localhadoop.network import AddressPool
from localhadoop.zookeeper import ZooKeeper
from localrouter.child_process import RouterProcess
from localstores import SERVERS

ROUTER_CORE, RIG_CORE = 0, 1
PINNED = ("taskset", "-c", str(ROUTER_CORE))
# For its memory when that, and not speed, is what it is tuned for.
SMALL_HEAP = ("-Xmx256m", "-XX:+UseSerialGC")


def pin_the_rig() -> None:
    """Servers that are started later share its core."""
    os.sched_setaffinity(0, {RIG_CORE})


@dataclass
class Contender:
    name: str
    pid: Callable[[], int]
    rpc: str
    http: str = ""
    grpc: str = ""
    stop: Callable[[], None] = lambda: None
    # With these flags, if it has a JVM. It may return before the router serves.
    start: Callable[[Sequence[str]], None] = lambda flags: None
    directory: Path = Path()
    has_jvm: bool = False
    scheduler: str = ""
    applications: list[str] = field(default_factory=list)  # submitted through it, and running

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid() << 3 | 2)  # Linux's clock of another process, finer than its ticks

    def memory_bytes(self) -> int:
        return int(psutil.Process(self.pid()).memory_info().rss)


@contextmanager
def ours(members: Sequence[CannedMember], store: str = "redis") -> Iterator[Contender]:
    arguments = [f"--sub-cluster={member.name}={member.address}" for member in members]
    with tempfile.TemporaryDirectory() as directory, SERVERS[store]() as server:
        settings = {"store": server.new_url(), "audit_log": "off"}
        with RouterProcess(Path(directory), *arguments, settings=settings, command_prefix=PINNED) as router:
            yield Contender(
                "yarn-router",
                lambda: router.pid,
                router.rpc,
                router.addresses["http"],
                router.grpc,
                router.kill,
                lambda flags: router.start(),
                router.directory,
                scheduler=router.scheduler,
            )


@contextmanager
def hadoops(members: Sequence[CannedMember]) -> Iterator[Contender]:
    with ExitStack() as stack:
        directory, pool = Path(stack.enter_context(tempfile.TemporaryDirectory())), AddressPool()
        stack.callback(pool.close)
        zookeeper = ZooKeeper(directory / "zookeeper", pool.reserve(), Distribution.fetch())
        stack.callback(zookeeper.stop)
        zookeeper.start(("-Xmx2g",))
        source = str(Path(__file__).parent / "java/RegisterMembers.java")
        register = java_command(source, [fetch_router_classpath()], (), ROUTER_VERSION)
        entries = [f"{member.name},{member.address},{member.web_address}" for member in members]
        subprocess.run([*register, zookeeper.address, *entries], check=True, capture_output=True)
        client = YarnClient(directory / "clients", Distribution.fetch(), {})
        router = HadoopRouter(directory / "router", pool, zookeeper.address, [each.name for each in members], client)
        stack.callback(router.stop)
        # Simulated RMs send it no heartbeats.
        settings = {"yarn.router.deregister.subcluster.enabled": False, "ipc.server.listen.queue.size": 4096}

        def launch(flags: Sequence[str]) -> None:
            router.launch(PINNED, jvm_flags=flags or SERVER_JVM_FLAGS, yarn_site=settings)

        router.start(PINNED, yarn_site=settings)
        yield Contender(
            "Hadoop's Router",
            lambda: router.pid,
            router.address,
            router.web_address,
            stop=router.stop,
            start=launch,
            has_jvm=True,
        )
