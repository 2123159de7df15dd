"""No false "not found", and no waiting for members that do not matter."""

import asyncio

import pytest
from msgspec.structs import replace

from router.client import YarnClient, launch
from router.core.calls import Caller
from router.core.homes.search import Sighting
from router.frontends.rest.adapter import MISSING_HEADER
from statestore.backend import Document, StoreUnavailable
from statestore.records import Phase, Summary
from statestore.store import Swap
from tests.rig import fails_with, until
from tests.routing.test_rest import rest_of
from yarnproto import errors, ids, pb


def unmanaged(name="UnmanagedAM-east"):
    context = launch(["sleep", "3600"], name=name)
    context.unmanaged_am = True
    return context


async def test_another_router_finds_and_kills_it(rig):
    application_id = await rig.client.submit()
    other = rig.driver((await rig.start_router()).rpc)
    await other.kill(application_id)
    assert (await other.report(application_id)).yarn_application_state == pb.KILLED


async def test_the_client_gets_the_rms_own_bytes_and_the_rm_the_clients(rig):
    application_id = await rig.client.submit()
    unknown_field = b"\xf8\x7f\x2a"
    rig.east.cluster.handlers["getApplicationReport"] = lambda caller, request: b"\x0a\x03" + unknown_field
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id))
    request = request.SerializeToString() + unknown_field
    assert await rig.client.send("getApplicationReport", request) == b"\x0a\x03" + unknown_field
    assert request in [call.request for call in rig.east.recent_calls]


async def test_the_rm_sees_each_caller_and_their_context(rig):
    application_id = await rig.client.submit()
    context = pb.RPCCallerContextProto(context="nightly", signature=b"\x01").SerializeToString()
    await rig.client.acting_as(Caller("bob", real_user="scheduler", context=context)).report(application_id)
    await rig.client.report(application_id)
    callers = [call.caller for call in rig.east.recent_calls if call.method.name == "getApplicationReport"]
    assert callers == [Caller("bob", "scheduler", "127.0.0.1", context), Caller("alice", None, "127.0.0.1")]


async def test_an_application_with_no_record_is_adopted_without_waiting_for_the_silent(rig):
    application_id = await rig.direct(rig.west).submit()
    rig.east.freeze()
    assert (await rig.client.report(application_id)).rmClusterId == "west"
    assert (await rig.store.get_home(application_id)).sub_cluster == "west"


async def test_not_found_takes_every_member(rig):
    with fails_with(errors.APPLICATION_NOT_FOUND):
        await rig.client.report("application_1234_0001")
    rig.west.freeze()
    with fails_with(errors.STANDBY):
        await rig.client.report("application_1234_0001")


async def test_not_found_takes_a_member_that_another_router_has_just_added(rig):
    north = await rig.add("north")
    application_id = await rig.direct(north).submit()
    await rig.start_router()
    assert (await rig.client.report(application_id)).rmClusterId == "north"


async def test_a_router_without_members_does_not_say_not_found(empty_rig):
    await empty_rig.start_router(hold_seconds=0.2)
    with fails_with(errors.STANDBY, "no sub-clusters"):
        await empty_rig.client.report("application_1234_0001")


async def test_a_managed_report_wins_over_a_secondary_master(rig):
    application_id = await rig.direct(rig.west).submit()
    await rig.direct(rig.east).submit(unmanaged(), application_id)
    await rig.silence("west")
    with fails_with(errors.STANDBY):
        await rig.client.report(application_id)
    await rig.west.start()
    await until(lambda: rig.federation.by_id["west"].silence is None)
    assert (await rig.client.report(application_id)).rmClusterId == "west"


async def test_an_ended_job_is_answered_from_its_record_while_its_rm_is_down(empty_rig):
    rig = empty_rig
    await rig.add("only")
    await rig.start_router(auth="simple", administrators=["olga"])
    ended, running = await rig.client.submit(), await rig.client.submit()
    await rig.client.kill(ended)
    await rig.until_phase(ended, Phase.FINISHED)
    await rig.silence("only")
    for client in (rig.client, rig.client.acting_as("olga")):
        report = await client.report(ended)
        assert (report.yarn_application_state, report.user) == (pb.KILLED, "alice")
        assert "only is not answering" in report.diagnostics
    await rig.client.kill(ended)
    rest = await rest_of(rig)
    assert await rest(f"GET /apps/{ended}/state") == {"state": "KILLED"}
    assert rest.headers[MISSING_HEADER] == "only"
    with YarnClient(str(rig.server.grpc), "alice", 0) as over_grpc:
        assert "only is not answering" in (await asyncio.to_thread(over_grpc.report, ended)).diagnostics
        await asyncio.to_thread(over_grpc.kill, ended)
    for client, application_id in ((rig.client, running), (rig.client.acting_as("bob"), ended)):
        with fails_with(errors.STANDBY):
            await client.report(application_id)


@pytest.mark.parametrize("is_home_cached", [True, False])
async def test_a_call_about_an_ended_job_waits_for_a_hung_rm_only_until_that_is_paused(empty_rig, is_home_cached):
    rig = empty_rig
    rm = await rig.add("only")
    await rig.start_router(auth="simple", hold_seconds=30)
    ended, running = await rig.client.submit(), await rig.client.submit()
    await rig.direct(rm).kill(ended)
    await rig.sweep()
    if not is_home_cached:
        rig.server.dispatcher.core.homes.hints.clear()
    member = rig.federation.by_id["only"]
    member.mark_silent = lambda reason: None  # The pause alone must do.
    rm.freeze()
    held = asyncio.gather(rig.client.report(running), rig.client.acting_as("bob").report(ended))
    report, _ = await asyncio.gather(rig.client.report(ended), rig.client.kill(ended))
    for each in (report, await rig.client.report(ended)):
        assert (each.yarn_application_state, "only is not answering" in each.diagnostics) == (pb.KILLED, True)
    assert not held.done()
    rm.thaw()
    assert not any("summary" in each.diagnostics for each in await held)
    await until(lambda: not member.is_unheard)
    assert "summary" not in (await rig.client.report(ended)).diagnostics


async def test_a_call_about_an_ended_job_is_answered_if_its_rm_falls_silent_before_a_pause_is_seen(empty_rig):
    rig = empty_rig
    rm = await rig.add("only")
    await rig.start_router(hold_seconds=10)
    ended = await rig.client.submit()
    await rig.direct(rm).kill(ended)
    await rig.sweep()
    member = rig.federation.by_id["only"]
    rm.freeze()
    report = asyncio.create_task(rig.client.report(ended))
    await until(
        lambda: (
            report.done() or any(key[0] == "alice" and each.pending for key, each in member.active.connections.items())
        )
    )
    member.mark_silent("the connection was lost")  # as the probes do if only theirs breaks
    assert "only is not answering" in (await report).diagnostics


async def test_a_wrong_hint_is_corrected_from_the_store(rig):
    application_id = await rig.client.submit()
    rig.server.dispatcher.core.homes.remember(application_id, rig.federation.by_id["west"], None)
    assert (await rig.client.report(application_id)).rmClusterId == "east"


async def test_members_are_asked_while_the_store_is_down(rig):
    application_id = await rig.client.submit()
    rig.server.dispatcher.core.homes.hints.clear()

    async def down(_):
        raise StoreUnavailable("down")

    rig.store._reads._run = down
    assert (await rig.client.report(application_id)).rmClusterId == "east"


async def test_a_silent_home_means_try_later_and_hurts_nobody_else(rig):
    on_east, on_west = await rig.client.submit(), await rig.direct(rig.west).submit()
    rig.east.freeze()
    held = asyncio.create_task(rig.client.report(on_east))
    assert (await rig.client.report(on_west)).rmClusterId == "west"
    assert not held.done()
    with fails_with(errors.STANDBY, "east"):
        await held


async def test_a_final_status_outlives_the_rms_memory(rig):
    application_id = await rig.client.submit(launch(["sleep", "0"], name="short"))
    await rig.client.report(application_id)
    rig.east.cluster.scheduler.forget(application_id)
    report = await rig.client.report(application_id)
    assert (report.name, report.final_application_status) == ("short", pb.APP_SUCCEEDED)
    assert "no longer keeps" in report.diagnostics
    await rig.client.kill(application_id)
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


async def test_not_found_from_the_home_closes_an_accepted_application(rig):
    application_id = await rig.client.submit()
    await rig.client.report(application_id)
    rig.east.cluster.scheduler.forget(application_id)
    with fails_with(errors.APPLICATION_NOT_FOUND, "Simulated sub-cluster east"):
        await rig.client.report(application_id)
    await rig.until_phase(application_id, Phase.LOST)


async def test_only_calls_that_are_safe_to_repeat_are_sent_twice(rig):
    application_id = await rig.client.submit()
    attempt = pb.ApplicationAttemptIdProto(application_id=ids.parse_application(application_id), attemptId=1)
    rig.east.replies_to_drop["getApplicationReport"] = 1
    assert (await rig.client.report(application_id)).user == "alice"
    for _ in ("from the hint", "from the store"):
        rig.east.recent_calls.clear()
        rig.east.replies_to_drop["failApplicationAttempt"] = 1
        with fails_with(errors.IO, "may or may not have taken effect"):
            await rig.client.call("failApplicationAttempt", application_attempt_id=attempt)
        assert [call.method.name for call in rig.east.recent_calls].count("failApplicationAttempt") == 1
        rig.server.dispatcher.core.homes.hints.clear()


async def test_a_failover_is_a_pause(empty_rig):
    rig = empty_rig
    first = await rig.add("pair")
    second = await rig.add_standby("pair")
    await rig.start_router(hold_seconds=20)
    application_id = await rig.client.submit()
    for fail, successor in ((first.stop, second), (second.freeze, first)):
        fail()
        held = asyncio.gather(rig.client.report(application_id), rig.client.submit())
        await until(lambda: rig.federation.by_id["pair"].silence is not None)
        await successor.start()
        report, submitted = await held
        assert (report.yarn_application_state, rig.starts(submitted)) == (pb.RUNNING, {"pair": 1})


async def test_a_former_home_cannot_say_not_found(rig):
    application_id = await rig.client.new_id()
    claim = await rig.server.dispatcher.core.homes.adopt(
        application_id, Sighting(rig.federation.by_id["east"], Summary("alice"))
    )
    rig.east.freeze()
    report = asyncio.create_task(rig.client.report(application_id))
    await until(lambda: any(call.method.name == "getApplicationReport" for call in rig.east.frozen_calls))
    await rig.store.swap_home(Swap(claim.id, claim.nonce, replace(claim, nonce="moved", sub_cluster="west")))
    await rig.direct(rig.west).submit(application_id=application_id)
    rig.east.thaw()
    assert (await report).rmClusterId == "west"


async def test_without_the_store_nobody_knows_that_all_members_were_asked(rig):
    rig.store.breaker.outage = "down"
    with fails_with(errors.STANDBY, "state store"):
        await rig.client.report("application_1234_0001")


async def test_an_end_seen_during_an_outage_or_by_a_kill_is_recorded(rig):
    polled, killed = await rig.client.submit(launch(["sleep", "0"])), await rig.client.submit()
    rig.store.breaker.outage = "down"
    await rig.client.report(polled)
    await rig.client.kill(killed)
    await asyncio.sleep(0.4)
    rig.store.breaker.outage = None
    homes = [await rig.until_phase(each, Phase.FINISHED) for each in (polled, killed)]
    assert [home.summary.state for home in homes] == [pb.FINISHED, pb.KILLED]


async def test_a_report_that_cannot_be_decoded_is_still_passed_on(rig):
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(await rig.client.submit()))
    rig.east.cluster.handlers["getApplicationReport"] = lambda caller, request: b"\xff"
    assert await rig.client.send("getApplicationReport", request.SerializeToString()) == b"\xff"


async def test_an_unreadable_member_record_stops_neither_probes_nor_calls(rig):
    application_id = await rig.client.submit()
    await rig.store.put(Document("member", "odd", 1, b'{"intent": "new"}'))
    await rig.silence("east")
    await asyncio.sleep(0.6)
    await rig.east.start()
    await until(lambda: rig.federation.by_id["east"].silence is None)
    assert (await rig.client.report(application_id)).user == "alice"


async def test_a_store_that_fails_one_read_does_not_cost_a_final_status(rig, monkeypatch):
    application_id = await rig.client.submit()
    await rig.client.kill(application_id)
    await rig.until_phase(application_id, Phase.FINISHED)
    rig.east.cluster.scheduler.forget(application_id)

    def fail_once(home_id):
        monkeypatch.undo()
        raise StoreUnavailable("the connection was lost")

    monkeypatch.setattr(rig.store, "get_home", fail_once)
    assert (await rig.client.report(application_id)).yarn_application_state == pb.KILLED
