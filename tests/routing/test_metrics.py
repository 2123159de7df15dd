import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from tests.rig import fails_with, until
from yarnproto import errors

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"


async def scrape(address):
    return await asyncio.to_thread(
        lambda: build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
    )


async def test_counts_add_up_over_workers_and_outlive_them(empty_rig):
    rm = await empty_rig.add("only")
    router = RouterProcess(empty_rig.directory, f"--sub-cluster=only={rm.address}", settings={"workers": 2})
    empty_rig.callback(router.stop)
    await asyncio.to_thread(router.start)
    for _ in range(20):
        with Driver(router.rpc) as driver:
            await driver.submit()

    async def all_counted():
        wanted = 'yarn_router_placements_total{policy="least-loaded",sub_cluster="only"} 20.0'
        return all([wanted in await scrape(router.addresses["http"]) for _ in range(10)])

    await until(all_counted)
    supervisor = psutil.Process(router.pid)
    os.kill(killed := supervisor.children()[0].pid, signal.SIGKILL)
    await until(lambda: len({each.pid for each in supervisor.children()} - {killed}) == 2)
    assert await all_counted()


async def test_a_silent_sub_cluster_has_no_figures_for_its_load(rig):
    await rig.silence("west")
    series = re.findall(r'^yarn_router_sub_cluster_(\w+)\{sub_cluster="(\w+)"', await scrape(rig.server.http), re.M)
    assert {name for name, member in series if member == "west"} == {"healthy", "active", "share"}
    assert {"nodes", "memory_bytes", "running_applications"} < {name for name, member in series if member == "east"}


@pytest.mark.real
async def test_promtool_accepts_the_metrics_and_the_alerts_and_dashboard_name_only_those(rig):
    await rig.client.submit()
    with fails_with(errors.APPLICATION_NOT_FOUND):
        await rig.client.report("application_1_0001")
    text = await scrape(rig.server.http)
    assert 'yarn_router_call_errors_total{kind="not_found",method="getApplicationReport"' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    as_rules = {
        "groups": [{"name": "all", "rules": [{"record": f"q{n}", "expr": each} for n, each in enumerate(queries)]}]
    }
    (rig.directory / "queries.json").write_text(json.dumps(as_rules))
    subprocess.run(
        ["promtool", "check", "rules", MONITORING / "alerts.yml", rig.directory / "queries.json"], check=True
    )
    used = re.findall(r"yarn_router_\w+", " ".join(queries) + (MONITORING / "alerts.yml").read_text())
    assert set(used) <= set(re.findall(r"^(?:# TYPE )?(yarn_router_\w+)", text, re.MULTILINE))
