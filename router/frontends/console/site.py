"""The console's addresses."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from aiohttp import web

from router.core.calls import Method
from router.core.dispatch import Dispatcher
from router.frontends.console import admin_api, application_list, cluster_pages
from router.frontends.console.application_page import ApplicationPage, console_page
from router.frontends.console.denials import Denials
from router.frontends.console.index_cache import IndexCache
from router.frontends.console.json_api import JsonHandler, answering, in_one_room

_API = "/console/api"
_STATIC = Path(__file__).with_name("static")
# Named here, because a machine's own table of types may be wrong and browsers are told not to guess.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    # With "no-referrer", a browser may hide the origin of the console's own changes.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def console_routes(dispatcher: Dispatcher, admin_methods: Mapping[str, Method]) -> list[web.AbstractRouteDef]:
    federation = dispatcher.federation
    index, application = IndexCache(federation), ApplicationPage(dispatcher, admin_methods["getHome"])
    denials = Denials(dispatcher)
    reads: dict[str, JsonHandler] = {
        "status": partial(cluster_pages.status, dispatcher, denials),
        "queues": in_one_room(federation, partial(cluster_pages.queues, dispatcher, denials)),
        "nodes": in_one_room(federation, partial(cluster_pages.nodes, dispatcher)),
        "placements": partial(application_list.count_placements, federation, index),
        "applications": partial(application_list.list_applications, federation, index),
        "applications/{id}": application.show,
    }
    reads |= {name: partial(admin_api.read, dispatcher, admin_methods[name]) for name in admin_api.READS}
    changes = {name: partial(admin_api.change, dispatcher, admin_methods[name]) for name in admin_api.CHANGES}
    files = [path for path in _STATIC.rglob("*") if path.suffix in _TYPES]
    return [
        *(web.get(path, _to_console) for path in ("/", "/cluster", "/cluster/", "/console")),
        web.get("/cluster/{page:apps|nodes|about|federation|nodelabels}", _to_console),
        web.get("/cluster/app/{id}", _to_application),
        web.get("/console/", partial(_file, _STATIC / "index.html")),
        *(web.get(f"/console/{path.relative_to(_STATIC).as_posix()}", partial(_file, path)) for path in files),
        web.get("/console/go/{id}/{link:master|logs}", application.follow),
        *(web.get(f"{_API}/{path}", answering(handler)) for path, handler in reads.items()),
        *(web.post(f"{_API}/{path}", answering(handler)) for path, handler in changes.items()),
        web.post(f"{_API}/sign-out", admin_api.sign_out),
    ]


async def _file(path: Path, request: web.Request) -> web.FileResponse:
    return web.FileResponse(path, headers={"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8", **_HEADERS})


async def _to_console(request: web.Request) -> web.Response:
    raise web.HTTPFound("/console/")


async def _to_application(request: web.Request) -> web.Response:
    try:
        raise web.HTTPFound(console_page(request.match_info["id"]))
    except ValueError as error:
        raise web.HTTPNotFound(text=f"{error}\n") from None
