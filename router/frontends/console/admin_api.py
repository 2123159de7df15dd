"""The admin service's methods that the console uses, as JSON. The core decides who may call them."""

from typing import Any

from aiohttp import web
from google.protobuf import json_format

from router.core.calls import Method
from router.core.dispatch import Dispatcher
from router.frontends.console.json_api import Json, as_json, ask
from router.frontends.http import BODY, CALLER, COOKIE
from router.frontends.rest.bodies import read_body
from yarnproto.json_form import to_dict

READS = ("getPolicy", "listPolicies", "listDrills")
CHANGES = ("setIntent", "startDrill", "abortDrill")


async def read(dispatcher: Dispatcher, method: Method, request: web.Request) -> Json:
    known = method.request_type.DESCRIPTOR.fields_by_name
    return await _call(
        dispatcher, method, request, {name: value for name, value in request.query.items() if name in known}
    )


async def change(dispatcher: Dispatcher, method: Method, request: web.Request) -> Json:
    # No form can send this type, and another site's script must first ask for leave, which it never gets.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Send application/json.\n")
    return await _call(dispatcher, method, request, read_body(request.get(BODY, b""), is_xml=False))


async def _call(dispatcher: Dispatcher, method: Method, request: web.Request, fields: dict[str, Any]) -> Json:
    try:
        message = json_format.ParseDict(fields, method.request_type())
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None
    _, answer = await ask(dispatcher, method, request[CALLER], message, dispatcher.federation.options.hold_seconds)
    return to_dict(method.response_type.FromString(answer))


async def sign_out(request: web.Request) -> web.Response:
    """The page forgets the token itself, but cannot reach the cookie that holds its name."""
    response = as_json({})
    response.del_cookie(COOKIE)
    return response
