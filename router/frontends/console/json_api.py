"""What all of the console's handlers share: calls into the core, paging, and JSON answers."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.message import DecodeError, Message

from router.core.budget import AS_DECODED, Room
from router.core.calls import Call, Caller, Method, Unavailable, perform
from router.core.context import Core
from router.core.dispatch import Dispatcher
from router.core.federation import Federation
from router.core.members.fanout import ask_one
from router.core.members.member import Member
from router.core.merges.parts import unreadable
from router.core.methods import METHODS
from router.core.retry import hold
from router.frontends.http import CALLER, status_of
from statestore.backend import StoreError, StoreUnavailable
from yarnproto import errors
from yarnproto.errors import HadoopError

Json = dict[str, Any]
JsonHandler = Callable[[web.Request], Awaitable[Json]]

PAGE_SIZE = 50
# A page goes on without a member that has hung, but that no probe has yet found silent.
PATIENCE_SECONDS = 1.5


async def ask(
    dispatcher: Dispatcher, method: Method, caller: Caller, request: Message, seconds: float = PATIENCE_SECONDS
) -> tuple[Call, bytes]:
    """Raises HadoopError."""
    call, answer = await perform(
        dispatcher, method, caller, request.SerializeToString(), dispatcher.federation.now() + seconds
    )
    if isinstance(answer, HadoopError):
        raise answer
    return call, answer


async def ask_member(
    dispatcher: Dispatcher,
    member: Member,
    name: str,
    caller: Caller,
    request: Message,
    seconds: float = PATIENCE_SECONDS,
) -> bytes:
    """That member's own answer, with nothing standing in for it. Raises HadoopError."""

    async def handler(core: Core, call: Call) -> bytes:
        async def attempt() -> bytes:
            if member.silence is not None:
                raise HadoopError(errors.STANDBY, f"Sub-cluster {member.id} is not answering.")
            return await ask_one(member, name, caller, call.request, call.deadline)

        return await hold(call, attempt)

    method = replace(METHODS[name], handler=handler)
    return (await ask(dispatcher, method, caller, request, member.latency.allowing(seconds)))[1]


async def read(dispatcher: Dispatcher, method: Method, caller: Caller, request: Message) -> Any:
    """The decoded response. Raises HadoopError."""
    return method.response_type.FromString((await ask(dispatcher, method, caller, request))[1])


def page_of[Item](request: web.Request, items: list[Item]) -> tuple[list[Item], Json]:
    """A page past the end gives the last one, because lists shrink while they are watched."""
    wanted = request.query.get("page", "1")
    if not wanted.isdecimal():
        raise ValueError(f"{wanted!r} is not a page number")
    pages = max(1, -(-len(items) // PAGE_SIZE))
    page = min(max(int(wanted), 1), pages)
    start = (page - 1) * PAGE_SIZE
    shown = items[start : start + PAGE_SIZE]
    return shown, {"page": page, "pages": pages, "total": len(items), "first": start + 1, "last": start + len(shown)}


def as_json(body: Json, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body),
        status=status,
        content_type="application/json",
        headers={"Cache-Control": "no-store"},
    )


def in_one_room(federation: Federation, handler: JsonHandler) -> JsonHandler:
    """For a page that holds all members' large answers at once. It waits its turn as a merged list does."""

    async def counted(request: web.Request) -> Json:
        caller = request[CALLER]

        async def build(room: Room) -> Json:
            request[CALLER] = caller._replace(room=room)
            page = await handler(request)
            room.check()
            return page

        try:
            async with federation.counted(caller.user, request.path_qs, AS_DECODED, build) as page:
                return page
        except Unavailable as obstacle:
            raise HadoopError(errors.STANDBY, f"Try again later: {obstacle}.") from None

    return counted


def answering(handler: JsonHandler) -> Handler:
    async def respond(request: web.Request) -> web.Response:
        try:
            return as_json(await handler(request))
        except HadoopError as error:
            return as_json({"error": error.headline}, status_of(error, 409))
        except StoreUnavailable, StoreError:
            return as_json({"error": "The state store is not answering."}, 503)
        except DecodeError as error:
            return as_json({"error": unreadable(error).headline}, 502)
        except ValueError as error:
            return as_json({"error": str(error)}, 400)

    return respond
