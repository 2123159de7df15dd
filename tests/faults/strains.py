"""What a large site does to a router every day. Unlike a crash, none of it may fail even one try of a submit."""

import asyncio
import re
from collections import Counter
from contextlib import suppress

import aiohttp

from localrouter.driver import Driver
from router.client import launch
from router.core.budget import TURN_SECONDS
from router.core.calls import Unavailable
from router.drills.canaries import canary
from tests.rig import until
from yarnproto import ids
from yarnproto.errors import HadoopError

BUDGET_BYTES = 64 << 20
_LIST_MB = 20
_TYPE = "wordy"
_SLOW_SECONDS, _PAUSE_SECONDS = 0.8, 3
_AS_IT_IS = {"Accept-Encoding": "identity"}


class Strains:
    def __init__(self, router, relays):
        """`relays` has those in front of each sub-cluster's RMs."""
        self._router, self._relays = router, relays
        self._web = f"http://{router.addresses['http']}"
        self.failures, self.served, self.is_listing = [], Counter(), False

    async def lengthen_the_list(self):
        """An RM keeps the whole reason for a kill."""
        with Driver(self._router.rpc, "lister") as driver:
            for _ in range(_LIST_MB):
                application_id = await driver.submit(launch(["sleep", "3600"], application_type=_TYPE))
                proto_id = ids.parse_application(application_id)
                await driver.call("forceKillApplication", application_id=proto_id, diagnostics="x" * 10**6)

    async def apply(self, random, seconds):
        """Each strain for about that long, once the router is over the last fault."""
        strains = {
            "slow RMs": self._slow_rms,
            "pause of an RM": lambda seconds: self._pause(random.choice(list(self._relays.values())), seconds),
            "large lists": self._large_lists,
            "slow readers": self._slow_readers,
        }
        await until(self._is_well, 120)
        for name in random.sample(list(strains), len(strains)):
            strain = asyncio.create_task(strains[name](seconds))
            with Driver(self._router.rpc, "submitter") as driver:
                while not strain.done():
                    await self._try(f"a submit during {name}", self._submit(driver))
                    await asyncio.sleep(0.1)
            await strain
        return Counter(list(strains))

    async def _is_well(self):
        async with aiohttp.request("GET", f"{self._web}/metrics") as response:
            gauges = re.findall(r"^yarn_router_(?:store_up|sub_cluster_healthy)\S* (\S+)", await response.text(), re.M)
        return set(gauges) == {"1.0"}

    async def _try(self, what, work):
        try:
            await work
        except (HadoopError, Unavailable) as error:
            self.failures.append(f"{what} failed: {error}")

    async def _submit(self, driver):
        job = canary("soak", "default", 3600)
        job.unmanaged_am = True
        application_id = await driver.submit(job)
        self.served["submits"] += 1
        with suppress(HadoopError):
            await driver.kill(application_id)

    async def _slow_rms(self, seconds):
        for delay, pause in ((_SLOW_SECONDS, 2 * seconds), (0, 0)):
            for relay in (each for many in self._relays.values() for each in many):
                relay.delay_seconds = delay
            await asyncio.sleep(pause)

    async def _pause(self, relays, seconds):
        await asyncio.gather(*(relay.pause(min(seconds, _PAUSE_SECONDS)) for relay in relays))

    async def _listing(self, one, times):
        self.is_listing = True
        await asyncio.gather(*(one() for _ in range(times)))
        self.is_listing = False

    async def _large_lists(self, seconds):
        async def one():
            with Driver(self._router.rpc, "lister", TURN_SECONDS) as driver:
                assert len(await driver.applications(application_types=[_TYPE])) == _LIST_MB
                self.served["lists"] += 1

        await self._listing(lambda: self._try("a large list", one()), round(7.5 * seconds))

    async def _slow_readers(self, seconds):
        """They all give up, some time after the first has had its turn."""
        url, has_begun = f"{self._web}/ws/v1/cluster/apps?applicationTypes={_TYPE}&user.name=lister", asyncio.Event()

        async def read():
            async with aiohttp.request("GET", url, headers=_AS_IT_IS) as response:
                has_begun.set()
                assert response.status == 200, await response.text()
                self.served["slow readers"] += 1
                while await response.content.read(4096):
                    await asyncio.sleep(0.1)

        async def one():
            reading = asyncio.create_task(read())
            await has_begun.wait()
            await asyncio.sleep(2 * seconds)
            reading.cancel()
            with suppress(asyncio.CancelledError, aiohttp.ClientPayloadError):
                await reading

        await self._listing(one, 30)
