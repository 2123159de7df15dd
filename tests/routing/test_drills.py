import asyncio
import json

import pytest

from localrouter.child_process import RouterProcess
from tests.commands import yarn_router
from tests.rig import fails_with, until
from yarnproto import errors, states

pytestmark = pytest.mark.slow


def plan(kind, seconds=2.5, **more):
    return {"kind": kind, "sub_cluster": "east", "seconds": seconds, **more}


async def in_phase(rig, phase):
    async def reached():
        drill = await rig.admin("getDrill")
        return drill if drill.phase == phase else None

    return await until(reached, 60)


def unmet(drill):
    return {each.name: each.found for each in drill.objectives if not each.met}


def unfinished_canaries(rig):
    every = (each for rm in rig.rms.values() for each in rm.cluster.applications.values())
    return [each for each in every if each.context.applicationType == "CANARY" and each.state not in states.FINAL]


@pytest.mark.parametrize("step_seconds", [3, 3600])
async def test_a_blackout_ends_on_time_though_the_stores_clock_steps_back(rig, monkeypatch, step_seconds):
    await rig.admin("startDrill", plan=plan("blackout", 1.5, all_traffic=True))
    await until(lambda: rig.federation.by_id["east"].in_blackout)
    stopped_at = rig.store.now_ms() - step_seconds * 1000
    monkeypatch.setattr(rig.store, "now_ms", lambda: stopped_at)  # So the fault could not end by that clock.
    await until(lambda: not rig.federation.by_id["east"].in_blackout)
    await in_phase(rig, "done")


@pytest.fixture
async def ha_rig(empty_rig):
    await empty_rig.add_standard_members()
    empty_rig.standby = await empty_rig.add_standby("east")
    await empty_rig.start_router(hold_seconds=20)
    return empty_rig


@pytest.mark.parametrize(("kind", "all_traffic"), [("evacuate", False), ("blackout", False), ("blackout", True)])
async def test_work_is_steered_away_on_all_routers(rig, kind, all_traffic):
    other = await rig.start_router()
    client, running = rig.driver(other.rpc), await rig.client.submit()
    await rig.admin("startDrill", plan=plan(kind, 600, all_traffic=all_traffic, most_detect_seconds=60))
    with fails_with(errors.YARN, "under way"):
        await rig.admin("startDrill", plan=plan("evacuate"))
    await until(lambda: sum("noticed" in each.text for each in rig.federation.drill.timeline) == 2)
    assert rig.starts(await client.submit()) == {"west": 1}
    if all_traffic:
        with fails_with(errors.STANDBY, "drill"):
            await client.report(running)
    else:
        await client.kill(running)
    await rig.command("drill", "abort", "--reason", "enough", "--user", "olga")
    assert unmet(await in_phase(rig, "done")) == {"ran its course": "aborted by olga: enough"}
    assert not unfinished_canaries(rig)
    await until(lambda: other.dispatcher.federation.by_id["east"].obstacle is None)


async def test_a_failover_drill_fails_over_and_back(ha_rig):
    drill = asyncio.create_task(ha_rig.command("drill", "run", "rm-failover", "east", "--seconds", "2"))
    await until(lambda: ha_rig.standby.is_active and not ha_rig.east.is_active)
    assert "Drill 1: passed" in await drill
    assert (ha_rig.east.is_active, ha_rig.standby.is_active) == (True, False)


async def test_the_operators_command_runs_in_the_cli_and_one_that_does_nothing_fails_the_drill(rig):
    ran = rig.directory / "ran"
    commands = (
        "--command",
        f"echo $DRILL_SUB_CLUSTER > {ran}",
        "--failback-command",
        f"sleep 1; echo back >> {ran}; exit 7",
    )
    await rig.command("drill", "run", "rm-failover", "east", "--seconds", "2", *commands, expect=1)
    assert ran.read_text().split() == ["east", "back"]
    assert unmet(await rig.admin("getDrill")) == {
        "time to detect": "never",
        "ran its course": "the command to fail back ended with status 7",
    }
    assert str(ran) not in repr(await rig.store.read(None))


async def test_a_federation_that_cannot_fail_over_fails_the_drill(empty_rig):
    rig = empty_rig
    await rig.add("east")
    await rig.start_router(hold_seconds=30)
    with fails_with(errors.YARN, "strand"):
        await rig.admin("startDrill", plan=plan("blackout"))
    for kind in ("evacuate", "rm-failover"):
        assert "FAILED" in await rig.command("drill", "run", kind, "east", "--seconds", "2", "--force", expect=1)
    failover, evacuation = (await rig.admin("listDrills")).drills
    assert "queue root.default" in unmet(evacuation)["stranded"]
    assert "needs an active RM and a standby" in unmet(failover)["ran its course"]


async def test_lost_and_duplicated_canaries_are_counted(rig):
    await rig.admin("startDrill", plan=plan("evacuate"))
    await until(lambda: rig.federation.by_id["east"].drill and len(rig.west.cluster.starts) > 3)
    (resident, *_) = rig.east.cluster.applications
    rig.east.cluster.scheduler.forget(resident)
    *_, twin = rig.west.cluster.applications.values()
    await rig.direct(rig.east).submit(twin.context, twin.id)
    results = (await in_phase(rig, "done")).results
    assert (results.lost, results.duplicated) == (1, 1)


async def test_another_router_fails_back_when_the_first_one_dies(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    standby = await rig.add_standby("east")
    router = RouterProcess(rig.directory, *(f"--sub-cluster={name}={at}" for name, at in rig.members.items()))
    rig.callback(router.kill)
    await asyncio.to_thread(router.start)
    arguments = ("drill", "run", "rm-failover", "east", "--seconds", "600", "--router", router.grpc)
    command = asyncio.create_task(asyncio.to_thread(yarn_router, *arguments, expect=1))
    await until(lambda: standby.is_active)
    router.kill()
    await rig.start_router()
    assert unmet(await in_phase(rig, "done"))["ran its course"] == "its router stopped"
    assert (rig.east.is_active, standby.is_active, unfinished_canaries(rig)) == (True, False, [])
    assert json.loads(await rig.command("drill", "show", "--json"))["passed"] is False
    await command
