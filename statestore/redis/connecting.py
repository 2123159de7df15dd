"""From a URL to a client of one server, or of whichever server Sentinel names as the master."""

import re
import ssl
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, Sentinel, SSLConnection
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, SentinelManagedSSLConnection
from redis.backoff import NoBackoff

from statestore.backend import StoreError
from statestore.tls_errors import reading, refusal
from yarnproto.addresses import Address

_SENTINEL_PORT = 26379
_SENTINEL_SECONDS = 1.0


class RedisClients(NamedTuple):
    client: Redis
    sentinel: Sentinel | None
    # The fewest replicas that must have a write.
    replicas: int


def _refusal(message: str, whose: str) -> str | None:
    """The cause and the way out, if a certificate was refused. Sentinel's errors keep only the text."""
    found = re.search(r"certificate verify failed: (.*?)\.? \(_ssl", message)
    return refusal(whose, found[1], "ssl_ca_certs") if found else None


class _TlsConnection(SSLConnection):
    def _error_message(self, exception: BaseException) -> str:
        return _refusal(str(exception), "the server's") or super()._error_message(exception)


class _TlsMasterConnection(SentinelManagedSSLConnection, _TlsConnection):
    pass


class _Sentinel(Sentinel):
    async def discover_master(self, service_name: str) -> Any:
        try:
            return await super().discover_master(service_name)
        except MasterNotFoundError as error:
            if reason := _refusal(str(error), "a Sentinel's"):
                raise exceptions.ConnectionError(reason) from None
            raise


def _check_tls_options(scheme: str, query: dict[str, str]) -> None:
    if scheme != "rediss" and any(name.startswith("ssl") for name in query):
        raise StoreError("TLS options need a URL that starts with rediss:// or rediss+sentinel://")
    if ca_file := query.get("ssl_ca_certs"):
        with reading("ssl_ca_certs", ca_file):
            ssl.create_default_context(cafile=ca_file)


def connect(url: str) -> RedisClients:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    replicas, sentinel_password = int(query.pop("replicas", 0)), query.pop("sentinel_password", None)
    scheme, _, mode = parts.scheme.partition("+")
    # A write whose reply was lost is repeated by our callers, who know how to read the outcome.
    options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0)}
    # The breaker keeps the time. These timeouts would blame the server for a stall of the router's.
    options |= {"socket_timeout": None, "socket_connect_timeout": None}
    _check_tls_options(scheme, query)
    if scheme == "rediss":
        options |= {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
    if mode != "sentinel":
        options |= parse_url(parts._replace(query=urlencode(query)).geturl())
        if scheme == "rediss":
            options["connection_class"] = _TlsConnection
        return RedisClients(Redis.from_pool(ConnectionPool(**options)), None, replicas)

    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise StoreError("a Sentinel URL looks like redis+sentinel://HOST:PORT[,HOST:PORT]/MASTER-NAME[/DB]")
    options |= parse_url(f"redis://{credentials}{at}master/{database}?{urlencode(query)}")
    del options["host"]
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")} | {"ssl": scheme == "rediss"}
    sentinel = _Sentinel(
        [Address.parse(host if ":" in host else f"{host}:{_SENTINEL_PORT}") for host in hosts.split(",")],
        sentinel_kwargs={
            "password": sentinel_password,
            "retry": options["retry"],
            "socket_timeout": _SENTINEL_SECONDS,
            "socket_connect_timeout": _SENTINEL_SECONDS,
            **tls,
        },
    )
    if scheme == "rediss":
        options["connection_class"] = _TlsMasterConnection
    return RedisClients(sentinel.master_for(service, **options), sentinel, replicas)
