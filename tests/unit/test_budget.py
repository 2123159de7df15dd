"""The budget's rules, in virtual time."""

import asyncio
from contextlib import closing
from functools import wraps
from random import Random

import pytest

from router.core import pieces
from router.core.budget import Budget
from router.core.pieces import GRACE_SECONDS, STALL_SECONDS, Pieces
from tests.faults.world import VirtualTimeLoop
from yarnproto import errors

MB = 1_000_000


def in_virtual_time(test):
    @wraps(test)
    def run(*arguments, **named):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            runner.run(test(*arguments, **named))

    return run


class Lists:
    """Each list comes in four parts, over one second."""

    def __init__(self):
        self.budget = Budget(64 * MB)
        self.asked = 0
        self.most_used = 0
        self.answered = []

    async def room_for(self, user, size, question="all", growth=1):
        async def work(room):
            self.asked += 1
            for _ in range(4):
                await asyncio.sleep(0.25)
                room.take(size // 4)
                self.most_used = max(self.most_used, self.budget.used_bytes)
            room.check()

        _, room = await self.budget.run(user, question, growth, work)
        self.answered.append(user)
        return room

    async def ask(self, *arguments):
        (await self.room_for(*arguments)).close()


@in_virtual_time
async def test_a_burst_waits_its_turn_and_no_rm_is_asked_in_vain_but_another_user_goes_ahead():
    lists = Lists()
    burst = asyncio.gather(*(lists.ask("flooder", 20 * MB) for _ in range(60)))
    await asyncio.sleep(5.1)
    assert lists.budget.waiting_count == 54
    await lists.ask("other", 20 * MB)
    assert len(lists.answered) <= 7
    await burst
    assert (lists.asked, lists.budget.used_bytes, lists.budget.waiting_count) == (61, 0, 0)
    assert lists.most_used <= 64 * MB


@pytest.mark.parametrize("seed", range(20))
@in_virtual_time
async def test_lists_of_unforeseen_sizes_all_end_within_the_budget_and_leave_nothing(seed):
    lists, random = Lists(), Random(seed)

    async def ask():
        await asyncio.sleep(random.uniform(0, 20))
        async with asyncio.timeout(random.choice([None, None, random.uniform(0, 5)])) as limit:
            await lists.ask(random.choice("abc"), random.choice([100, MB, 20 * MB, 50 * MB]), random.randrange(12))
        return limit

    outcomes = await asyncio.gather(*(ask() for _ in range(100)), return_exceptions=True)
    assert {type(each) for each in outcomes} == {asyncio.Timeout, TimeoutError}
    assert lists.most_used <= 64 * MB
    assert (lists.budget.used_bytes, lists.budget.waiting_count, lists.budget.blocked_user) == (0, 0, None)


@in_virtual_time
async def test_a_user_whose_room_ends_goes_behind_those_who_waited_for_it():
    lists = Lists()
    first = await lists.room_for("a", 40 * MB)
    waiting = asyncio.gather(*(lists.ask(user, 40 * MB) for user in "aabc"))
    await asyncio.sleep(1)
    first.close()
    await waiting
    assert lists.answered == list("abcaa")


@in_virtual_time
async def test_a_list_whose_copies_are_over_the_budget_goes_alone_and_only_small_ones_pass_it():
    lists = Lists()
    first = await lists.room_for("a", 10 * MB)
    huge = asyncio.create_task(lists.room_for("b", 50 * MB, "huge", 4))
    await asyncio.sleep(5)
    later = asyncio.create_task(lists.ask("c", 10 * MB))
    await lists.ask("small", 1000, "few")
    first.close()
    with closing(await huge):
        await asyncio.sleep(5)
        assert lists.answered == ["a", "small", "b"]
    await later


@in_virtual_time
async def test_a_list_that_is_itself_over_the_budget_fails_each_time_without_waiting_for_a_room():
    lists = Lists()
    with closing(await lists.room_for("a", 10 * MB)):
        for _ in range(3):
            with pytest.raises(errors.HadoopError, match="64,000,000 bytes in the router's") as failure:
                await asyncio.wait_for(lists.ask("b", 65 * MB, "huge"), 2)
            assert errors.is_too_large(failure.value)
    assert lists.most_used <= 64 * MB
    assert (lists.asked, lists.budget.used_bytes) == (4, 0)


@pytest.mark.parametrize(
    ("bytes_per_second", "waiting_user", "cut_after"),
    [
        (1, None, STALL_SECONDS),
        (1, "reader", STALL_SECONDS),
        (1, "other", GRACE_SECONDS),
        (MB / 2, "reader", None),
        (MB / 2, "other", 2 * GRACE_SECONDS),
        (1.1 * MB, "other", None),
    ],
)
@in_virtual_time
async def test_when_a_reader_is_cut_off(bytes_per_second, waiting_user, cut_after):
    lists, now, cut_at = Lists(), asyncio.get_running_loop().time, []
    answer = Pieces([bytes(MB)] * 40)
    answer.count_in(await lists.room_for("reader", 40 * MB))
    waiting, started = asyncio.gather(*(lists.ask(user, 40 * MB) for user in [waiting_user] if user)), now()

    async def read():
        with closing(answer):
            await answer.write_to(lambda each: asyncio.sleep(len(each) / bytes_per_second))

    reading = asyncio.create_task(read())
    answer.watch_reader(lambda: (cut_at.append(now() - started), reading.cancel()))
    await asyncio.wait([reading])
    await waiting
    assert cut_at == ([pytest.approx(cut_after, abs=1)] if cut_after else [])
    assert lists.budget.used_bytes == 0


@in_virtual_time
async def test_a_fast_reader_is_not_cut_off_for_a_busy_routers_delays(monkeypatch):
    monkeypatch.setattr(pieces, "next_turn", lambda: asyncio.sleep(1))
    lists, cuts = Lists(), []
    with closing(Pieces([bytes(MB)] * 40)) as answer:
        answer.count_in(await lists.room_for("reader", 40 * MB))
        waiting = asyncio.create_task(lists.ask("other", 40 * MB))
        answer.watch_reader(lambda: cuts.append(True))
        await answer.write_to(lambda _: asyncio.sleep(0))
    await waiting
    assert not cuts


@pytest.mark.parametrize(("waiting_user", "cut_after"), [("reader", 40 + STALL_SECONDS), ("other", 4 + GRACE_SECONDS)])
@in_virtual_time
async def test_an_unseen_reader_must_be_fast_only_while_another_user_waits(waiting_user, cut_after):
    lists, now, cut = Lists(), asyncio.get_running_loop().time, asyncio.Event()
    with closing(Pieces([bytes(MB)] * 40)) as answer:
        answer.count_in(await lists.room_for("reader", 40 * MB))
        waiting, started = asyncio.create_task(lists.ask(waiting_user, 40 * MB)), now()
        answer.watch_unseen_reader(cut.set)
        await cut.wait()
        assert now() - started == pytest.approx(cut_after, abs=1)
    await waiting


@in_virtual_time
async def test_work_that_is_held_gives_up_the_space_that_it_has_not_used():
    lists = Lists()
    await lists.ask("a", 50 * MB)

    async def held(room):
        room.stand_aside()
        await lists.ask("b", 50 * MB)

    async with asyncio.timeout(10):
        await lists.budget.run("a", "all", 1, held)


@in_virtual_time
async def test_requests_never_wait_and_rooms_make_way_for_them():
    lists = Lists()
    first = await lists.room_for("a", 20 * MB)
    assert lists.budget.pin(40 * MB)
    assert not lists.budget.pin(40 * MB)
    second = asyncio.create_task(lists.ask("b", 20 * MB))
    await asyncio.sleep(10)
    assert not second.done()
    lists.budget.unpin(40 * MB)
    await second
    first.close()


@in_virtual_time
async def test_new_questions_go_eight_at_a_time_and_a_slow_one_holds_up_none():
    lists = Lists()
    slow = asyncio.create_task(lists.budget.run("a", "slow", 1, lambda room: asyncio.sleep(100)))
    burst = asyncio.gather(*(lists.ask("a", 100, question) for question in range(21)))
    await asyncio.sleep(0.5)
    assert (lists.asked, lists.budget.waiting_count) == (7, 14)
    await asyncio.wait_for(burst, 3)
    assert not slow.done()
