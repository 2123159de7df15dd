"""A client of one member's REST API. It finds the active RM among the member's own web addresses."""

import asyncio
import re
from functools import partial

import aiohttp

from router.core.budget import SMALL_BYTES
from router.core.calls import Caller, NoReply, NoRoom, NotSent, Outcome, Unavailable
from router.core.members.member import Member
from router.core.web_answers import WebRefusal, web_answer
from router.upstream.http_client import HttpClient
from router.upstream.long_answers import LongAnswer
from router.upstream.task_endpoint import TaskEndpoint
from statestore.batching import next_turn
from yarnproto.pb.web_pb2 import WebRequest

_TYPES = ("application/json", "application/xml")
# A standby answers `info` itself.
_STANDBY_INFO = re.compile(rb'haState(?:": ?"|>)(?:STANDBY|INITIALIZING)')
_APPLICATION_PATH = re.compile("/apps/application_[^/]+(/state)?")
# Beyond twice this, a connection is read only in its turn.
_READ_AHEAD_BYTES = 16384


class RestEndpoint(TaskEndpoint):
    def __init__(self, client: HttpClient, member: Member) -> None:
        super().__init__(f"the web port of {member.id}")
        self._client = client
        self._member = member
        self._active = ""

    async def _call(self, method: str, caller: Caller, request: bytes, deadline: float) -> Outcome:
        member, wanted = self._member, WebRequest.FromString(request)
        outcome: Outcome = NotSent(f"the web address of sub-cluster {member.id} is not known")
        # The RM that answers probes comes first, since a frozen one still takes connections.
        index = member.active_position
        likely = self._active or "".join(member.web_addresses[index : index + 1])
        for base_url in sorted(member.web_addresses, key=lambda each: each != likely):
            long_answer = LongAnswer(caller.room)
            try:
                outcome = await self._ask(base_url, caller, wanted, deadline, long_answer)
            finally:
                long_answer.drop()
            if not isinstance(outcome, NotSent):
                self._active = "" if isinstance(outcome, NoReply) else base_url
                break
        return outcome

    def disconnect(self) -> None:
        super().disconnect()
        self._active = ""

    async def _ask(
        self, base_url: str, caller: Caller, wanted: WebRequest, deadline: float, long_answer: LongAnswer
    ) -> Outcome:
        headers = {"Accept": _TYPES[wanted.wants_xml]}
        if wanted.verb != "GET":
            headers["Content-Type"] = _TYPES[wanted.body_is_xml]
        query = [(each.name, each.value) for each in wanted.query]
        options = {
            "headers": headers,
            "data": wanted.body or None,
            "read": partial(_start_of_body, long_answer),
            "read_bufsize": _READ_AHEAD_BYTES,
        }
        try:
            async with asyncio.timeout_at(deadline):
                reply = await self._client.rest(base_url, wanted.verb, wanted.path, caller, query, **options)
        except Unavailable as error:
            return error
        except TimeoutError:
            return NoReply(f"{base_url}: no reply in time")
        status, body = reply.head.status, reply.body
        if reply.is_standby or (wanted.path in ("", "/info") and _STANDBY_INFO.search(body)):
            return NotSent(f"{base_url} is a standby")
        # A proxy's error page, or another server's, must not pass for the RM's word.
        is_foreign = bool(body) and not reply.head.content_type.endswith(("json", "xml"))
        is_about_existence = status == 404 and _APPLICATION_PATH.fullmatch(wanted.path)
        if (is_foreign and status < 300) or ((status > 501 or is_about_existence) and b"RemoteException" not in body):
            return NoReply(f"{base_url}: status {status}, but not from an RM")
        if status >= 300:
            return WebRefusal(status, reply.head.content_type, body, wanted.key)
        return web_answer(body, status) if len(body) <= SMALL_BYTES else long_answer.end() or NoRoom()


async def _start_of_body(long_answer: LongAnswer, response: aiohttp.ClientResponse) -> bytes:
    """If that is more than SMALL_BYTES, the whole answer is in `long_answer`."""
    if response.status >= 300:
        return await response.read()
    start = b""
    while len(start) <= SMALL_BYTES and (piece := await response.content.readany()):
        start += piece
    piece = web_answer(start, response.status) if len(start) > SMALL_BYTES else b""
    start = start[: SMALL_BYTES + 1]
    while piece:
        long_answer.expect(len(piece))
        long_answer.add(piece)
        if long_answer.is_in_vain:
            break
        del piece  # Hundreds of members' answers may wait here.
        await next_turn()
        piece = await response.content.readany()
    return start
