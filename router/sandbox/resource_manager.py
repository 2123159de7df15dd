"""A simulated ResourceManager on real Hadoop RPC and HTTP. Two of them on one cluster are an HA pair."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from aiohttp import web

from router.admin.methods import HADOOP_ADMIN_METHODS
from router.core.calls import Answer, Call
from router.core.methods import METHODS
from router.frontends.rpc import RpcServer
from router.runtime.sockets import bind, reserved
from router.sandbox.cluster import RMStatus, SimulatedCluster
from router.sandbox.web_pages import web_application
from yarnproto import errors
from yarnproto.errors import HadoopError
from yarnproto.pb import ha_pb2
from yarnproto.rpc.framing import ADMIN_PROTOCOL, CLIENT_PROTOCOL, HA_PROTOCOL

# Only their names are read here.
_HA_METHODS = {
    name: replace(HADOOP_ADMIN_METHODS["refreshQueues"], name=name)
    for name in ha_pb2.DESCRIPTOR.services_by_name["HAServiceProtocolService"].methods_by_name
}


class SimulatedRM(RMStatus):
    def __init__(
        self, cluster: SimulatedCluster, pages: Callable[[SimulatedRM], web.Application] = web_application
    ) -> None:
        self._pages = pages
        self.cluster = cluster
        self._purpose = f"simulated sub-cluster {cluster.name}"
        self.server = RpcServer(self, {CLIENT_PROTOCOL: METHODS})
        self.admin = _AdminPort(self)
        self.recent_calls: deque[Call] = deque(maxlen=1000)
        # Method -> how many more calls are carried out and then get a broken connection for a reply.
        self.replies_to_drop: Counter[str] = Counter()
        self.frozen_calls: list[Call] | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        ports = (self._stack.enter_context(reserved(RMStatus.address, self._purpose)) for _ in range(3))
        self.address, self.admin_address, self.web_address = ports
        await self.start()
        self._stack.callback(self.stop)
        await self.admin.server.start(bind(self.admin_address, self._purpose))
        self._stack.callback(self.admin.server.close)
        runner = web.AppRunner(self._pages(self), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, bind(self.web_address, self._purpose)).start()
        self.cluster.resource_managers.append(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def start(self) -> None:
        """Also after `stop`, on the same port."""
        self.is_active = True
        await self.server.start(bind(self.address, self._purpose))

    def stop(self) -> None:
        """Refuses clients, as a dead RM or a standby does."""
        self.server.close()
        self.is_active, self.frozen_calls = False, None

    def freeze(self) -> None:
        """Takes calls and does nothing with them until `thaw`."""
        self.frozen_calls = []

    def thaw(self) -> None:
        calls, self.frozen_calls = self.frozen_calls or [], None
        for call in calls:
            self.handle(call)

    def handle(self, call: Call) -> None:
        if self.frozen_calls is not None:
            self.frozen_calls.append(call)
            return
        self.recent_calls.append(call)
        answer = self.cluster.answer(call.method.name, call.caller, call.request)
        if self.replies_to_drop[call.method.name]:
            self.replies_to_drop[call.method.name] -= 1
            self.server.drop_connections()
        else:
            call.reply(call, answer)


class _AdminPort:
    """It carries out HA transitions. Of any other call it only takes note."""

    def __init__(self, rm: SimulatedRM) -> None:
        self._rm = rm
        self.server = RpcServer(self, {ADMIN_PROTOCOL: HADOOP_ADMIN_METHODS, HA_PROTOCOL: _HA_METHODS})
        self.recent_calls: deque[Call] = deque(maxlen=1000)

    def handle(self, call: Call) -> None:
        call.task = asyncio.create_task(self._answer(call))

    async def _answer(self, call: Call) -> None:
        rm, name = self._rm, call.method.name
        answer: Answer = b""
        if name == "getServiceStatus":
            state = ha_pb2.ACTIVE if rm.is_active else ha_pb2.STANDBY
            answer = ha_pb2.GetServiceStatusResponseProto(state=state).SerializeToString()
        elif name == "transitionToStandby":
            rm.stop()
        elif rm.is_active:
            self.recent_calls.append(call)
        elif name == "transitionToActive":
            await rm.start()
        else:
            answer = HadoopError(errors.STANDBY, "This simulated RM is a standby.")
        call.reply(call, answer)
