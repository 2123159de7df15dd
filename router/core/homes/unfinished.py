"""What is left on a member that is being drained: a count, and the oldest few."""

import heapq
from collections.abc import Mapping

from statestore.records import Summary

MOST_LISTED = 1000


class Unfinished:
    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.oldest: list[tuple[str, Summary]] = []

    def add(self, listed: Mapping[str, Summary]) -> None:
        self.ids.update(listed)
        self.oldest = heapq.nsmallest(MOST_LISTED, [*self.oldest, *listed.items()], key=lambda each: each[1].start_ms)
