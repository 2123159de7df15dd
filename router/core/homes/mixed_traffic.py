"""Queues that take jobs both through the routers and straight from clients.

The capacity scheduler activates waiting jobs by priority and then by id. An RM's own ids have the time of its start,
which is earlier than any router's, so a direct job overtakes all routed ones.
"""

from collections import Counter

from router.core.homes.new_ids import looks_minted


class QueueTraffic:
    """Takes one RM's unfinished applications."""

    def __init__(self) -> None:
        self._routed: set[str] = set()
        self._direct: Counter[str] = Counter()

    def add(self, application_id: str, queue: str) -> None:
        if looks_minted(application_id):
            self._routed.add(queue)
        else:
            self._direct[queue] += 1

    @property
    def mixed(self) -> dict[str, int]:
        """The number of direct applications in each queue that has routed ones too."""
        return {queue: count for queue, count in self._direct.items() if queue in self._routed}
