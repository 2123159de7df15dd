"""A unified diff in nearly linear time. difflib's own search takes minutes on thousands of similar rules."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import pairwise, takewhile
from operator import eq

# difflib compares only stretches that are no longer than this.
_FEW_LINES = 40


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    """Empty if they have the same lines."""
    before, after = old.splitlines(), new.splitlines()
    lines = []
    for hunk in _Matcher(before, after).get_grouped_opcodes():
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@")
        for kind, old_start, old_end, new_start, new_end in hunk:
            lines += [(" " if kind == "equal" else "-") + line for line in before[old_start:old_end]]
            if kind != "equal":
                lines += [f"+{line}" for line in after[new_start:new_end]]
    return "\n".join([f"--- {old_name}", f"+++ {new_name}", *lines]) if lines else ""


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class _Matcher(SequenceMatcher[str]):
    """Holds on to the lines that each side has exactly once, and compares what lies between them."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        before, after = self._before, self._after
        blocks = [Match(0, 0, 0)]
        for (old, new), (old_end, new_end) in pairwise([(0, 0), *_anchors(before, after), (len(before), len(after))]):
            for old_offset, new_offset, size in _common(before[old:old_end], after[new:new_end]):
                block, last = Match(old + old_offset, new + new_offset, size), blocks[-1]
                if (last.a + last.size, last.b + last.size) == block[:2]:
                    blocks[-1] = Match(last.a, last.b, last.size + size)
                elif size:
                    blocks.append(block)
        return [*blocks, Match(len(before), len(after), 0)]


def _anchors(before: list[str], after: list[str]) -> list[tuple[int, int]]:
    """The places of the longest series of such lines that is in the same order on both sides."""
    old_counts, new_counts = Counter(before), Counter(after)
    places = {line: place for place, line in enumerate(after) if new_counts[line] == old_counts[line] == 1}
    # For each length, the series of that length which ends earliest.
    ends: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for old, line in enumerate(before):
        if (new := places.get(line)) is not None:
            length = bisect_left(ends, new, key=lambda pair: pair[1])
            ends[length : length + 1] = [(old, new)]
            previous[old, new] = ends[length - 1] if length else None
    series, anchor = [], ends[-1] if ends else None
    while anchor is not None:
        series.append(anchor)
        anchor = previous[anchor]
    return series[::-1]


def _common(before: list[str], after: list[str]) -> Iterator[tuple[int, int, int]]:
    head = sum(1 for _ in takewhile(bool, map(eq, before, after, strict=False)))
    before, after = before[head:], after[head:]
    tail = sum(1 for _ in takewhile(bool, map(eq, reversed(before), reversed(after), strict=False)))
    before, after = before[: len(before) - tail], after[: len(after) - tail]
    yield 0, 0, head
    if before and after and max(len(before), len(after)) <= _FEW_LINES:
        for old, new, size in SequenceMatcher(None, before, after).get_matching_blocks():
            yield head + old, head + new, size
    yield head + len(before), head + len(after), tail
