"""The least that a grpc.aio service can do for a call: hand its bytes to one RM. Usage: LISTEN RM"""

import asyncio
import sys

import grpc
import uvloop

from router.core.calls import Caller
from router.core.members.endpoints import ask
from router.upstream.rpc import RpcEndpoint
from yarnproto.grpc_mapping import SERVICE


async def serve(address: str, rm_address: str) -> None:
    rm, caller, loop = RpcEndpoint(rm_address), Caller("user-0"), asyncio.get_running_loop()

    async def forward(request: bytes, context: object) -> bytes:
        return await ask(rm, "getApplicationReport", caller, request, loop.time() + 30)

    server = grpc.aio.server()
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(forward)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {"getApplicationReport": handler})])
    server.add_insecure_port(address)
    await server.start()
    print("ready", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
