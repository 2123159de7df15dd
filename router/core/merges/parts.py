"""What a merge is given."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from router.core.calls import Call
from router.core.federation import Federation
from router.core.members.state import Member
from yarnproto import errors
from yarnproto.errors import HadoopError

LARGE_BYTES = 4_000_000


@dataclass(frozen=True)
class Parts:
    federation: Federation
    call: Call
    # Encoded responses, in order of member id. There is at least one.
    answers: dict[Member, bytes]
    # From the members that this caller may not use.
    denials: tuple[HadoopError, ...] = ()

    def joined(self) -> bytes:
        """Concatenated protobuf messages read as one, with their repeated fields appended."""
        return b"".join(self.answers.values())

    async def joined_aside(self) -> bytes:
        """For answers that may be huge. Python lets other threads run while it joins large bytes."""
        is_large = sum(map(len, self.answers.values())) > LARGE_BYTES
        return await asyncio.to_thread(self.joined) if is_large else self.joined()


def unreadable(cause: Exception) -> HadoopError:
    return HadoopError(errors.RPC_SERVER, f"A sub-cluster's answer cannot be read: {cause}")


Merge = Callable[[Parts], Awaitable[bytes]]
# The answer to use for a silent member, if anything is known.
StandIn = Callable[[Federation, Call, Member], Awaitable[bytes | None]]
