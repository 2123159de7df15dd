"""One home per id, whatever fails."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from router.client import launch
from statestore.backend import StoreUnavailable
from statestore.records import Intent, Phase
from statestore.store import MEMBERS, Swap
from tests.rig import fails_with, until
from tests.stores.test_contract import home, insert
from yarnproto import errors, ids, pb


async def test_ids_carry_the_whole_minute_and_never_repeat_across_routers(rig):
    other = rig.driver((await rig.start_router()).rpc)
    before = time.time()
    minted = await asyncio.gather(*(client.new_id() for client in (rig.client, other) for _ in range(150)))
    parsed = [ids.parse_application(each) for each in minted]
    assert len({each.id for each in parsed}) == 300
    assert {each.cluster_timestamp for each in parsed} <= {int(t) // 60 * 60_000 for t in (before, time.time())}


async def test_maximum_capability_covers_every_member_and_placement_keeps_those_that_fit(empty_rig):
    rig = empty_rig
    await rig.add("memory", node_memory=65536, node_vcores=4)
    await rig.add("cores", node_memory=4096, node_vcores=32)
    await rig.start_router(hold_seconds=10)
    largest = (await rig.client.call("getNewApplication")).maximumCapability
    assert (largest.memory, largest.virtual_cores) == (65536, 32)
    assert rig.starts(await rig.client.submit(launch(["x"], memory_mb=60000))) == {"memory": 1}
    assert rig.starts(await rig.client.submit(launch(["x"], vcores=20))) == {"cores": 1}
    with fails_with(errors.INVALID_RESOURCE_REQUEST, "than a node has"):
        await rig.client.submit(launch(["x"], memory_mb=60000, vcores=20))


async def test_the_claim_is_stored_before_the_rm_hears_of_it(rig):
    application_id = await rig.client.new_id()
    swap_homes, starts_at_commit = rig.store._swaps._run, []

    async def slow_commit(swaps):
        await asyncio.sleep(0.1)
        result = await swap_homes(swaps)
        starts_at_commit.append(rig.starts(application_id))
        return result

    rig.store._swaps._run = slow_commit
    await rig.client.submit(application_id=application_id)
    assert starts_at_commit[0] == {}
    assert rig.starts(application_id) == {"east": 1}


async def test_an_rm_that_drops_the_reply_has_the_only_copy(rig):
    rig.east.replies_to_drop["submitApplication"] = 2
    application_id = await rig.client.submit()
    assert rig.starts(application_id) == {"east": 1}
    assert (await rig.client.report(application_id)).rmClusterId == "east"


async def test_a_lost_reply_fixes_the_home_even_if_that_rm_then_dies(rig):
    application_id = await rig.client.new_id()
    await rig.client.call("getClusterMetrics")  # opens alice's connection
    rig.east.replies_to_drop["submitApplication"] = 1
    rig.east.server.stop_accepting()
    for _ in range(2):
        with fails_with(errors.STANDBY, "east"):
            await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


async def test_an_rm_that_refuses_the_connection_is_passed_over(rig):
    application_id = await rig.client.new_id()
    rig.east.server.stop_accepting()  # The probe's connection stays, so only the submit can find out.
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"west": 1}
    home = await rig.store.get_home(application_id)
    assert (home.sub_cluster, home.version) == ("west", 2)


async def test_a_submit_that_no_rm_got_leaves_no_claim(rig):
    application_id = await rig.client.new_id()
    for rm in rig.rms.values():
        rm.server.stop_accepting()
    with fails_with(errors.STANDBY):
        await rig.client.submit(application_id=application_id)

    async def is_gone():
        return await rig.store.get_home(application_id) is None

    await until(is_gone)


async def test_a_refusal_by_all_is_passed_on(rig):
    application_id = await rig.client.new_id()
    with fails_with(errors.YARN, "at most 10 tags"):
        await rig.client.submit(launch(["x"], tags=map(str, range(11))), application_id)
    assert rig.federation.by_id["east"].silence is None
    await rig.until_phase(application_id, Phase.ABSENT)
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


async def test_two_routers_racing_on_each_id_start_it_once(empty_rig):
    rig = empty_rig
    for name in ("a", "b", "c"):
        await rig.add(name, nodes=1000)
    await rig.start_router(hold_seconds=20)
    other = rig.driver((await rig.start_router(hold_seconds=20)).rpc)
    minted = [await rig.client.new_id() for _ in range(100)]
    await asyncio.gather(*(client.submit(application_id=each) for each in minted for client in (rig.client, other)))
    assert all(list(rig.starts(each).values()) == [1] for each in minted)


async def test_a_repeat_goes_to_its_home_even_when_that_is_cordoned(rig):
    application_id = await rig.client.submit()
    await rig.store.update(MEMBERS, "east", lambda info: replace(info, intent=Intent.CORDONED))
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


async def test_the_claim_itself_checks_intent(rig):
    application_id = await rig.client.new_id()
    await rig.store.update(MEMBERS, "east", lambda info: replace(info, intent=Intent.CORDONED))
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


async def test_another_users_id_is_refused(rig):
    application_id = await rig.client.submit()
    with fails_with(errors.YARN, "belongs to another user"):
        await rig.client.acting_as("bob").submit(application_id=application_id)


async def test_a_job_that_never_ran_keeps_its_id_from_nobody(rig):
    await rig.set_policy("[[rule]]\nmatch.user = 'bob'\ntargets = 'west'\n[[rule]]\ntargets = 'east'")
    for application_id in [await rig.client.new_id() for _ in range(3)]:
        with fails_with(errors.YARN, "tags"):
            await rig.client.acting_as("bob").submit(launch(["x"], tags=map(str, range(11))), application_id)
        assert rig.starts(await rig.client.submit(application_id=application_id)) == {"east": 1}
        assert (await rig.client.report(application_id)).user == "alice"


async def test_another_users_claim_is_waited_for_and_taken_once_it_is_too_old_to_arrive(rig):
    application_id = await rig.client.new_id()
    claim = await insert(rig.store, home(application_id, sub_cluster="west"))
    bob = rig.client.acting_as("bob")
    with fails_with(errors.STANDBY, "another user is submitting"):
        await bob.submit(application_id=application_id)
    await rig.store.swap_home(Swap(claim.id, claim.nonce, replace(claim, written_ms=claim.written_ms - 60_000)))
    assert rig.starts(await bob.submit(application_id=application_id)) == {"east": 1}


async def test_a_commit_with_an_unknown_outcome_is_recognised_by_its_nonce(rig):
    application_id = await rig.client.new_id()
    swap_homes, failures = rig.store._swaps._run, [StoreUnavailable("connection lost")]

    async def lose_first_answer(swaps):
        result = await swap_homes(swaps)
        if failures:
            raise failures.pop()
        return result

    rig.store._swaps._run = lose_first_answer
    rig.east.server.stop_accepting()  # Only the inserter may move on from here.
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


@pytest.mark.parametrize("whole_minute", [False, True])
async def test_a_foreign_id_is_looked_for_on_all_members_first(rig, whole_minute):
    timestamp = int(time.time()) // 60 * 60_000 if whole_minute else 1234
    application_id = await rig.direct(rig.west).submit(application_id=f"application_{timestamp}_999999")
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"west": 1}
    assert rig.starts(await rig.client.submit(application_id="application_1234_0001")) == {"east": 1}


async def test_only_a_foreign_id_waits_for_a_silent_member(rig):
    await rig.silence("west")
    with fails_with(errors.STANDBY, "west"):
        await rig.client.submit(application_id="application_1234_0001")
    assert rig.starts("application_1234_0001") == {}
    assert rig.starts(await rig.client.submit()) == {"east": 1}


async def test_a_submit_lost_in_a_failover_can_be_sent_again(rig):
    application_id = await rig.client.submit()
    rig.east.cluster.scheduler.forget(application_id)
    with fails_with(errors.APPLICATION_NOT_FOUND):
        await rig.client.report(application_id)
    await rig.client.submit(application_id=application_id)
    assert (await rig.client.report(application_id)).rmClusterId == "east"


async def test_an_accepted_application_that_its_rm_forgot_does_not_run_again(rig):
    application_id = await rig.client.submit()
    await rig.client.report(application_id)
    rig.east.cluster.scheduler.forget(application_id)
    with fails_with(errors.YARN, "has already run"):
        await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}
    await rig.until_phase(application_id, Phase.LOST)


async def test_a_kill_waits_for_the_submit_in_flight_on_any_router(empty_rig):
    rig = empty_rig
    rm = await rig.add("only")
    await rig.start_router(hold_seconds=20)
    other = rig.driver((await rig.start_router(hold_seconds=20)).rpc)
    application_id = await rig.client.new_id()
    delayed, handle = [], rm.handle
    rm.handle = lambda call: delayed.append(call) if call.method.name == "submitApplication" else handle(call)
    submit = asyncio.create_task(rig.client.submit(application_id=application_id))
    await until(lambda: delayed)
    kills = asyncio.gather(rig.client.kill(application_id), other.kill(application_id))
    await until(lambda: any(call.method.name == "forceKillApplication" for call in rm.recent_calls))
    handle(delayed[0])
    await asyncio.gather(submit, kills)
    assert rm.cluster.applications[application_id].state == pb.KILLED


async def test_a_held_submit_is_dropped_when_its_caller_leaves(empty_rig):
    rig = empty_rig
    rm = await rig.add("only")
    await rig.start_router(hold_seconds=20)
    application_id = await rig.client.new_id()
    await rig.silence("only")
    submit = asyncio.create_task(rig.client.submit(application_id=application_id))
    in_flight = rig.server.dispatcher.core.forwarder.submits_in_flight
    await until(lambda: in_flight)
    rig.client.endpoint.disconnect()
    await asyncio.gather(submit, return_exceptions=True)
    await until(lambda: not in_flight, seconds=10)
    await rm.start()
    await rig.client.submit()
    assert rig.starts(application_id) == {}


async def test_a_record_holds_no_secrets(rig):
    context = launch(["run", "--password=hunter2"], environment={"KEY": "hunter2"})
    context.am_container_spec.tokens = b"hunter2"
    home = await rig.store.get_home(await rig.client.submit(context))
    assert home.summary.name == "run"
    assert "hunter2" not in repr(home)


async def test_a_store_that_replaces_another_does_not_repeat_its_ids(rig, tmp_path):
    first = await rig.client.submit()
    afresh = rig.driver((await rig.start_router(state_dir=tmp_path / "afresh")).rpc)
    assert await afresh.new_id() != first
    await afresh.submit(application_id=first)
    assert rig.starts(first) == {"east": 1}


async def test_another_routers_fresh_id_needs_no_silent_member(rig):
    other = rig.driver((await rig.start_router()).rpc)
    await rig.silence("west")
    assert rig.starts(await rig.client.submit(application_id=await other.new_id())) == {"east": 1}


async def test_a_number_counts_as_ours_only_with_its_own_minute(rig):
    lookalike = ids.parse_application(await rig.client.new_id())
    lookalike.cluster_timestamp -= 120_000
    application_id = await rig.direct(rig.west).submit(application_id=ids.application_text(lookalike))
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


async def test_a_call_that_ends_during_its_commit_leaves_no_claim(rig):
    application_id = await rig.client.new_id()
    swap_homes, may_commit = rig.store._swaps._run, asyncio.Event()

    async def slow_commit(swaps):
        await may_commit.wait()
        return await swap_homes(swaps)

    rig.store._swaps._run = slow_commit
    with fails_with(errors.STANDBY):
        await rig.client.submit(application_id=application_id)
    may_commit.set()
    await rig.store._swaps.drain()
    assert await rig.store.get_home(application_id) is None


async def test_a_second_refusal_closes_the_claim_again(rig):
    application_id = await rig.client.new_id()
    for _ in range(2):
        with fails_with(errors.YARN, "tags"):
            await rig.client.submit(launch(["x"], tags=map(str, range(11))), application_id)
        await rig.until_phase(application_id, Phase.ABSENT)


@pytest.mark.parametrize("rule", ["policy = 'reject'", "targets = 'west'"])
async def test_a_refused_id_is_no_way_around_the_policy(rig, rule):
    await rig.set_policy(f"[[rule]]\nmatch.name = 'secret'\n{rule}")
    application_id = await rig.client.new_id()
    with fails_with(errors.YARN, "tags"):
        await rig.client.submit(launch(["x"], tags=map(str, range(11))), application_id)
    with fails_with(errors.YARN, "is bound to sub-cluster east"):
        await rig.client.submit(launch(["x"], name="secret"), application_id)
    assert not rig.starts(application_id)
