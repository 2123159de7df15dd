"""What one worker takes on. Each limit is a setting of the same name."""

from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from yarnproto import errors
from yarnproto.errors import HadoopError

_MIB = 1024 * 1024
# A user who has been quiet may send this many seconds' worth of submits at once.
_BURST_SECONDS = 10
_USERS_REMEMBERED = 100_000
# A token is kept for a day whether or not it is used.
SUBMITS_PER_TOKEN = 100
# A call counts once more for each 16 KiB of its request, so that the same limits bound memory.
WEIGHT_SHIFT = 14


@dataclass(frozen=True)
class Limits:
    frame_bytes: int = 16 * _MIB
    body_bytes: int = 8 * _MIB
    submission_bytes: int = 4 * _MIB
    buffered_bytes: int = 384 * _MIB
    connections: int = 16384
    connections_per_user: int = 4096
    handshakes: int = 2048
    handshake_seconds: float = 10
    calls: int = 16384
    calls_per_user: int = 4096
    submits_per_second: float = 500
    proxy_requests: int = 512
    proxy_requests_per_user: int = 128
    proxy_seconds: float = 600

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 2**63:
                raise ValueError(f"{name} must be above 0")


def over_limit(what: str, name: str) -> HadoopError:
    return HadoopError(errors.STANDBY, f"Try again later: {what} (the router's limits.{name}).")


class SubmitRates:
    def __init__(self, per_second: float, now: Callable[[], float]) -> None:
        self._interval = 1 / per_second
        self._burst_seconds = max(_BURST_SECONDS, self._interval)
        self._now = now
        # Until when each user's submits so far would last at the allowed rate.
        self._paid_until: LRUCache[str, float] = LRUCache(_USERS_REMEMBERED)

    def charge(self, user: str, submits: int) -> None:
        now = self._now()
        paid_until = max(self._paid_until.get(user, now), now) + min(submits * self._interval, self._burst_seconds)
        if paid_until > now + self._burst_seconds + 1e-6:
            raise over_limit("you are submitting too fast", "submits_per_second")
        self._paid_until[user] = paid_until
