"""The console's links lead to pages that real Hadoop serves."""

import aiohttp
import pytest

from localhadoop import Federation
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from tests.rig import until

pytestmark = pytest.mark.real


@pytest.fixture
def router(tmp_path):
    with (
        Federation(tmp_path / "hadoop", ["east"]) as hadoop,
        RouterProcess(tmp_path / "router", *hadoop.router_arguments) as process,
    ):
        yield process


async def test_the_home_rm_the_master_and_the_logs_answer(router):
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        console = f"http://{router.addresses['http']}/console"

        async def fetch(url):
            async with http.get(url) as response:
                return await response.text()

        async def with_links():
            async with http.get(f"{console}/api/applications/{application_id}") as response:
                shown = await response.json()
            return all(shown.get(name) for name in ("home_page", "master", "logs")) and shown

        async def logs_are_listed():
            return "stdout" in await fetch(f"{console}/go/{application_id}/logs")

        with Driver(router.rpc) as driver:
            application_id = await driver.submit(launch(["sleep", "120"], name="linked job"))
            shown = await until(with_links, 90)
            assert "linked job" in await fetch(shown["home_page"])
            # This master has no page of its own, so the RM's proxy shows the application's.
            assert f"/proxy/{application_id}" in shown["master"]
            assert application_id in await fetch(f"{console}/go/{application_id}/master")
            await until(logs_are_listed, 60)
            assert "stdout" in await fetch(shown["logs"])
            await driver.kill(application_id)
            assert "containerlogs" in await fetch(f"{console}/go/{application_id}/logs")
