"""Lists of applications and nodes, in protobuf, JSON or XML. They can be huge, so few items are ever decoded."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple, Protocol

from router.core.calls import Call, keep_in_room
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.masters import Master, are_all_secondary, by_application
from router.core.members.member import Member
from router.core.merges.breaks import Breaks
from router.core.merges.gather import gather
from router.core.merges.parts import Parts
from router.core.merges.recorded import recorded_for
from router.core.pieces import Pieces
from statestore.batching import in_turns, next_turn
from statestore.records import Summary
from yarnproto import pb

Item = bytes | memoryview
Resolve = Callable[[list[tuple[Member, Item]]], Awaitable[Iterable[Item]]]
LIVE_NODE_STATES = ("NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING")
# This much is taken apart at a time. Each piece is copied, and several lists may be under way.
PIECE_BYTES = 100_000
_ITEMS_IN_A_TURN = 200
# The start of a run, which has its first item's id.
_MARK_BYTES = 64


class ListForm(Protocol):
    """How a list is written. A run is some items, written one after the other."""

    is_answer_a_run: bool

    def items(self, answer: bytes) -> Iterable[Item]:
        """A long answer is taken apart piece by piece, as its items are needed."""

    def id_of(self, item: Item) -> bytes: ...

    def run_of(self, items: Sequence[Item]) -> bytes: ...

    def enclosed(self, runs: Sequence[Item]) -> Sequence[Item]:
        """The pieces of an answer with these runs."""


class NodeForm(ListForm, Protocol):
    def recency(self, item: Item) -> tuple[bool, float]:
        """Whether the node is live, and when it last reported."""


class ApplicationForm(ListForm, Protocol):
    encoding: str
    limit: int | None

    def with_limit(self, limit: int) -> bytes:
        """The request."""

    def list_filter(self, user: str) -> Callable[[Summary], bool]: ...

    def may_hold_unmanaged(self, text: Item) -> bool: ...

    def described(self, item: Item) -> tuple[str, Summary]:
        """With the application's id."""

    def folded(self, items: Sequence[Item]) -> Item:
        """The first report, with the usage of the others added in."""

    def written(self, report: pb.ApplicationReportProto) -> bytes: ...


class Merged(NamedTuple):
    runs: list[Item]
    length: int
    longest_part: int


class _CutTooShort(Exception):
    """Secondary masters have used up some of a member's limit."""


class _Source:
    """One member's answer, read from start to end."""

    def __init__(self, answer: bytes) -> None:
        self._answer = answer
        self._position = 0

    def shared(self, run: bytes) -> Item:
        """The same bytes within the answer, so that no copy is kept. They are there unless the RM spaces its items."""
        start = self._answer.find(run[:_MARK_BYTES], self._position, self._position + len(run) + PIECE_BYTES)
        if start < 0 or not self._answer.startswith(run, start):
            return run
        self._position = start + len(run)
        return memoryview(self._answer)[start : self._position]


def _in_pieces[T](items: Iterable[T], size_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """A report with long diagnostics is as large as thousands of others, so bytes count too."""
    some, size = list[T](), 0
    for item in items:
        some.append(item)
        size += size_of(item)
        if size >= PIECE_BYTES or len(some) == most:
            yield some
            some, size = [], 0
    if some:
        yield some


async def _batches(parts: Parts, form: ListForm) -> AsyncIterator[tuple[Member, _Source, list[Item]]]:
    breaks = Breaks()
    for member, answer in parts.answers.items():
        source = _Source(answer)
        for some in _in_pieces(form.items(answer), len, _ITEMS_IN_A_TURN):
            yield member, source, some
            await breaks.after(sum(map(len, some)))


async def each_once(
    parts: Parts,
    form: ListForm,
    resolve: Resolve,
    is_odd: Callable[[Item], bool] | None = None,
    limit: int = sys.maxsize,
) -> Merged:
    """`resolve` gets each id's items if there are several, or an odd one."""
    seen, special, lengths = set[bytes](), set[bytes](), dict.fromkeys(parts.answers, 0)
    runs: list[Item] = list(parts.answers.values()) if form.is_answer_a_run else []
    async for member, source, some in _batches(parts, form):
        found = set(map(form.id_of, some))
        special |= seen & found
        seen |= found
        lengths[member] += len(some)
        if is_odd is not None and is_odd(b"".join(some)):
            special.update(map(form.id_of, filter(is_odd, some)))
        if not form.is_answer_a_run:
            runs.append(source.shared(form.run_of(some)))
    seen.clear()
    length = sum(lengths.values())
    if special or length > limit:
        runs, length = [], 0
        async for some, run in _resolved(parts, form, resolve, special):
            if kept := some[: limit - length]:
                runs.append(run if len(kept) == len(some) else form.run_of(kept))
            if (length := length + len(kept)) == limit:
                break
    return Merged(runs, length, max(lengths.values()))


async def _resolved(
    parts: Parts, form: ListForm, resolve: Resolve, special: set[bytes]
) -> AsyncIterator[tuple[list[Item], Item]]:
    """Some items at a time, with their run."""
    aside: dict[bytes, list[tuple[Member, Item]]] = {}
    async for member, source, some in _batches(parts, form):
        for is_special, neighbours in groupby(some, lambda item: form.id_of(item) in special):
            run = source.shared(form.run_of(items := list(neighbours)))
            if is_special:
                keep_in_room(parts.call.caller, 2 * len(run), is_copy=True)  # as they are, and resolved
                for item in map(bytes, items):  # A view would keep all of its piece.
                    aside.setdefault(form.id_of(item), []).append((member, item))
            else:
                yield items, run
    for groups in _in_pieces(aside.values(), lambda group: sum(len(item) for _, item in group), 50):
        items = [item for resolved in await asyncio.gather(*map(resolve, groups)) for item in resolved]
        yield items, form.run_of(items)
        await next_turn()


async def nodes(form: NodeForm, parts: Parts) -> Pieces:
    """A node that was moved is still listed by its old sub-cluster. Its newest report wins."""

    async def newest(group: list[tuple[Member, Item]]) -> list[Item]:
        return [max((item for _, item in group), key=form.recency)]

    return Pieces(form.enclosed((await each_once(parts, form, newest)).runs))


def resolver(
    form: ApplicationForm, is_left_out: Callable[[str, list[Master[Item]]], Awaitable[bool]] | None = None
) -> Resolve:
    """For the reports that share an id: one for each application among them."""

    async def resolve(group: list[tuple[Member, Item]]) -> list[Item]:
        described = [form.described(item) for _, item in group]
        found = [Master(member, summary, item) for (member, item), (_, summary) in zip(group, described, strict=True)]
        return [
            form.folded([each.report for each in masters]) if len(masters) > 1 else masters[0].report
            for masters in by_application(found)
            if not (is_left_out and await is_left_out(described[0][0], masters))
        ]

    return resolve


async def applications(
    federation: Federation, call: Call, members: list[Member] | None, form: ApplicationForm
) -> bytes | Pieces:
    """Each application once, and no more than the limit in all."""
    resolve = resolver(form, partial(are_all_secondary, federation))
    asked_for = limit = sys.maxsize if form.limit is None else max(form.limit, 0)

    async def merge(parts: Parts) -> Pieces:
        merged = await each_once(parts, form, resolve, form.may_hold_unmanaged, limit)
        if merged.length < limit and merged.longest_part >= asked_for:
            if call.caller.room is not None:
                call.caller.room.give_back(sum(map(len, parts.answers.values())))
            raise _CutTooShort
        return Pieces(form.enclosed(merged.runs))

    async def stand_in(federation: Federation, call: Call, member: Member) -> bytes:
        return await Pieces(form.enclosed(await runs_from_summaries(federation, call, member, form))).joined()

    request = None
    while True:
        try:
            return await gather(federation, call, members, merge, stand_in, request)
        except _CutTooShort:
            # Not without a limit, since the whole list may be too large.
            request = form.with_limit(asked_for := 4 * asked_for + 100)


async def runs_from_summaries(federation: Federation, call: Call, member: Member, form: ApplicationForm) -> list[bytes]:
    is_wanted = form.list_filter(call.caller.short_name)
    may_see = cache(partial(federation.access.may_see_summary, call.caller))
    note = f"Sub-cluster {member.id} is not answering. This is the router's summary, and may be out of date."
    recorded = await recorded_for(member, federation.store)
    items = await recorded.listed(
        lambda summary: may_see(summary.user) and is_wanted(summary),
        form.encoding,
        lambda home_id, summary: form.written(summaries.as_report(home_id, summary, note)),
    )
    return [form.run_of(some) async for some in in_turns(items)]
