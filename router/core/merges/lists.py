"""Lists of applications and nodes, in protobuf, JSON or XML. They can be huge, so few items are ever decoded."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Protocol

from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.masters import Master, are_all_secondary, by_application
from router.core.members.member import Member
from router.core.merges.gather import gather
from router.core.merges.parts import Parts
from statestore.batching import in_turns
from statestore.records import Phase, Summary
from yarnproto import ids, pb, states

Item = bytes | memoryview
LIVE_NODE_STATES = ("NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING")
# As many as an RM keeps by default.
_FINISHED_PER_MEMBER = 1000


class ListForm(Protocol):
    """How a list is written."""

    def items(self, answer: bytes) -> Sequence[Item]: ...

    def id_of(self, item: Item) -> bytes: ...

    async def joined(self, items: Iterable[Item], whole: Parts | None = None) -> bytes:
        """`whole` is given if these are all its items, unchanged."""


class NodeForm(ListForm, Protocol):
    def recency(self, item: Item) -> tuple[bool, float]:
        """Whether the node is live, and when it last reported."""


class ApplicationForm(ListForm, Protocol):
    limit: int | None

    def without_limit(self) -> bytes:
        """The request."""

    def filters(self) -> pb.GetApplicationsRequestProto: ...

    def may_hold_unmanaged(self, text: Item) -> bool: ...

    def described(self, item: Item) -> tuple[str, Summary]:
        """With the application's id."""

    def folded(self, items: Sequence[Item]) -> Item:
        """The first report, with the usage of the others added in."""

    def written(self, reports: Iterable[pb.ApplicationReportProto]) -> Iterable[Item]: ...


class _CutTooShort(Exception):
    """Secondary masters have used up some of a member's limit."""


async def _merged(
    parts: Parts,
    form: ListForm,
    resolve: Callable[[list[tuple[Member, Item]]], Awaitable[Iterable[Item]]],
    is_odd: Callable[[Item], bool] | None = None,
) -> tuple[list[Sequence[Item]], list[Item] | None]:
    """`resolve` gets each id's items if there are several, or an odd one.

    Gives each member's items, and the merged ones unless there was nothing to resolve.
    """
    lists = {member: form.items(answer) for member, answer in parts.answers.items()}
    seen, special = set[bytes](), set[bytes]()
    for member, items in lists.items():
        has_odd = is_odd is not None and is_odd(parts.answers[member])
        async for some in in_turns(items):
            found = set(map(form.id_of, some))
            special |= seen & found
            seen |= found
            if has_odd:
                special.update(map(form.id_of, filter(is_odd, some)))
    if not special:
        return list(lists.values()), None
    merged: list[Item] = []
    aside: dict[bytes, list[tuple[Member, Item]]] = {}
    for member, items in lists.items():
        async for some in in_turns(items):
            for item in some:
                if (item_id := form.id_of(item)) in special:
                    aside.setdefault(item_id, []).append((member, item))
                else:
                    merged.append(item)
    async for groups in in_turns(aside.values()):
        merged += (item for resolved in await asyncio.gather(*map(resolve, groups)) for item in resolved)
    return list(lists.values()), merged


async def nodes(form: NodeForm, parts: Parts) -> bytes:
    """A node that was moved is still listed by its old sub-cluster. Its newest report wins."""

    async def newest(group: list[tuple[Member, Item]]) -> list[Item]:
        return [max((item for _, item in group), key=form.recency)]

    lists, merged = await _merged(parts, form, newest)
    return await (form.joined(chain(*lists), parts) if merged is None else form.joined(merged))


async def applications(
    federation: Federation, call: Call, members: list[Member] | None, form: ApplicationForm
) -> bytes:
    """Each application once, and no more than the limit in all."""

    async def resolve(group: list[tuple[Member, Item]]) -> list[Item]:
        described = [form.described(item) for _, item in group]
        found = [Master(member, summary, item) for (member, item), (_, summary) in zip(group, described, strict=True)]
        return [
            form.folded([each.report for each in masters]) if len(masters) > 1 else masters[0].report
            for masters in by_application(found)
            if not await are_all_secondary(federation, described[0][0], masters)
        ]

    async def merge(parts: Parts, is_limited: bool) -> bytes:
        lists, merged = await _merged(parts, form, resolve, form.may_hold_unmanaged)
        count = sum(map(len, lists)) if merged is None else len(merged)
        limit = count if form.limit is None else max(form.limit, 0)
        if is_limited and count < limit <= max(map(len, lists)):
            raise _CutTooShort
        items = islice(chain(*lists) if merged is None else merged, min(limit, count))
        return await form.joined(items, parts if merged is None and count <= limit else None)

    async def stand_in(federation: Federation, call: Call, member: Member) -> bytes:
        reports = await reports_from_summaries(federation, call, member, form.filters())
        return await form.joined([item async for some in in_turns(reports) for item in form.written(some)])

    try:
        return await gather(federation, call, members, partial(merge, is_limited=True), stand_in)
    except _CutTooShort:
        return await gather(federation, call, members, partial(merge, is_limited=False), stand_in, form.without_limit())


async def reports_from_summaries(
    federation: Federation, call: Call, member: Member, request: pb.GetApplicationsRequestProto
) -> list[pb.ApplicationReportProto]:
    homes = await federation.store.list_homes(member.id, closed=False)
    if not request.application_states or not states.FINAL.isdisjoint(request.application_states):
        homes += await federation.store.list_homes(member.id, closed=True, limit=_FINISHED_PER_MEMBER)
    passes = summaries.list_filter(request, call.caller.short_name)
    note = f"Sub-cluster {member.id} is not answering. This is the router's summary, and may be out of date."
    # The two reads are not one, so an application that has just ended may be in both.
    return [
        summaries.as_report(home.id, home.summary, note)
        async for some in in_turns({home.id: home for home in homes}.values())
        for home in some
        if home.phase not in (Phase.ABSENT, Phase.LOST) and not ids.is_reservation(home.id)
        if passes(home.summary) and federation.access.may_see_summary(call.caller, home.summary.user)
    ]
