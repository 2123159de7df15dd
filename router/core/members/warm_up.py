"""How much a member is trusted with new work after it has been down."""

_STABLE_SECONDS = 5.0
_LONGEST_STABLE_SECONDS = 120.0
_RAMP_SECONDS = 30.0
# An outage this soon after the last one is a flap, and doubles the stable period.
_FLAP_SECONDS = 600.0


class Recovery:
    def __init__(self) -> None:
        # The share of its usual chances that the member gets.
        self.ramp = 1.0
        self._stable_seconds = 0.0
        self._up_since: float | None = None
        self._is_excused = False

    def observe(self, is_up: bool, now: float, is_planned: bool = False) -> None:
        """An outage that began as a planned one is not counted, however it ends."""
        self._is_excused = not is_up and (self._is_excused or is_planned)
        if is_up:
            if self._up_since is None:
                self._up_since = now
            if self._stable_seconds:
                self.ramp = min(max(now - self._up_since - self._stable_seconds, 0) / _RAMP_SECONDS, 1)
        elif self._up_since is not None and not self._is_excused:
            doubled = 2 * self._stable_seconds if now - self._up_since < _FLAP_SECONDS else 0
            self._stable_seconds = min(max(doubled, _STABLE_SECONDS), _LONGEST_STABLE_SECONDS)
            self._up_since, self.ramp = None, 0.0
