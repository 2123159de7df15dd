"""Reads a member's page /scheduler, which is dear: about 10 KB for each queue."""

import asyncio
from contextlib import suppress

import structlog

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.members import endpoints
from router.core.members.load_demand import IDLE_SECONDS
from router.core.members.member import Member
from router.core.members.queue_limits import read_page
from router.core.web_answers import status_and_body
from yarnproto.errors import HadoopError
from yarnproto.pb.web_pb2 import WebRequest

log = structlog.get_logger()

_REQUEST = WebRequest(verb="GET", path="/scheduler").SerializeToString()
_CALL_SECONDS = 30.0
# It is read every 100 s at most on an RM with 1,000 queues.
_QUEUES_PER_SECOND = 10
_SHORTEST_PAUSE_SECONDS = 2.0
# Limits change only when an operator changes them.
_USUAL_PAUSE_SECONDS = 30.0


class LimitsReader:
    def __init__(self, federation: Federation, member: Member) -> None:
        self._federation = federation
        self._member = member
        self._problem = ""

    async def run(self) -> None:
        # Hundreds of members that were first read together must not stay in step.
        member, usual_pause = self._member, _USUAL_PAUSE_SECONDS * self._federation.random.random()
        while True:
            await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, len(member.facts.queues) / _QUEUES_PER_SECOND))
            # Only this page has the load of a node partition.
            has_load = member.facts.label_names and not self._problem
            if not (has_load and self._federation.load_demand.is_busy):
                with suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_SECONDS if has_load else usual_pause):
                        await member.limits_wanted.wait()
            await self.read()
            usual_pause = _USUAL_PAUSE_SECONDS

    async def read(self) -> None:
        member, federation = self._member, self._federation
        member.limits_wanted.clear()
        if member.is_unheard:
            member.limits_wanted.set()
        if member.is_unheard or not member.web_addresses:
            return
        try:
            deadline = federation.now() + _CALL_SECONDS
            answer = await endpoints.ask(member.web, "GET /scheduler", federation.router_caller, _REQUEST, deadline)
            member.note_limits(read_page(status_and_body(answer)[1]))
            self._problem = ""
        except (Unavailable, HadoopError, ValueError) as error:
            self._problem = str(error)
            log.debug("cannot read a sub-cluster's queue limits", sub_cluster=member.id, reason=self._problem)
