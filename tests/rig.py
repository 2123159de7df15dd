"""Routers in this process, in front of simulated sub-clusters, over real sockets."""

import asyncio
import inspect
from contextlib import AsyncExitStack, contextmanager

import pytest
from google.protobuf.message_factory import GetMessageClass

from localrouter.driver import Driver
from router import settings
from router.client import YarnClient, launch
from router.runtime.wiring import running
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.security import admin_token
from router.sweep import Sweeper
from statestore.records import PolicyVersion
from statestore.store import ONLY, POLICY
from tests.commands import yarn_router
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2

FREE_PORTS = dict.fromkeys(settings.LISTENERS, "127.0.0.1:0")


class Rig(AsyncExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.rms = {}
        self.members = {}
        self.server = None
        self._routers = AsyncExitStack()

    async def add(self, name, **options):
        rm = self.rms[name] = await self.enter_async_context(SimulatedRM(SimulatedCluster(name, **options)))
        rm.cluster.timestamp += len(self.rms)
        self.members[name] = str(rm.address)
        return rm

    async def add_standard_members(self):
        self.east = await self.add("east", nodes=1000)
        self.west = await self.add("west")
        for _ in range(3):
            await self.direct(self.west, "filler").submit(launch(["sleep", "3600"], memory_mb=8192))

    async def add_standby(self, name):
        standby = await self.enter_async_context(SimulatedRM(self.rms[name].cluster))
        standby.stop()
        self.members[name] += f",{standby.address}"
        return standby

    async def start_router(self, **overrides):
        """The first one is also `self.server`, with `self.client` as alice's way to it."""
        chosen = {
            **FREE_PORTS,
            "state_dir": self.directory,
            "sub_cluster": [f"{name}={address}" for name, address in self.members.items()],
            "hold_seconds": 1,
            "sweep_seconds": 3600,
            **overrides,
        }
        router = await self.enter_async_context(AsyncExitStack())
        self._routers.push_async_callback(router.aclose)
        server = await router.enter_async_context(running(settings.load(**chosen)))
        if self.server is None:
            self.server, self.client = server, self.driver(server.rpc)
            self.federation = server.dispatcher.federation
            self.store = self.federation.store
        return server

    def driver(self, address, user="alice"):
        return self.enter_context(Driver(str(address), user))

    def direct(self, rm, user="alice"):
        return self.driver(rm.address, user)

    def starts(self, application_id):
        """Sub-cluster -> how often it took the application on."""
        counts = {name: rm.cluster.starts[application_id] for name, rm in self.rms.items()}
        return {name: count for name, count in counts.items() if count}

    async def command(self, *arguments, expect=0):
        """Runs the command line as an administrator, and gives all that it printed."""
        variables = {"YARN_ROUTER_ADDRESS": str(self.server.grpc), "YARN_ROUTER_STATE_DIR": str(self.directory)}
        result = await asyncio.to_thread(yarn_router, *arguments, expect=expect, env=variables)
        return result.stdout + result.stderr

    async def admin(self, method, /, **fields):
        """Calls the admin service with the token."""
        described = admin_pb2.DESCRIPTOR.services_by_name["Admin"].methods_by_name[method]
        request, response = GetMessageClass(described.input_type)(**fields), GetMessageClass(described.output_type)
        with YarnClient(str(self.server.grpc), "olga", 0, admin_token.read(self.directory / "admin-token")) as client:
            return await asyncio.to_thread(client.call, method, request, response)

    async def restart_router(self, **overrides):
        await self.stop_routers()
        return await self.start_router(**overrides)

    async def stop_routers(self):
        await self._routers.aclose()
        self.server = None

    async def set_policy(self, text, version=1):
        await self.store.update(POLICY, ONLY, lambda _: PolicyVersion(version, text, "test", 0, ""))
        await self.federation.refresh()
        await self.federation.policy.caught_up()

    async def sweep(self):
        await Sweeper(self.server.dispatcher.core).sweep()

    async def silence(self, name):
        """Stops an RM and waits until the router knows."""
        self.rms[name].stop()
        member = self.federation.by_id[name]
        member.probe_wanted.set()
        await until(lambda: member.silence is not None)

    async def until_phase(self, home_id, phase):
        async def has_phase():
            home = await self.store.get_home(home_id)
            return home if home and home.phase == phase else None

        return await until(has_phase)


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)


@contextmanager
def fails_with(class_name, text=""):
    with pytest.raises(HadoopError) as caught:
        yield caught
    assert caught.value.class_name == class_name, caught.value
    assert text in caught.value.message
