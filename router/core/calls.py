"""One call on its way through the router, and the ways in which it can end."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from google.protobuf.message import Message

from yarnproto import pb
from yarnproto.errors import HadoopError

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


def outcome_of(address: str, error: HadoopError) -> Outcome:
    """What an exception from the member at this address means for the call."""
    return ToldToWait(address, error) if error.is_try_later else error


class Route(Enum):
    LOCAL = "local"  # The router answers.
    PLACE = "place"  # A policy picks a home, which is claimed in the store.
    HOME = "home"  # It goes to the home of the id that it names.
    ALL = "all"  # All members are asked, and their answers merged.


@dataclass(frozen=True, slots=True, eq=False)
class Method:
    name: str
    request_type: type[Message]
    response_type: type[Message]
    route: Route
    # Takes the core's parts and the call.
    handler: Callable[[Any, "Call"], Awaitable[bytes]]
    # The application or reservation that a request is about.
    key: Callable[[Any], str] | None
    changes_state: bool
    safe_to_resend: bool
    for_administrators: bool = False
    # It goes to the RM's web port.
    over_http: bool = False
    kills: bool = False
    # Reads the application's state from an answer that is no RPC report.
    state_in: Callable[[bytes], int] | None = None
    # Answers from the report of an ended application, when only its record is left.
    recall: "Callable[[Call, pb.ApplicationReportProto], bytes] | None" = None


class Call:
    """A front end fills in what arrived, and `reply` is called once unless the call is abandoned."""

    # Most calls leave these as they are, and setting each would cost time.
    message: Any = None  # the decoded request, unless it is a poll's
    key = ""
    member_id = ""  # the member that it went to
    missing: tuple[str, ...] = ()  # members whose part of the answer is absent or old
    obstacle = "no answer came in time"  # what a "try later" will say
    in_doubt = False  # sent, though not safe to resend, and not answered
    task: "asyncio.Task[Any] | None" = None
    weight = 0  # against the limits on calls in flight
    started = 0.0

    def __init__(
        self,
        method: Method,
        caller: Caller,
        request: bytes,
        reply: Callable[["Call", Answer], None],
        deadline: float = float("inf"),
    ) -> None:
        self.method = method
        self.caller = caller
        self.request = request
        self.reply = reply
        self.deadline = deadline  # by the event loop's clock
        self.abandoned = False

    def abandon(self) -> None:
        """The caller has gone."""
        self.abandoned = True
        if self.task is not None:
            self.task.cancel()


class Service(Protocol):
    """What a front end hands its calls to."""

    def handle(self, call: Call) -> None: ...


async def perform(
    service: Service, method: Method, caller: Caller, request: bytes, deadline: float = float("inf")
) -> tuple[Call, Answer]:
    """For callers that are coroutines. Cancelling one abandons its call."""
    answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    def reply(_: Call, answer: Answer) -> None:
        if not answered.done():
            answered.set_result(answer)

    call = Call(method, caller, request, reply, deadline)
    service.handle(call)
    try:
        return call, await answered
    except asyncio.CancelledError:
        call.abandon()
        raise
