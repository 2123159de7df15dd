"""What to tell a person when TLS towards a store fails."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from statestore.backend import StoreError


def refusal(whose: str, reason: str, ca_option: str) -> str:
    if "match" in reason:
        remedy = "use a host name that the certificate has"
    elif "expired" in reason:
        remedy = "renew it"
    else:
        remedy = f"name its CA with {ca_option}=FILE in the URL"
    return f"{whose} TLS certificate was refused ({reason.rstrip('.')}): {remedy}"


@contextmanager
def reading(option: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is not the PEM file expected" if isinstance(error, ssl.SSLError) else error.strerror
        raise StoreError(f"cannot use {option}={path}: {reason}") from None
