"""TLS towards SQL servers: verified, unless the server is local or the URL says otherwise."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path

from sqlalchemy import URL

from statestore.backend import StoreError, StoreUnavailable
from statestore.tls_errors import reading, refusal

_SYSTEM_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_MYSQL_TLS_MODES = ("DISABLED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_MYSQL_TLS_OPTIONS = {"ssl", "ssl_mode", "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher"}


def _is_local(host: str) -> bool:
    """Whether it is a socket or loopback. Names are not looked up, since the answer could be forged."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith(("/", "@"))


@contextmanager
def explaining_tls(ca_option: str, no_tls: str) -> Iterator[None]:
    """Turns a failed handshake into its cause and the way out."""
    try:
        yield
    except Exception as error:
        # Python's ssl module fails in MySQL's driver. From libpq there is only text.
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise StoreUnavailable(refusal("the server's", cause.verify_message, ca_option)) from None
        if "certificate verify failed" in str(error):
            raise StoreUnavailable(
                refusal("the server's", "no trusted CA signed it, or it is out of date", ca_option)
            ) from None
        if found := re.search("server certificate for .* does not match host name .*", str(error)):
            raise StoreUnavailable(refusal("the server's", found[0], ca_option)) from None
        if "server does not support SSL" in str(error) or "WRONG_VERSION_NUMBER" in str(cause):
            raise StoreUnavailable(f"the server does not offer TLS: turn it on, or put {no_tls} in the URL") from None
        raise


def _postgresql_is_local(given: dict[str, str]) -> bool:
    if not (given.get("host") or given.get("hostaddr")) and (given.get("service") or os.environ.get("PGSERVICE")):
        return False  # The service file may name any host.
    hosts = (given.get(name) or os.environ.get(f"PG{name.upper()}", "") for name in ("host", "hostaddr"))
    return all(map(_is_local, ",".join(hosts).split(",")))


def _system_ca_file() -> str:
    for path in (ssl.get_default_verify_paths().cafile, *_SYSTEM_CA_FILES):
        if path and Path(path).is_file():
            return path
    raise StoreError("this machine has no file of trusted CAs: name the server's with sslrootcert=FILE in the URL")


def _has_postgresql_root_file() -> bool:
    try:
        return (Path.home() / ".postgresql/root.crt").is_file()
    except RuntimeError, OSError:  # A container's user may have no home.
        return False


def postgresql_tls(given: dict[str, str]) -> dict[str, str]:
    """What to add to libpq's parameters. Its own defaults verify nothing, and fall back to plain text."""
    added = {}
    mode = given.get("sslmode") or os.environ.get("PGSSLMODE")
    ca_file = given.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if not mode and (ca_file or not _postgresql_is_local(given)):
        mode = added["sslmode"] = "verify-full"
    # The driver brings its own OpenSSL, which does not know where this system keeps its CAs.
    if ca_file == "system":
        if mode != "verify-full":
            raise StoreError("sslrootcert=system needs sslmode=verify-full, since anybody can get such a certificate")
        added["sslrootcert"] = _system_ca_file()
    elif ca_file and mode != "disable":
        with reading("sslrootcert", ca_file):
            ssl.create_default_context(cafile=ca_file)
    elif mode == "verify-full" and not _has_postgresql_root_file():
        added["sslrootcert"] = _system_ca_file()
    return added


def mysql_tls(url: URL) -> ssl.SSLContext | None:
    """From the options of MySQL's own client, with hyphens or underscores. asyncmy knows no ssl-mode."""
    query = {name.replace("-", "_"): values[-1] for name, values in url.normalized_query.items()}
    given = {name for name in query if name.startswith("ssl")}
    if unknown := given - _MYSQL_TLS_OPTIONS:
        raise StoreError(f"{min(unknown)} is not an option: use ssl-mode, ssl_ca, ssl_cert and ssl_key")
    local = "unix_socket" in query or _is_local(query.get("host") or url.host or "")
    plain = query.get("ssl", "").lower() in ("0", "false") or (local and not given)
    mode = query.get("ssl_mode", "DISABLED" if plain else "VERIFY_IDENTITY").upper()
    if mode not in _MYSQL_TLS_MODES:
        raise StoreError(f"ssl-mode must be one of {', '.join(_MYSQL_TLS_MODES)}")
    if mode == "DISABLED":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED":
        context.verify_mode = ssl.CERT_NONE
    elif ca := query.get("ssl_ca") or query.get("ssl_capath"):
        with reading("ssl_ca", ca):
            context.load_verify_locations(query.get("ssl_ca"), query.get("ssl_capath"))
    elif mode == "VERIFY_CA":
        raise StoreError("ssl-mode=VERIFY_CA needs ssl_ca=FILE")
    else:
        context.load_default_certs()
    if "ssl_cert" in query:
        with reading("ssl_key and ssl_cert", query["ssl_cert"]):
            context.load_cert_chain(query["ssl_cert"], query.get("ssl_key"))
    if "ssl_cipher" in query:
        try:
            context.set_ciphers(query["ssl_cipher"])
        except ssl.SSLError:
            raise StoreError("ssl_cipher names no cipher that OpenSSL has") from None
    return context
