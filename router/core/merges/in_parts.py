"""One RM's list of applications, however long it is, in parts of a few megabytes.

An RM cannot page, but it filters by start time, which never changes, and it stops at a limit. So each part is a range
of start times, asked for with a limit. An answer below the limit is whole. One at the limit is an arbitrary sample,
which shows where to split the range.
"""

import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from router.core.merges.parts import unreadable
from statestore.batching import in_turns
from yarnproto import errors, pb
from yarnproto.errors import HadoopError

PART_BYTES = 4_000_000
# Until a part has shown better. A report is smaller, unless its diagnostics are long.
_REPORT_BYTES = 2000
# With 1, no answer but an empty one would be known to be whole.
_LEAST_LIMIT = 2
_SHRINKAGE = 32
_SAMPLED = 100
# Neighbours are joined only if that leaves room to grow.
_JOINED_SHARE = 0.75

Ask = Callable[[pb.GetApplicationsRequestProto], AbstractAsyncContextManager[bytes]]


class _Span(NamedTuple):
    """A range of start times, with both ends, and what it held when it was last read."""

    first_ms: int = 0
    last_ms: int = sys.maxsize
    report_bytes: int = _REPORT_BYTES
    total_bytes: int = 0

    @property
    def limit(self) -> int:
        return max(PART_BYTES // self.report_bytes, _LEAST_LIMIT)

    def split(self, sample: Sequence[bytes]) -> list[_Span]:
        """A sample is often one stretch of the range, since an RM keeps its applications roughly in order of id."""
        some = sample[:: len(sample) // _SAMPLED + 1]
        starts = sorted(pb.ApplicationReportProto.FromString(each).startTime for each in some)
        if starts[0] < self.first_ms or starts[-1] > self.last_ms:
            raise unreadable(ValueError("its applications did not start in the range that was asked for"))
        ends = [each for each in (starts[len(starts) // 2] - 1, starts[-1]) if self.first_ms <= each < self.last_ms]
        ends = [*(ends or [(self.first_ms + self.last_ms) // 2]), self.last_ms]
        firsts = [self.first_ms, *(each + 1 for each in ends)]
        return [_Span(first, last, self.report_bytes) for first, last in zip(firsts, ends, strict=False)]


def _append(spans: list[_Span], span: _Span) -> None:
    if spans and (total := spans[-1].total_bytes + span.total_bytes) <= PART_BYTES * _JOINED_SHARE:
        before = spans.pop()
        count = sum(each.total_bytes / each.report_bytes for each in (before, span))
        span = _Span(before.first_ms, span.last_ms, int(total / count) if total else span.report_bytes, total)
    spans.append(span)


class PartedList:
    """It remembers the ranges that fitted, so a list that is read again costs the RM no samples."""

    def __init__(self) -> None:
        self._spans = [_Span()]

    async def read(self, ask: Ask, filters: pb.GetApplicationsRequestProto) -> AsyncGenerator[list[bytes]]:
        """Encoded reports, a few hundred at a time. `filters` has no start times and no limit.

        Each application that passes the filters all the while is given exactly once, and none is given twice.
        """
        done: list[_Span] = []
        left = self._spans[::-1]
        try:
            while left:
                span = left[-1]
                request = pb.GetApplicationsRequestProto(start_begin=span.first_ms, start_end=span.last_ms)
                request.MergeFrom(filters)
                if span.first_ms < span.last_ms:  # One millisecond cannot be split.
                    request.limit = span.limit
                try:
                    async with ask(request) as answer:
                        items, size = pb.EncodedList.FromString(answer).items, len(answer)
                        report_bytes = size // len(items) if items else span.report_bytes
                        span = span._replace(report_bytes=report_bytes, total_bytes=size)
                        if len(items) == request.limit > 0:
                            left[-1:] = span.split(items)[::-1]
                        else:
                            _append(done, span)
                            left.pop()
                            async for some in in_turns(items, 200):
                                yield some
                        del answer, items  # They are no longer counted, and the next part may be long in coming.
                except HadoopError as error:
                    if not errors.is_too_large(error) or request.limit <= _LEAST_LIMIT:
                        raise
                    left[-1] = span._replace(report_bytes=span.report_bytes * _SHRINKAGE)
        finally:
            self._spans = done + left[::-1]
