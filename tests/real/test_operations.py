"""Failovers and the runbooks, on a real HA pair (east) and a real single RM (west)."""

import asyncio
import re
import shlex
import signal
from collections import Counter
from pathlib import Path

import pytest

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from router.client import YarnClient, launch
from tests.commands import yarn_router
from tests.real.helpers import reports_by_member, run_java, succeeded
from tests.rig import until
from yarnproto import pb

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop"), [SubClusterSpec("east", ha=True), "west"]) as federation:
        yield federation


async def test_stock_clients_see_only_a_pause_when_the_active_rm_is_killed(hadoop, tmp_path):
    east = hadoop["east"]
    with RouterProcess(tmp_path, *hadoop.router_arguments[:2]) as router:
        log, stop = tmp_path / "submitted", tmp_path / "stop"
        log.touch()
        clients = asyncio.create_task(asyncio.to_thread(run_java, "SteadyClients", router.rpc, log, stop))

        async def more_submits():
            wanted = len(log.read_text().split()) + 10
            await until(lambda: len(log.read_text().split()) > wanted or clients.done(), 90)

        await more_submits()
        victim = east.active_rm()
        victim.send_signal(signal.SIGKILL)
        await asyncio.to_thread(east.active_rm)
        await more_submits()
        stop.touch()
        result = await clients
    assert not re.search("Exception|Retrying|Failing over", result.stderr), result.stderr
    submitted, hosted = log.read_text().split(), await reports_by_member(hadoop)
    assert set(submitted) == hosted["east"].keys()
    assert set(Counter(report.name for report in hosted["east"].values()).values()) == {1}
    east.start()


def test_the_runbooks_as_written(hadoop, tmp_path):
    text = (Path(__file__).parents[2] / "docs/runbooks.md").read_text()
    sections = dict(re.findall(r"^## ([^\n]+).*?```sh\n(.*?)```", text, re.DOTALL | re.MULTILINE))
    router = RouterProcess(tmp_path, *hadoop.router_arguments[:2], settings={"administrators": "root-of-all"})

    def run(line, expect=0):
        program, *arguments = shlex.split(line.replace("$WEST_CONF", str(hadoop["west"].conf_dir)))
        if program == "yarn":
            result = succeeded(hadoop.yarn(*arguments, address=router.addresses["admin_rpc"], user="root-of-all"))
        else:
            result = yarn_router(*arguments, expect=expect, env={"YARN_ROUTER_ADDRESS": router.grpc})
        return result.stdout + result.stderr

    def follow(title):
        return "".join(map(run, sections.pop(title).splitlines()))

    def job_on(member, seconds):
        (tmp_path / "pin.toml").write_text(f"[[rule]]\nmatch.name = 'pinned'\ntargets = [['{member}'], ['*']]")
        run(f"yarn-router policy apply {tmp_path}/pin.toml")
        application_id = client.submit(launch(["sleep", str(seconds)], name="pinned"))
        assert re.search(f"sub-cluster +{member}", run(f"yarn-router app why {application_id}"))
        return application_id

    with router, YarnClient(router.grpc) as client:
        on_east = job_on("east", 3600)
        assert "It ran, and reached its scheduler" in follow("Add a sub-cluster")
        alias = hadoop["west"].client_addresses[0].replace("127.0.0.1", "localhost")
        assert "already in the federation, as west" in run(f"yarn-router subcluster add twin {alias}", expect=1)
        assert "tier=batch" in follow("Change its addresses or labels")
        on_west = job_on("west", 3600)

        first_active = hadoop["east"].active_rm()
        assert follow("Rehearse a failure").count(": passed") == 3
        assert hadoop["east"].active_rm() is first_active
        assert "needs an active RM and a standby" in run("yarn-router drill run rm-failover west", expect=1)
        assert {each.applicationType for each in client.applications() if not each.finishTime} == {"YARN"}

        assert "east:0.7,west:0.3" in follow("Use Hadoop's own admin commands")
        assert "root.batch" not in run("yarn-router policy show")
        labels = {
            name: hadoop.yarn("cluster", "-lnl", address=hadoop[name].client_addresses[0]) for name in ("east", "west")
        }
        assert ["ssd" in each.stdout for each in labels.values()] == [False, True]
        stranger = hadoop.yarn("rmadmin", "-refreshQueues", address=router.addresses["admin_rpc"], user="mallory")
        assert stranger.returncode and "administrators" in stranger.stderr

        follow("Take it out for maintenance")
        assert on_west in run("yarn-router subcluster drain west --timeout 1", expect=1)
        assert "Drain it first" in run("yarn-router subcluster remove west", expect=1)
        router.kill()
        router.start()
        assert re.search("west +draining", run("yarn-router subcluster list"))
        assert not client.report(on_west).finishTime
        client.kill(on_west)
        follow("Retire it")
        assert client.report(on_west).yarn_application_state == pb.KILLED

        last = sections["Give up on one that is gone for good"]
        assert "still answers" in run(last, expect=1)
        hadoop["east"].stop()
        follow("Give up on one that is gone for good")
        report = client.report(on_east)
        assert (report.yarn_application_state, "data centre lost" in report.diagnostics) == (pb.FAILED, True)
    assert not sections
