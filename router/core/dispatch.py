"""The door to the core. Every call is admitted and finished here, whichever way it is routed."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from time import perf_counter

import structlog
from google.protobuf.message import DecodeError

from router.core import request_sizes
from router.core.budget import NO_ROOM, SMALL_BYTES, TURN_SECONDS, Outgrown, Room
from router.core.calls import ANONYMOUS, Answer, Call, Outcome, Reply, Route, Unavailable, discard
from router.core.context import Core
from router.core.counters import observe
from router.core.federation import Federation
from router.core.homes.ledger import REPORT, Hint
from router.core.limits import SUBMITS_PER_TOKEN, WEIGHT_SHIFT, SubmitRates, over_limit
from router.core.members.endpoints import Endpoint
from router.core.members.member import Member
from router.core.methods import METHODS
from router.core.pieces import Pieces
from router.core.retry import STORE_IS_DOWN
from statestore.backend import StoreError, StoreUnavailable
from statestore.batching import in_turns
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_NOT_AN_ADMINISTRATOR = (
    "This needs the federation's admin token, or a user whom the settings name among its `administrators`."
)


ABANDONED = HadoopError(errors.STANDBY, "The caller has gone.")
_KINDS = {
    errors.APPLICATION_NOT_FOUND: "not_found",
    errors.STANDBY: "try_later",
    errors.RETRIABLE: "try_later",
    errors.IO: "in_doubt",
}


_HOME = Route.HOME  # Looking up an enum's member is slow.
_POLL = METHODS[REPORT]
_POLL_BYTES = 32
_Route = Callable[[], Awaitable[bytes | Pieces]]


def _polled_id(request: bytes) -> str | None:
    with suppress(DecodeError):
        return sys.intern(ids.application_text(pb.GetApplicationReportRequestProto.FromString(request).application_id))
    return None


class Dispatcher:
    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.core = Core(federation)
        self._hints = self.core.homes.hints
        self._note_answer = self.core.homes.note_answer
        self._hold_seconds = federation.options.hold_seconds
        self._wait_and_hold_seconds = TURN_SECONDS + self._hold_seconds
        self._now = federation.now
        # The same few bytes come every second for as long as an application runs.
        self._polled_id = lru_cache(federation.options.cached_homes)(_polled_id)
        self._call_times = federation.counters.calls
        self._limits = federation.options.limits
        self._budget = federation.budget
        self._submit_rates = SubmitRates(self._limits.submits_per_second, federation.now)
        self._in_flight = 0
        self._in_flight_by_user: dict[str, int] = {}
        # The calls that have left the hot path.
        self.waiting: set[Call] = set()
        # Those that are on it, and wait for their cached home.
        self._hinted: set[Call] = set()
        federation.on_unheard = lambda member: federation.in_background(self._answer_from_records(member))

    def handle(self, call: Call) -> None:
        try:
            self._admit(call)
        except HadoopError as error:
            self._finish(call, error)
            return
        method = call.method
        if method.growth and call.caller.room is None:
            self._start(call, partial(self._in_room, call))
            return
        hint = self._hints.get(call.key) if method.route is _HOME else None
        if (
            hint is None
            or hint.member.is_unheard
            or hint.member.drill is not None
            or (hint.may_have_twin and method.changes_state)
        ):
            self._start(call, partial(method.handler, self.core, call))
            return
        # Polling outnumbers everything else, so a first attempt at a known home needs no task.
        call.goes_to(hint.member.id)
        endpoint = hint.member.web if method.over_http else hint.member.active
        done = partial(self._hinted_outcome, call, hint, endpoint)
        self._hinted.add(call)
        endpoint.send(method.name, call.caller, call.request, call.deadline, done)

    def account_for(self, call: Call, answer: Answer) -> None:
        """Counts and audits a call that a front end has carried out by itself."""
        self._finish(call, answer)

    def _hinted_outcome(self, call: Call, hint: Hint, endpoint: Endpoint, outcome: Outcome) -> None:
        if call not in self._hinted:
            return  # Its record has answered it.
        self._hinted.remove(call)
        if isinstance(outcome, bytes):
            self._finish(call, outcome)
            self._note_answer(call, hint, outcome)
        else:
            hint.member.note_outcome(endpoint, outcome)
            self._start(call, partial(self.core.forwarder.forward, call, outcome))

    async def _answer_from_records(self, member: Member) -> None:
        """Calls about ended applications that were sent before the member paused or fell silent need not wait."""
        stuck = [call for call in self._hinted if call.member_id == member.id and call.method.recall]
        async for calls in in_turns(stuck):
            homes = await asyncio.gather(*(self.core.homes.get(call.key) for call in calls))
            for call, home in zip(calls, homes, strict=True):
                if call in self._hinted and (answer := self.core.forwarder.stand_in(call, member, home)) is not None:
                    self._hinted.remove(call)
                    self._finish(call, answer)

    def _admit(self, call: Call) -> None:
        method, user, size = call.method, call.caller.user, len(call.request)
        if method.for_administrators:
            if not self.federation.access.is_administrator(call.caller):
                raise HadoopError(errors.ACCESS_CONTROL, _NOT_AN_ADMINISTRATOR)
        elif user == ANONYMOUS and (method.changes_state or self.federation.access.auth == "kerberos"):
            if method.changes_state or not self.federation.access.has_admin_token(call.caller):
                raise HadoopError(errors.ACCESS_CONTROL, f"{method.name} needs a named caller.")
        elif method.changes_state and method.route is not Route.HOME:
            self._admit_submit(call)
        own, weight = self._in_flight_by_user.get(user, 0), 1 + (size >> WEIGHT_SHIFT)
        if own >= self._limits.calls_per_user:
            raise over_limit("you have too many calls in flight", "calls_per_user")
        if self._in_flight >= self._limits.calls and not method.for_administrators:
            raise over_limit("too many calls are in flight", "calls")
        if weight > 1:
            request_sizes.refuse_excess(method, call.request, self._limits)
        if weight > 1 and not self._budget.pin(_request_bytes(weight)):
            raise over_limit("too many large requests are in flight", "buffered_bytes")
        self._in_flight_by_user[user] = own + weight
        self._in_flight += weight
        key = self._polled_id(call.request) if method is _POLL and size <= _POLL_BYTES else None
        try:
            call.admit(
                weight, self._now() + (self._wait_and_hold_seconds if method.growth else self._hold_seconds), key
            )
        except DecodeError as error:
            raise HadoopError(errors.INVALID_PROTOBUF, str(error)) from None

    def _admit_submit(self, call: Call) -> None:
        """Also for whatever else leaves a record, such as a token."""
        size, most = len(call.request), self._limits.submission_bytes
        if size > most:
            raise HadoopError(
                errors.YARN, f"This has {size:,} bytes, and the router's limits.submission_bytes is {most:,}."
            )
        self._submit_rates.charge(call.caller.short_name, SUBMITS_PER_TOKEN if call.method.route is Route.LOCAL else 1)

    def _finish(self, call: Call, answer: Reply) -> None:
        if weight := call.weight:
            self._in_flight -= weight
            if own := self._in_flight_by_user.pop(user := call.caller.user) - weight:
                self._in_flight_by_user[user] = own
            if weight > 1:
                self._budget.unpin(_request_bytes(weight))
        if call.abandoned:
            discard(answer)
        else:
            call.reply(call, answer)
        method = call.method
        observe(self._call_times[method.name, call.member_id], perf_counter() - call.started)
        if isinstance(answer, HadoopError):
            self.federation.counters.errors[method.name, call.member_id, _kind_of(answer)] += 1
        if method.changes_state:
            self._audit(call, answer)

    def _audit(self, call: Call, answer: Reply) -> None:
        """Nothing of the request goes in, and no message: either may hold a token or a master's environment."""
        audit, caller = self.federation.options.audit, call.caller
        if audit is not None and not getattr(getattr(call, "message", None), "dry_run", False):
            audit(
                {
                    "user": caller.user,
                    "real_user": caller.real_user,
                    "address": caller.address,
                    "admin_token": self.federation.access.has_admin_token(caller),
                    "action": call.method.name,
                    "target": call.audit_target or call.key,
                    "sub_cluster": call.member_id,
                    "result": _kind_of(answer) if isinstance(answer, HadoopError) else "ok",
                }
            )

    def _start(self, call: Call, route: _Route) -> None:
        if call.abandoned:
            self._finish(call, ABANDONED)
        else:
            self.waiting.add(call)
            call.run_in(task := asyncio.create_task(self._run(call, route)))
            task.add_done_callback(partial(self._ended, call))

    def _ended(self, call: Call, task: asyncio.Task[Reply]) -> None:
        self.waiting.discard(call)
        call.run_in(None)
        self._finish(call, ABANDONED if task.cancelled() else task.result())

    async def _in_room(self, call: Call) -> bytes | Pieces:
        """The hold time begins when the call's turn has come."""
        method, latest = call.method, call.deadline

        async def work(room: Room) -> bytes | Pieces:
            call.move_into(room, min(latest, self._now() + self._hold_seconds))
            try:
                async with asyncio.timeout_at(call.deadline):
                    return await method.handler(self.core, call)
            except Outgrown:
                call.waits_for(NO_ROOM)
                raise

        call.waits_for(NO_ROOM)
        growth = max(method.growth, call.reply_copies)
        # An answer about one application is seldom large, and no list must wait while its home is slow.
        question = None if method.route is _HOME else (method.name, call.request)
        result, room = await self._budget.run(call.caller.user, question, growth, work)
        answer = Pieces([result]) if isinstance(result, bytes) else result
        answer.count_in(room)
        if len(answer) <= SMALL_BYTES:
            with closing(answer):
                return await answer.joined()
        # Pieces keep the RMs' answers that they were cut from.
        room.shrink_to(max(len(answer) * call.reply_copies, room.held_bytes))
        return answer

    async def _run(self, call: Call, route: _Route) -> Reply:
        try:
            async with asyncio.timeout_at(call.deadline):
                return await route()
        except HadoopError as error:
            return error
        except TimeoutError, Unavailable:
            return _gave_up(call, call.in_doubt)
        except StoreUnavailable:
            call.waits_for(STORE_IS_DOWN)
            return _gave_up(call, call.method.changes_state)
        except Outgrown:  # The call is a part of other work, whose room it was given.
            return HadoopError(errors.STANDBY, f"Try again later: {NO_ROOM}.")
        except StoreError as error:
            log.error("the store refused an operation", method=call.method.name, reason=str(error))
            return HadoopError(errors.STANDBY, "Try again later: the state store refused an operation.")
        except Exception:
            log.exception("call failed", method=call.method.name)
            return HadoopError(errors.YARN, "The router failed on this call. Its log has the cause.")


def _request_bytes(weight: int) -> int:
    """A request is held as it came, decoded, and as it is sent on."""
    return 3 * weight << WEIGHT_SHIFT


def _kind_of(error: HadoopError) -> str:
    if error is ABANDONED:
        return "abandoned"
    return "denied" if error.is_denial else _KINDS.get(error.class_name, "refused")


def _gave_up(call: Call, is_in_doubt: bool) -> HadoopError:
    if is_in_doubt:
        # To a client this is what a broken connection to an RM is.
        return HadoopError(errors.IO, f"{call.method.name} may or may not have taken effect: {call.obstacle}.")
    return HadoopError(errors.STANDBY, f"Try again later: {call.obstacle}.")
