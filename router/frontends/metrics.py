"""Prometheus metrics. Workers leave their counts in one directory, and whichever is scraped adds them up."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, zip_longest
from pathlib import Path

import msgspec
from aiohttp import web

# A router that nobody scrapes is smaller.
lazy from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
lazy from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from router.core.counters import BOUNDS
from router.core.dispatch import Dispatcher
from router.core.members.member import Member
from statestore.records import Intent

_SHARING_SECONDS = 1.0
# The counts of a worker that has ended stay, so that no counter falls. Its gauges do not.
_ENDED_SECONDS = 5.0
# The field of `Counters`, and the metric's name and meaning. Each has a value for every sub-cluster.
_WORKERS_GAUGES = [
    ("relayed", "relay_connections", "Masters' open connections."),
    ("overtaking", "overtaking_applications", "Jobs that went straight to an RM, in queues that have routed ones."),
]
# The same, with one value for all sub-clusters.
_SUMMED_GAUGES = [
    ("held", "held_calls", "Calls that have waited for more than a second."),
    ("buffered", "buffered_bytes", "Memory that is counted against limits.buffered_bytes."),
    ("waiting", "waiting_calls", "Calls that wait for memory for a large answer."),
]
_GAUGES = [row[0] for row in _SUMMED_GAUGES + _WORKERS_GAUGES]
_HELD_SECONDS = 1.0
_PREFIX = "yarn_router_"
# The field of `Counters`, and the metric's name, meaning and labels.
_COUNTERS = [
    ("errors", "call_errors", "Calls that did not succeed.", ["method", "sub_cluster", "kind"]),
    ("placements", "placements", "Submits that an RM has taken.", ["sub_cluster", "policy"]),
    ("refusals", "refusals", "Proofs and requests that a port has refused.", ["port", "kind"]),
    ("relay_failures", "relay_failures", "Connections to the scheduler port that were not relayed.", ["reason"]),
]
# Each has a value only if the router has such credentials.
_TIME_LEFT = {
    "kerberos_tickets_left_seconds": "Time until the first of the router's Kerberos tickets ends.",
    "tls_certificate_left_seconds": "Time until the certificate in use ends.",
}

# Metric, label values, and the numbers of that series.
_Series = tuple[str, tuple[str, ...], list[float]]
_Totals = dict[str, dict[tuple[str, ...], list[float]]]


class _Scrape:
    def __init__(self, *parts: Iterable[Metric]) -> None:
        self._parts = parts

    def collect(self) -> Iterable[Metric]:
        return chain(*self._parts)


class Metrics:
    def __init__(
        self, dispatcher: Dispatcher, time_left: Callable[[], dict[str, float]], directory: Path | None
    ) -> None:
        self._dispatcher = dispatcher
        self._time_left = time_left
        self._directory = directory
        self._file_name = f"{os.getpid()}-{time.time_ns()}.json"

    async def keep_sharing(self) -> None:
        while True:
            await asyncio.sleep(_SHARING_SECONDS)
            with suppress(OSError):  # A scrape will say so.
                self._share()

    async def serve(self, request: web.Request) -> web.Response:
        self._share()  # What one scrape has seen, the next must see from any worker.
        own, member_ids = self._own(), [member.id for member in self._dispatcher.federation.members]
        # Each pair of a method and a sub-cluster has ten lines.
        body = await asyncio.to_thread(generate_latest, _Scrape(self._counted(own, member_ids), list(self._present())))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _own(self) -> list[_Series]:
        counters, long_ago = self._dispatcher.federation.counters, time.perf_counter() - _HELD_SECONDS
        return [
            *(("calls", labels, histogram) for labels, histogram in counters.calls.items()),
            *(("store", labels, histogram) for labels, histogram in counters.store.items()),
            *(
                (source, labels, [float(count)])
                for source in [row[0] for row in _WORKERS_GAUGES] + [row[0] for row in _COUNTERS]
                for labels, count in getattr(counters, source).items()
            ),
            ("held", (), [sum(call.started < long_ago for call in self._dispatcher.waiting)]),
            ("buffered", (), [self._dispatcher.federation.budget.used_bytes]),
            ("waiting", (), [self._dispatcher.federation.budget.waiting_count]),
        ]

    def _share(self) -> None:
        if self._directory is not None:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            draft = self._directory / f"{self._file_name}.draft"
            draft.write_bytes(msgspec.json.encode(self._own()))
            draft.replace(self._directory / self._file_name)

    def _totals(self, own: list[_Series]) -> _Totals:
        every = [] if self._directory else own
        for file in self._directory.glob("*.json") if self._directory else ():
            has_ended = time.time() - file.stat().st_mtime > _ENDED_SECONDS
            shared = msgspec.json.decode(file.read_bytes(), type=list[_Series])
            every += [series for series in shared if not (has_ended and series[0] in _GAUGES)]
        totals: _Totals = defaultdict(dict)
        for name, labels, numbers in every:
            totals[name][labels] = list(map(sum, zip_longest(totals[name].get(labels, ()), numbers, fillvalue=0)))
        return totals

    def _counted(self, own: list[_Series], member_ids: list[str]) -> Iterator[Metric]:
        """Of all workers. It runs in a thread."""
        totals = self._totals(own)
        for source, name, meaning, labels in (
            ("calls", "call_seconds", "Time from a call to its answer.", ["method", "sub_cluster"]),
            ("store", "store_seconds", "Time of an operation of the store.", ["operation"]),
        ):
            histogram = HistogramMetricFamily(_PREFIX + name, meaning, labels=labels)
            for values, (*counts, seconds) in totals[source].items():
                buckets = list(zip([*map(str, BOUNDS), "+Inf"], accumulate(counts), strict=True))
                histogram.add_metric(values, buckets, seconds)
            yield histogram
        for source, name, meaning, labels in _COUNTERS:
            counter = CounterMetricFamily(_PREFIX + name, meaning, labels=labels)
            for values, (count,) in totals[source].items():
                counter.add_metric(values, count)
            yield counter
        for source, name, meaning in _WORKERS_GAUGES:
            gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["sub_cluster"])
            for member_id in member_ids:
                gauge.add_metric([member_id], totals[source].get((member_id,), [0])[0])
            yield gauge
        for source, name, meaning in _SUMMED_GAUGES:
            yield GaugeMetricFamily(_PREFIX + name, meaning, totals[source][()][0])

    def _present(self) -> Iterator[Metric]:
        federation = self._dispatcher.federation
        for name, meaning, value in (
            ("store_up", "Whether the store answers and takes writes.", federation.store.breaker.is_up),
            ("tasks", "Coroutines in the worker that was scraped.", len(asyncio.all_tasks())),
            ("policy_version", "The version of the policy in force.", federation.policy.version),
        ):
            yield GaugeMetricFamily(_PREFIX + name, meaning, value)
        left = self._time_left()
        for name, meaning in _TIME_LEFT.items():
            yield GaugeMetricFamily(_PREFIX + name, meaning, left.get(name))
        answering = [member for member in federation.members if member.is_load_known]
        for gauges, members in ((_STATE_GAUGES, federation.members), (_LOAD_GAUGES, answering)):
            for name, meaning, read in gauges:
                gauge = GaugeMetricFamily(f"{_PREFIX}sub_cluster_{name}", meaning, labels=["sub_cluster"])
                for member in members:
                    gauge.add_metric([member.id], read(member))
                yield gauge


_Gauge = tuple[str, str, Callable[[Member], float]]
_STATE_GAUGES: list[_Gauge] = [
    ("healthy", "Whether it answers and has nodes.", lambda member: member.sickness is None),
    ("active", "Whether the operator wants it to take jobs.", lambda member: member.info.intent == Intent.ACTIVE),
    ("share", "How much of its usual share of jobs it gets.", lambda m: 0 if m.obstacle else m.recovery.ramp),
]
# These are unknown while a member is silent.
_LOAD_GAUGES: list[_Gauge] = [
    ("nodes", "Its running nodes.", lambda member: member.active_nodes),
    ("memory_bytes", "Its memory.", lambda member: member.total_memory << 20),
    ("used_memory_bytes", "Its allocated memory.", lambda member: member.load.allocatedMemoryMB << 20),
    ("running_applications", "Its running applications.", lambda member: member.load.numAppsRunning),
    ("pending_applications", "Its waiting applications.", lambda member: member.load.numAppsPending),
]
