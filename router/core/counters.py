"""One worker's counts. They are plain numbers, because a metrics library's would cost a fifth of a forwarded call."""

from bisect import bisect_left
from collections import Counter, defaultdict

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)

# How many fell up to each bound and beyond the last, and then the sum of their seconds.
Histogram = list[float]


def new_histogram() -> Histogram:
    return [0] * (len(BOUNDS) + 2)


def observe(histogram: Histogram, seconds: float) -> None:
    histogram[bisect_left(BOUNDS, seconds)] += 1
    histogram[-1] += seconds


class Counters:
    """Keys are method names, member ids and other words of our own, and so are bounded."""

    def __init__(self) -> None:
        self.calls: defaultdict[tuple[str, ...], Histogram] = defaultdict(new_histogram)
        self.store: defaultdict[tuple[str, ...], Histogram] = defaultdict(new_histogram)
        self.errors: Counter[tuple[str, ...]] = Counter()
        self.placements: Counter[tuple[str, ...]] = Counter()
        self.refusals: Counter[tuple[str, ...]] = Counter()
        self.relayed: Counter[tuple[str, ...]] = Counter()  # the masters' connections that are open now
        self.overtaking: Counter[tuple[str, ...]] = Counter()  # as this worker's last sweep saw it
        self.relay_failures: Counter[tuple[str, ...]] = Counter()

    def note_store_time(self, operation: str, seconds: float) -> None:
        observe(self.store[operation,], seconds)
