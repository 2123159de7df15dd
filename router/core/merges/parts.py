"""What a merge is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic

from router.core.calls import Call, Request
from router.core.federation import Federation
from router.core.members.member import Member
from router.core.pieces import Pieces
from yarnproto import errors
from yarnproto.errors import HadoopError


@dataclass(frozen=True)
class Parts(Generic[Request]):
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


Merge = Callable[[Parts[Request]], Awaitable[bytes | Pieces]]
# The answer to use for a silent member, if anything is known.
StandIn = Callable[[Federation, Call[Request], Member], Awaitable[bytes | None]]
