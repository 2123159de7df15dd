"""Tells a slow RM from one that hangs, by its usual latency and by any sign of life."""

from collections import deque
from enum import Enum
from statistics import median_low

# With the probes' interval, this stays under the 3 s in which a hung member must leave placement.
_LEAST_PATIENCE_SECONDS = 1.5
# A pause for garbage collection is worth waiting out: answers then stay whole, and nothing has to warm up.
_PAUSE_SECONDS = 3.5
# The median of these ignores a pause or two, and follows an RM that has become slow.
_LATENCIES_KEPT = 5


class Lag(Enum):
    """Short of silence. Calls still go to the RM, and merged answers wait for it."""

    PAUSED = "paused"  # Nothing comes from it, so it gets no jobs.
    OVERLOADED = "overloaded"  # It replies, but not to the probe. It gives way to any member that has room.


class Latency:
    """Of one member's probes."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.usual = 0.0

    def note(self, seconds: float) -> None:
        self._recent.append(seconds)
        self.usual = median_low(self._recent)

    @property
    def until_paused(self) -> float:
        return max(_LEAST_PATIENCE_SECONDS, 2 * self.usual)

    @property
    def until_silent(self) -> float:
        return self.until_paused + _PAUSE_SECONDS

    def allowing(self, seconds: float) -> float:
        """The time for a call that a quick RM would be given `seconds` for."""
        return seconds + 2 * self.usual


class Wait:
    """One wait for a probe's answer. It counts the router's own ticks, so that a stall of the router is only one."""

    def __init__(self, latency: Latency, heard_at: float) -> None:
        self._latency = latency
        self._heard_at = heard_at
        self._seconds = self._quiet_seconds = 0.0

    def tick(self, seconds: float, heard_at: float) -> None:
        self._seconds += seconds
        self._quiet_seconds = self._quiet_seconds + seconds if heard_at == self._heard_at else 0.0
        self._heard_at = heard_at

    def start_again(self) -> None:
        self._seconds = self._quiet_seconds = 0.0

    @property
    def shows_silence(self) -> bool:
        return self._quiet_seconds >= self._latency.until_silent

    @property
    def lag(self) -> Lag | None:
        if self._quiet_seconds >= self._latency.until_paused:
            return Lag.PAUSED
        return Lag.OVERLOADED if self._seconds >= self._latency.until_silent else None
