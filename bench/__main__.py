"""The benchmarks' command line."""

from pathlib import Path

import uvloop
from cyclopts import App

from bench import (
    breadth,
    console,
    contenders,
    failover,
    growing_jobs,
    placement,
    relay,
    scale,
    side_by_side,
    stalls,
    stock,
    stores,
    table,
    web_proxy,
)
from localstores import SERVERS
from router.runtime import logs, process

app = App("bench")


@app.default
def compare(
    *, only: str = "", applications: int = 50_000, runs: int = 5, seconds: float = 1.5, store: str = "redis"
) -> None:
    """Hadoop's Router and ours, side by side. A whole run rewrites the table and chart in docs/.

    Args:
        only: Just the rows whose title has this regular expression.
    """
    contenders.pin_the_rig()
    session = side_by_side.Session(only, runs, seconds)
    process.run(session.run(applications, store))
    if not only:
        table.write(session.rows, Path(__file__).parents[1] / "docs/benchmarks.md")


@app.command(name="stock")
def stock_clients(*, runs: int = 3, seconds: float = 3) -> None:
    """The two routers again, with Hadoop's Java client and real RMs."""
    contenders.pin_the_rig()
    uvloop.run(stock.run(runs, seconds))


@app.command(name="breadth")
def every_call() -> None:
    """Every method, REST read, console read and command, at a usual size and at ten times that."""
    uvloop.run(breadth.run())


@app.command(name="stores")
def store_sizes(*names: str, sizes: tuple[int, ...] = (100_000, 1_000_000)) -> None:
    """Look-ups, claims, sweeps and memory on each back end, as the table of homes grows."""
    uvloop.run(stores.run(names or list(SERVERS), sizes))


@app.command(name="scale")
def large_federation(*, sub_clusters: tuple[int, ...] = (50, 200), store: str = "postgresql") -> None:
    """Polls beside the largest list and policy, with 1,500 applications and 100 users for each sub-cluster."""
    contenders.pin_the_rig()
    uvloop.run(scale.run(sub_clusters, store))


@app.command(name="stalls")
def loop_holds(*, sub_clusters: int = 200, queues: int = 100, only: str = "") -> None:
    """The longest hold of the event loop by each kind of input, at its limit.

    Args:
        only: Just the rows whose title has this regular expression.
    """
    uvloop.run(stalls.run(sub_clusters, queues, only))


@app.command
def decisions() -> None:
    """The time of one placement decision, with 20 members and 1,000 rules."""
    placement.decision_times()


@app.command
def simulated_waits() -> None:
    """Waiting times on 20 simulated members, over several shapes of workload."""
    placement.simulated_waits()


@app.command(name="growing-jobs")
def growth(*, seeds: int = 3) -> None:
    """Time lost to waiting by jobs that grow, beside release 0.1.0 and one pooled cluster of the same size."""
    growing_jobs.run(seeds)


@app.command
def real_waits(*, runs: int = 3) -> None:
    """Waiting times of a burst on uneven real sub-clusters, through Hadoop's Router and ours."""
    uvloop.run(placement.real_waits(runs))


@app.command(name="failover")
def failovers(*, runs: int = 5) -> None:
    """A real HA pair loses its active RM, and a real RM is frozen."""
    uvloop.run(failover.run(runs))


@app.command(name="relay")
def scheduler_relay(*, runs: int = 5, seconds: float = 1.5) -> None:
    """The CPU of a master's call through the scheduler relay, beside that of a poll."""
    contenders.pin_the_rig()
    uvloop.run(relay.run(runs, seconds))


@app.command(name="proxy")
def proxied_pages() -> None:
    """A small and a large body through /proxy."""
    uvloop.run(web_proxy.run())


@app.command(name="console")
def console_list() -> None:
    """The console's list of 100,000 applications."""
    console.run()


if __name__ == "__main__":
    logs.configure("error", "text")
    app()
