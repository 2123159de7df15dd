"""The list of applications, and the count of placements, both from the store's records."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from aiohttp import web

from router.core.federation import Federation
from router.frontends.console.index_cache import IndexCache
from router.frontends.console.json_api import Json, page_of
from router.frontends.console.links import home_page
from router.frontends.console.search_index import ApplicationRow
from router.frontends.http import CALLER
from yarnproto import pb, states
from yarnproto.queue_paths import full_path

# A longer read of the store goes on behind the answer, and the page asks again.
_WAIT_SECONDS = 0.25
_UNFINISHED = frozenset(map(pb.YarnApplicationStateProto.Name, states.UNFINISHED))
_BUCKET_MS = 15_000
_BUCKETS = 60
_MOST_WORDS = 8


def _narrowing(
    federation: Federation, request: web.Request, query: Mapping[str, str]
) -> Callable[[list[ApplicationRow]], list[ApplicationRow]]:
    may_see = cache(partial(federation.access.may_see_summary, request[CALLER]))
    state, member, user, queue = (query.get(name, "").strip() for name in ("state", "member", "user", "queue"))
    wanted_states = _UNFINISHED if state == "unfinished" else {state}
    words = query.get("search", "").lower().split()[:_MOST_WORDS]

    @cache
    def is_in_queue(name: str) -> bool:
        return f"{full_path(name)}.".startswith(f"{full_path(queue)}.") or name.endswith(f".{queue}")

    def narrow(rows: list[ApplicationRow]) -> list[ApplicationRow]:
        if state:
            rows = [row for row in rows if row.state in wanted_states]
        if member:
            rows = [row for row in rows if row.member == member]
        if user:
            rows = [row for row in rows if row.user == user]
        if queue:
            rows = [row for row in rows if is_in_queue(row.queue)]
        for word in words:
            rows = [row for row in rows if word in row.searched_text]
        return [row for row in rows if may_see(row.user)]

    return narrow


def describe_row(row: ApplicationRow) -> Json:
    shown = ("id", "name", "user", "queue", "type", "member", "state", "final_status", "start_ms", "finish_ms")
    return {name: getattr(row, name) for name in shown}


async def list_applications(federation: Federation, index: IndexCache, request: web.Request) -> Json:
    listing = await index.current(_WAIT_SECONDS)
    if listing is None:
        return {"loading": True}
    rows, paging = page_of(request, await listing.newest_first(_narrowing(federation, request, request.query)))
    return {
        "applications": [
            describe_row(row) | {"home_page": home_page(federation.by_id.get(row.member), row.id)} for row in rows
        ],
        "paging": paging,
        "as_of_ms": index.as_of_ms,
    }


async def count_placements(federation: Federation, index: IndexCache, request: web.Request) -> Json:
    listing = await index.current(_WAIT_SECONDS)
    if listing is None:
        return {"loading": True}
    start_ms = (federation.store.now_ms() // _BUCKET_MS + 1 - _BUCKETS) * _BUCKET_MS
    counts = {member.id: [0] * _BUCKETS for member in federation.members}
    visible = _narrowing(federation, request, {})

    def count(rows: list[ApplicationRow]) -> list[ApplicationRow]:
        for row in visible(rows):
            if row.is_placed and row.member in counts:
                # The RM's clock stamps the start, and may be ahead.
                counts[row.member][min((row.start_ms - start_ms) // _BUCKET_MS, _BUCKETS - 1)] += 1
        return []

    await listing.newest_first(count, start_ms)
    return {"start_ms": start_ms, "bucket_ms": _BUCKET_MS, "buckets": _BUCKETS, "counts": counts}
