"""Between HTTP and the core's calls."""

from contextlib import closing, suppress
from functools import partial

from aiohttp import web

from router.core.calls import ANONYMOUS, Call, Method, Route, Service, perform_in_pieces
from router.core.pieces import Pieces
from router.core.web_answers import REST_PREFIX, STATUS_BYTES, WebRefusal, status_and_body
from router.frontends.http import BODY, CALLER, status_of
from router.frontends.rest import choice, shapes
from router.frontends.rest.formats import format_for
from router.frontends.rest.methods import REST_METHODS
from yarnproto import errors, ids
from yarnproto.errors import HadoopError
from yarnproto.pb.web_pb2 import WebRequest

MISSING_HEADER = "X-Yarn-Missing-Sub-Clusters"

# In lower case, since an RM reads some of them in any.
_NOT_PASSED_ON = ("user.name", "doas", "delegation", "op")
_WEB_EXCEPTIONS = {400: "BadRequestException", 403: "ForbiddenException", 404: "NotFoundException"}


def rest_routes(service: Service) -> list[web.AbstractRouteDef]:
    routes: list[web.AbstractRouteDef] = []
    for method in REST_METHODS:
        verb, _, path = method.name.partition(" ")
        for ending in ("", "/"):  # An RM takes both.
            routes.append(web.route(verb, REST_PREFIX + path + ending, partial(_handle, service, method, verb, path)))
    return [*routes, web.route("*", REST_PREFIX + "{rest:.*}", _sign_in)]


async def _sign_in(request: web.Request) -> web.Response:
    """Hadoop's Java clients get their cookie with OPTIONS. Any other call that ends here has no row."""
    return web.Response(status=200 if request.method == "OPTIONS" else 404)


async def _handle(service: Service, method: Method, verb: str, path: str, request: web.Request) -> web.StreamResponse:
    accept = request.headers.get("Accept", "")
    wants_xml = "/xml" in accept and not 0 <= accept.find("/json") < accept.find("/xml")
    try:
        wanted = _wanted(request, verb, path)
    except ValueError as error:
        return _refusal(HadoopError(errors.ILLEGAL_ARGUMENT, str(error)), wants_xml, is_named=True)
    wanted.wants_xml = wants_xml
    wanted.token = request.headers.get("Hadoop-YARN-RM-Delegation-Token", "").encode(errors="replace").decode()
    if request.body_exists:
        wanted.body, wanted.body_is_xml = request[BODY], request.content_type.endswith("/xml")
    call, answer = await perform_in_pieces(service, method, request[CALLER], wanted.SerializeToString())
    if isinstance(answer, HadoopError):
        refusal = _refusal(answer, wants_xml, is_named=call.caller.user != ANONYMOUS)
        refusal.headers.update(_headers(request, call, refusal.status))
        return refusal
    content_type = format_for(wants_xml).content_type
    if isinstance(answer, Pieces):
        with closing(answer):
            return await _streamed(request, call, answer, content_type)
    status, body = status_and_body(answer)
    return web.Response(
        status=status, body=body, content_type=content_type, charset="utf-8", headers=_headers(request, call, status)
    )


async def _streamed(request: web.Request, call: Call, answer: Pieces, content_type: str) -> web.StreamResponse:
    status, _ = status_and_body(answer.take_start(STATUS_BYTES))
    response = web.StreamResponse(status=status, headers=_headers(request, call, status))
    response.content_type, response.charset, response.content_length = content_type, "utf-8", len(answer)
    if request.transport is not None:
        answer.watch_reader(request.transport.abort)
    with suppress(ConnectionError):
        await response.prepare(request)
        if request.method != "HEAD":
            await answer.write_to(response.write)
    return response


def _wanted(request: web.Request, verb: str, path: str) -> WebRequest:
    names = request.match_info
    key = names.get("node") or names.get("queue", "")
    if "app" in names:
        key = ids.application_text(ids.parse_application(names["app"]))
    elif "container" in names:
        key = ids.application_of_container(names["container"])
    segments = {name: shapes.segment(key if name == "app" else value) for name, value in names.items()}
    wanted = WebRequest(verb=verb, path=path.format_map(segments), key=key)
    for name, value in request.query.items():
        if not name.isascii():  # Java takes "doA\N{LATIN SMALL LETTER LONG S}" for "doAs".
            raise ValueError("The name of a parameter must be ASCII.")
        if name.lower() in choice.PARAMETERS:
            wanted.sub_clusters.append(value)
        elif name.lower() not in _NOT_PASSED_ON:
            wanted.query.add(name=name, value=value)
    return wanted


def _headers(request: web.Request, call: Call, status: int) -> dict[str, str]:
    headers = {MISSING_HEADER: ",".join(call.missing)} if call.missing else {}
    if status == 202 and call.key and not ids.is_reservation(call.key):
        path = f"{REST_PREFIX}/apps/{call.key}" if call.method.route is Route.PLACE else request.path
        headers["Location"] = str(request.url.with_path(path))
    return headers


def _refusal(error: HadoopError, wants_xml: bool, is_named: bool) -> web.Response:
    if isinstance(error, WebRefusal):
        return web.Response(status=error.status, body=error.body, content_type=error.content_type)
    status = 401 if error.is_denial and not is_named else status_of(error, 400)
    class_name = (
        f"org.apache.hadoop.yarn.webapp.{_WEB_EXCEPTIONS[status]}" if status in _WEB_EXCEPTIONS else error.class_name
    )
    described = {"exception": class_name.rpartition(".")[2], "message": error.headline, "javaClassName": class_name}
    form = format_for(wants_xml)
    return web.Response(
        status=status,
        body=form.dump({"RemoteException": described}),
        content_type=form.content_type,
        headers={"Retry-After": "1"} if status == 503 else None,
    )
