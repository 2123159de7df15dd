import asyncio
from functools import partial
from itertools import count
from random import Random

import pytest

from router.core.calls import NoReply, NotSent
from router.core.homes import forward, new_ids
from router.core.homes.claim import Claimant
from router.core.homes.ledger import KILL_COMPLETED
from router.core.members.member import Member
from router.reconciler import retention_cutoff_ms
from router.sweep import Sweeper
from statestore.eras import Eras
from statestore.records import Phase
from statestore.store import ONLY, PULSE, StateStore, Swap
from tests.faults.checker import History
from tests.faults.simulation import simulate
from tests.faults.world import Backend, Database, Life, Weather
from yarnproto import errors, ids
from yarnproto.errors import HadoopError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seeds", [range(400), pytest.param(range(400, 3000), marks=pytest.mark.full)], ids=str)
def test_the_promises_hold(seeds):
    assert {seed: found for seed in seeds if (found := simulate(seed).violations())} == {}


async def test_a_router_that_starts_after_a_restore_does_not_hide_it_from_the_others():
    database = Database(History(), lambda: 0)
    weather = Weather(Random(0))
    weather.is_over = True
    store = StateStore(Backend(database, Life(weather, None)))
    now_ms = 10**12
    store.now_ms = lambda: now_ms
    running, newcomer = (Eras(store, partial(next, map(str, count()))) for _ in range(2))

    async def look(eras):
        await eras.follow(database.get(PULSE.name, ONLY))

    await look(running)
    now_ms += 3000
    await look(running)
    backup = database.backup()
    now_ms += 1000
    await look(running)
    database.restore(backup)
    for _ in range(2):
        await look(newcomer)
        now_ms += 1000
    await look(running)
    assert running.pulse.went_back_ms == now_ms


def test_a_seed_replays_exactly():
    assert all(simulate(seed) == simulate(seed) for seed in range(40))


async def retry_elsewhere_after_a_lost_reply(real, sender, home, wait):
    try:
        return await real(sender, home, wait)
    except NoReply as error:
        raise NotSent(str(error)) from None


async def send_before_the_claim_is_durable(real, sender, swap):
    sender._federation.in_background(real(sender, swap))
    return swap.new


async def move_the_claim_of_another_sender(real, sender):
    home, is_ours = await real(sender)
    if is_ours or home.phase != Phase.CLAIMED:
        return home, is_ours
    sender._unsent_claim = home
    return await real(sender)


async def say_not_found_for_a_silent_member(real, member, call):
    if member.silence is not None:
        raise HadoopError(errors.APPLICATION_NOT_FOUND, "It does not answer.")


async def clean_up_live_records(real, sweeper, member):
    store = sweeper._store
    old = await store.list_homes(member.id, closed=False, before_ms=retention_cutoff_ms(sweeper._federation))
    await asyncio.gather(*(store.swap_home(Swap(home.id, home.nonce, None)) for home in old))


async def believe_every_recent_id(real, federation, home_id):
    return new_ids.may_be_trusted(home_id, federation.store.now_ms())


def count_on_from_the_store(real, issued, now_ms, era, highest_seen):
    return real(issued, now_ms - now_ms % 60_000, era, (0, 0))


async def send_a_reservation_before_its_claim_is_durable(real, sender, swap):
    if ids.is_reservation(swap.id):
        return await send_before_the_claim_is_durable(real, sender, swap)
    return await real(sender, swap)


async def lose_sight_of_the_reservation(real, forwarder, call, home_id, inquiry):
    return None


async def move_a_job_that_the_rm_kept(real, sender, home):
    return True


async def call_it_killed_while_it_moves(real, forwarder, call, home, not_found):
    if call.method.name == "forceKillApplication" and home.phase == Phase.CLAIMED:
        return KILL_COMPLETED
    return await real(forwarder, call, home, not_found)


def test_refused_jobs_move():
    def has_moved(history):
        return any(stay.member not in by for each, by in history.refusals.items() for stay in history.stays[each])

    assert sum(has_moved(simulate(seed)) for seed in range(200)) >= 5


@pytest.mark.parametrize(
    ("owner", "name", "bug", "violation"),
    [
        (Claimant, "_send", retry_elsewhere_after_a_lost_reply, "ran in two"),
        (Claimant, "_swap", send_before_the_claim_is_durable, "ran in two"),
        (Claimant, "_claim", move_the_claim_of_another_sender, "ran in two"),
        (Member, "until_answering", say_not_found_for_a_silent_member, "a false not-found"),
        (Sweeper, "_forget_old", clean_up_live_records, "a live record was deleted"),
        (forward, "is_of_this_era", believe_every_recent_id, "ran in two"),
        (new_ids, "_with_next_block", count_on_from_the_store, "given out twice"),
        (Claimant, "_swap", send_a_reservation_before_its_claim_is_durable, "ran in two sub-clusters: reservation"),
        (forward.Forwarder, "locate", lose_sight_of_the_reservation, "ran away from its reservation"),
        (Claimant, "_has_left_no_trace", move_a_job_that_the_rm_kept, "ran in two"),
        (forward.Forwarder, "_not_at_home", call_it_killed_while_it_moves, "ran after a kill"),
    ],
)
def test_the_checker_catches_a_planted_bug(monkeypatch, owner, name, bug, violation):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: bug(real, *arguments, **options))
    assert any(found.startswith(violation) for seed in range(400) for found in simulate(seed).violations())
