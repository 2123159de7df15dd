import asyncio
import re

import pytest

from localhadoop import Federation
from localrouter.child_process import RouterProcess
from tests.faults.soak import Soak
from tests.real.helpers import reports_by_member, run_java
from tests.rig import until

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    "store", ["postgresql", *(pytest.param(each, marks=pytest.mark.full) for each in ("mysql", "redis"))]
)
async def test_a_short_soak(store):
    soak = await Soak(seconds=8).run(store, has_real_rms=False)
    assert (soak.violations(), soak.tracebacks, len(soak.faults)) == ([], 0, 10)
    assert any(soak.history.stays.values()) and soak.strains.served.keys() == {"submits", "lists", "slow readers"}


async def test_a_rolling_restart_fails_no_call_of_stock_clients(tmp_path):
    log, stop, settings = tmp_path / "submitted", tmp_path / "stop", {"store": f"sqlite:///{tmp_path}/state.db"}
    log.touch()
    with (
        Federation(tmp_path / "hadoop", ["east"]) as hadoop,
        RouterProcess(tmp_path / "first", *hadoop.router_arguments, settings=settings) as first,
        RouterProcess(tmp_path / "second", settings=settings) as second,
    ):
        clients = asyncio.create_task(
            asyncio.to_thread(run_java, "SteadyClients", f"{first.rpc},{second.rpc}", log, stop)
        )
        for router in (first, second, None):
            wanted = len(log.read_text().split()) + 15
            await until(lambda: len(log.read_text().split()) > wanted or clients.done(), 120)  # noqa: B023
            if router:
                assert await asyncio.to_thread(router.stop) == 0
                await asyncio.to_thread(router.start)
        stop.touch()
        assert len(re.findall("Failing over", (await clients).stderr)) >= 2
        assert set(log.read_text().split()) == (await reports_by_member(hadoop))["east"].keys()
