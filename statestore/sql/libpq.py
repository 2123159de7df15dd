"""Connections to PostgreSQL, through libpq, so that a URL means what it means to psql."""

import logging
import math
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, quote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from statestore.backend import StoreError
from statestore.patience import TIMEOUT_SECONDS, renew_patience
from statestore.sql.tls import explaining_tls, postgresql_tls

# Each with the variable that overrides it, as the URL does.
_DEFAULTS = {
    # For each host. libpq would wait for a silent one for minutes, and not get to the next.
    "connect_timeout": ("PGCONNECT_TIMEOUT", str(TIMEOUT_SECONDS)),
    # With the router's ticket at hand, libpq would ask the KDC on the event loop, and then pass over sslmode.
    "gssencmode": ("PGGSSENCMODE", "disable"),
    "application_name": ("PGAPPNAME", "yarn-router"),
}


def parameters_of(url: str) -> dict[str, str]:
    address, _, query = url.partition("://")[2].partition("?")
    # A password may hold these as they are.
    address = re.sub("%(?![0-9A-Fa-f]{2})| ", lambda found: quote(found[0]), address)
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{address}").items()}
    except psycopg.Error:
        raise ValueError from None  # libpq's words may hold the password.
    for name, value in parse_qsl(query):
        try:
            make_conninfo(**{name: value})
        except psycopg.Error:
            raise StoreError(
                f"{name} is not a parameter of libpq's: give a setting of the server as options=-c%20NAME%3DVALUE"
            ) from None
        given[name] = value
    defaults = {name: value for name, (variable, value) in _DEFAULTS.items() if variable not in os.environ}
    return defaults | given | postgresql_tls(given) | {"client_encoding": "UTF8"}


def connector(url: str) -> Callable[[], Awaitable[Any]]:
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # It warns of each query that it fails to cancel.
    conninfo = make_conninfo(**parameters_of(url))

    async def connect() -> Any:
        renew_patience(math.inf)  # `connect_timeout` rules here.
        with explaining_tls("sslrootcert", "sslmode=disable"):
            # No prepared statements: a pooler may give each transaction to another session.
            connection = await psycopg.AsyncConnection.connect(conninfo, prepare_threshold=None)
        renew_patience()
        return connection

    return connect
