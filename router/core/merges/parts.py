"""What a merge is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from google.protobuf.message import Message

from router.core.calls import Call
from router.core.federation import Federation
from router.core.members.member import Member
from router.core.pieces import Pieces
from yarnproto import errors
from yarnproto.errors import HadoopError


@dataclass(frozen=True)
class Parts[Request: Message = Message]:
    federation: Federation
    call: Call[Request]
    # Encoded responses, in order of member id. There is at least one.
    answers: dict[Member, bytes]
    # From the members that this caller may not use.
    denials: tuple[HadoopError, ...] = ()

    def joined(self) -> bytes:
        """Concatenated protobuf messages read as one, with their repeated fields appended."""
        return b"".join(self.answers.values())


def unreadable(cause: Exception) -> HadoopError:
    return HadoopError(errors.RPC_SERVER, f"A sub-cluster's answer cannot be read: {cause}")


type Merge[Request: Message = Message] = Callable[[Parts[Request]], Awaitable[bytes | Pieces]]
# The answer to use for a silent member, if anything is known.
type StandIn[Request: Message = Message] = Callable[[Federation, Call[Request], Member], Awaitable[bytes | None]]
