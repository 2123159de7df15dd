"""One call on its way through the router, and the ways in which it can end."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from enum import Enum
from time import perf_counter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from router.core.budget import Room
from router.core.pieces import Pieces
from yarnproto import pb
from yarnproto.errors import HadoopError
from yarnproto.services import REPEATABLE

# Hadoop's name for a caller who gave none.
ANONYMOUS = "dr.who"


class Caller(NamedTuple):
    user: str
    # Who asks to act as `user`, if that is somebody else.
    real_user: str | None = None
    address: str = ""
    # An encoded RPCCallerContextProto, for the RM's audit log.
    context: bytes = b""
    # The router's own probes, which users' calls must not crowd out.
    is_router: bool = False
    # Of the admin token, if one was shown.
    token_digest: str = ""
    # Whether the name is proven by more than a delegation token, or came by a port for administrators alone.
    is_trusted: bool = False
    # A drill's own application.
    is_canary: bool = False
    groups: frozenset[str] = frozenset()
    # Where the RMs' answers are counted, if they may be large.
    room: Room | None = None

    @property
    def short_name(self) -> str:
        """The name under which an RM records this caller's applications."""
        return re.split("[/@]", self.user, maxsplit=1)[0]


class Unavailable(Exception):
    """The call cannot go on now, but may later. It is held, and in the end told to try later."""


class NotSent(Unavailable):
    """The RM provably got no byte of the call."""


class Unreachable(NotSent):
    """No connection to the RM could be made."""


class OwnTrouble(NotSent):
    """The router stalled or ran out of something, such as sockets. It says nothing about the RM."""


class NoRoom(Unavailable):
    """The answer was dropped as it came. Its room has seen that, and has the question asked again or fails it."""


class NoReply(Unavailable):
    """The RM may or may not have carried out the call."""


class RouterFault(NoReply):
    """The router's own code failed on the way to the RM or back. The cause is in the log."""


class ToldToWait(NoReply):
    """A "try later" from a member. From another router, that does not mean that nothing happened."""

    def __init__(self, address: str, error: HadoopError) -> None:
        super().__init__(f"{address}: {error.headline}")
        self.error = error


# An encoded response or the exception for the caller, and the same as an RM's client may give it.
Answer = bytes | HadoopError
Outcome = bytes | HadoopError | Unavailable
# What a front end is given. Any answer that a room counts comes in pieces.
Reply = Answer | Pieces


def outcome_of(address: str, error: HadoopError) -> Outcome:
    """What an exception from the member at this address means for the call."""
    return ToldToWait(address, error) if error.is_try_later else error


def counted(caller: Caller, outcome: Outcome) -> Outcome:
    """What is left of an outcome in the caller's room."""
    if caller.room is not None and isinstance(outcome, bytes) and not caller.room.take(len(outcome)):
        return NoRoom()
    return outcome


def keep_in_room(caller: Caller, byte_count: int, *, is_copy: bool = False) -> None:
    """Counts what the router has made itself for an answer. Raises as `Room.check` does."""
    if caller.room is not None:
        caller.room.take(byte_count, is_copy=is_copy)
        caller.room.check()


class Route(Enum):
    LOCAL = "local"  # The router answers.
    PLACE = "place"  # A policy picks a home, which is claimed in the store.
    HOME = "home"  # It goes to the home of the id that it names.
    ALL = "all"  # All members are asked, and their answers merged.


Request = TypeVar("Request", bound=Message, default=Message, covariant=True)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Method:
    """A row of a method table. Nothing about a method is read from its name."""

    route: Route
    # Takes the core's parts and the call.
    handler: Callable[[Any, Call[Any]], Awaitable[bytes | Pieces]]
    # Such a call needs a named caller, and is audited.
    changes_state: bool
    for_administrators: bool
    name: str = ""
    request_type: type[Message] = Message
    response_type: type[Message] = Message
    safe_to_resend: bool = False
    # The application or reservation that a request is about.
    key: Callable[[Any], str] | None = None
    # It goes to the RM's web port.
    over_http: bool = False
    # If its answer may be large: the memory that each byte of the RMs' answers takes. Such a call waits its turn.
    growth: float = 0
    # It kills its application, or deletes its reservation.
    ends_it: bool = False
    # Reads the application's state from an answer that is no RPC report.
    state_in: Callable[[bytes], int] | None = None
    # Answers from the report of an ended application, when only its record is left.
    recall: Callable[[Call[Any], pb.ApplicationReportProto], bytes] | None = None

    def large(self, growth: float) -> Method:
        """For an answer that grows with the number of applications, containers, nodes or queues."""
        return replace(self, growth=growth)


def method_table(service: ServiceDescriptor, rows: Mapping[str, Method]) -> dict[str, Method]:
    """Completes each row from its line in the .proto file."""
    table = {}
    for each in service.methods:
        row, request, response = rows[each.name], GetMessageClass(each.input_type), GetMessageClass(each.output_type)
        if not issubclass(request, row.request_type):
            raise TypeError(f"the handler of {each.name} does not take a {request.__name__}")
        table[each.name] = replace(
            row,
            name=each.name,
            request_type=request,
            response_type=response,
            safe_to_resend=each.full_name in REPEATABLE,
        )
    return {name: table[name] for name in rows}


class Call(Generic[Request]):
    """A front end makes it from what arrived, and `reply` is called once unless the call is abandoned."""

    message: Request  # the decoded request, which a poll does without
    # Most calls leave these as they are, and setting each would cost time.
    key = ""  # the id of the application or reservation that it is about
    audit_target = ""  # for the audit log, if it is about anything else
    member_id = ""  # the member that it went to
    missing: tuple[str, ...] = ()  # members whose part of the answer is absent or old
    obstacle = "no answer came in time"  # what a "try later" will say
    in_doubt = False  # It may have taken effect, and is not safe to repeat.
    reply_copies = 1  # how many of a large answer its front end holds
    weight = 0  # against the limits on calls in flight
    task: asyncio.Task[Any] | None = None

    def __init__(
        self,
        method: Method,
        caller: Caller,
        request: bytes,
        reply: Callable[[Call, Reply], None],
        deadline: float = float("inf"),
    ) -> None:
        self.method = method
        self.caller = caller
        self.request = request
        self.reply = reply
        self.deadline = deadline  # by the event loop's clock
        self.started = perf_counter()
        self.abandoned = False

    def admit(self, weight: int, latest: float, key: str | None) -> None:
        """Decodes the request, unless its `key` is known already. Raises DecodeError."""
        self.weight = weight
        if latest < self.deadline:
            self.deadline = latest
        if key is None:
            self.message = cast(Request, self.method.request_type.FromString(self.request))
            key = self.method.key(self.message) if self.method.key else ""
        self.key = key

    def move_into(self, room: Room, deadline: float) -> None:
        """Its work begins, or begins again."""
        self.caller, self.deadline, self.obstacle = self.caller._replace(room=room), deadline, Call.obstacle
        self.message = cast(Request, self.method.request_type.FromString(self.request))  # A handler may change it.

    def run_in(self, task: asyncio.Task[Any] | None) -> None:
        self.task = task

    def is_about(self, home_id: str) -> None:
        self.key = home_id

    def audit_as(self, target: str) -> None:
        self.audit_target = target

    def goes_to(self, member_id: str) -> None:
        self.member_id = member_id

    def waits_for(self, obstacle: str) -> None:
        self.obstacle = obstacle

    def is_held_by(self, obstacle: str) -> None:
        """For a wait that may last all of the hold time."""
        self.waits_for(obstacle)
        if self.caller.room is not None:
            self.caller.room.stand_aside()

    def lacks(self, member_ids: Iterable[str]) -> None:
        self.missing = tuple(member_ids)

    def may_have_run(self, is_possible: bool = True) -> None:
        """A call that is not safe to repeat then ends in doubt, and not in "try later"."""
        self.in_doubt = is_possible and not self.method.safe_to_resend

    def abandon(self) -> None:
        """The caller has gone."""
        self.abandoned = True
        if self.task is not None:
            self.task.cancel()


class Service(Protocol):
    """What a front end hands its calls to."""

    def handle(self, call: Call) -> None: ...


async def perform_in_pieces(
    service: Service,
    method: Method,
    caller: Caller,
    request: bytes,
    deadline: float = float("inf"),
    reply_copies: int = 1,
) -> tuple[Call, Reply]:
    """For callers that are coroutines. Cancelling one abandons its call."""
    answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def reply(_: Call, answer: Reply) -> None:
        if answered.done():
            discard(answer)
        else:
            answered.set_result(answer)

    call: Call = Call(method, caller, request, reply, deadline)
    call.reply_copies = reply_copies
    service.handle(call)
    try:
        return call, await answered
    except asyncio.CancelledError:
        call.abandon()
        if answered.done() and not answered.cancelled():
            discard(answered.result())
        raise


async def perform(
    service: Service, method: Method, caller: Caller, request: bytes, deadline: float = float("inf")
) -> tuple[Call, Answer]:
    """For callers that use the answer at once. It is no longer counted."""
    call, answer = await perform_in_pieces(service, method, caller, request, deadline, reply_copies=2)
    if isinstance(answer, Pieces):
        with closing(answer):
            return call, await answer.joined()
    return call, answer


def discard(reply: Reply) -> None:
    if isinstance(reply, Pieces):
        reply.close()
