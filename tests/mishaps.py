"""Ways for a simulated RM to fail its users while it still answers the router's probes."""

import getpass

from aiohttp import web
from aiohttp.test_utils import TestServer

from yarnproto import errors
from yarnproto.errors import Detail, HadoopError
from yarnproto.rpc import server_codec

ROUTER_USER = getpass.getuser()


def intercept(rm, react, users=None):
    """`react` gets users' calls in the RM's place. Returns the RM's own handler."""
    handle = rm.handle

    def intercepted(call):
        is_chosen = call.caller.user in users if users else call.caller.user != ROUTER_USER
        (react if is_chosen else handle)(call)

    rm.handle = intercepted
    return handle


def answer_with(rm, answer, users=None):
    """Returns the list of the calls that got this answer."""
    calls = []

    def react(call):
        calls.append(call)
        if isinstance(answer, HadoopError) and answer.detail == Detail.FATAL_UNAUTHORIZED:
            call.reply.__self__.transport.write(server_codec.fatal(None, answer).farewell)
        else:
            call.reply(call, answer)

    intercept(rm, react, users)
    return calls


def deny(rm, user):
    """As a service ACL does."""
    words = f"User {user} (auth:SIMPLE) is not authorized for protocol interface ApplicationClientProtocolPB"
    answer_with(rm, HadoopError(errors.AUTHORIZATION, words, Detail.FATAL_UNAUTHORIZED), [user])


async def web_port(rig, name, body="{}", status=200, content_type="application/json"):
    """Gives a sub-cluster a web port with one answer. Returns the list of the REST requests that it gets."""
    requests = []

    async def page(request):
        if request.query.get("user.name") != ROUTER_USER:
            requests.append(request)
        return web.Response(status=status, text=body, content_type=content_type)

    application = web.Application()
    application.router.add_route("*", "/ws/{any:.*}", page)
    server = await rig.enter_async_context(TestServer(application))
    await rig.admin("updateSubCluster", sub_cluster={"id": name, "web_addresses": [f"127.0.0.1:{server.port}"]})
    return requests
