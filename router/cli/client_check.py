"""Checks a client's directory, and dials the ports that it names. It needs no token and no Kerberos ticket."""

import asyncio
import os
import ssl
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from google.protobuf.message import DecodeError
from prometheus_client.parser import text_string_to_metric_families

from router.hadoop_conf.checks import HOME_VARIABLE, REWRITE, Finding, Port, as_client, check_files, named_ports, origin
from router.hadoop_conf.configuration import Configuration, uses_kerberos
from router.hadoop_conf.rm_settings import PRINCIPAL
from router.hadoop_conf.site import YARN_SITE, Site
from router.security.sasl_transport import SaslTransport
from router.user_files import UserError
from yarnproto.addresses import Address
from yarnproto.rpc import framing, sasl
from yarnproto.rpc.client_codec import ClientCodec, FatalReply, preamble, read_reply
from yarnproto.rpc.framing import FramingError
from yarnproto.rpc.sasl import SaslError, Step
from yarnproto.rpc.server_codec import HTTP_ANSWER

_SECONDS = 5.0
_MOST_PORTS = 100
_MOST_METRICS_BYTES = 2**24
# For each key: what the port is called, and the option of `client-config` that gives it.
_PORTS = {
    "address": ("RPC port", "each router's `rpc` address"),
    "scheduler.address": ("scheduler port", "--scheduler-port"),
    "webapp.address": ("HTTP port", "--http-port"),
    "webapp.https.address": ("HTTP port", "--http-port"),
}
_NO_ROUTER = "answers, but is not a router's"


class _Fault(Exception):
    def __init__(self, text: str, fix: str = "", level: str = "error") -> None:
        super().__init__(text)
        self.fix, self.level = fix, level


def check_client(directory: Path, authority: Path | None) -> list[Finding]:
    try:
        tls = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise UserError(f"cannot read certificates from {authority}: {error.strerror}") from None
    findings: list[Finding] = []
    try:
        site = Site.read(directory)
        findings += check_files(site)
        if YARN_SITE in site.resources:
            findings += _environment(site)
            findings += asyncio.run(_Dialler(site, tls).check())
    except ValueError as error:
        findings.append(Finding("error", "files", str(error), "Correct it, and run this check again."))
    if all(each.level == "ok" for each in findings):
        findings.append(Finding("ok", "files", "no setting leads a client past the router"))
    return list(dict.fromkeys(findings))


def _environment(site: Site) -> Iterator[Finding]:
    for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR"):
        if (value := os.environ.get(name)) and Path(os.path.realpath(value)) != site.directory:
            text = f"it names {value}, so clients that start in this shell read that directory"
            yield Finding("warning", name, text, f"Set it to {site.directory}.")


class _Dialler:
    def __init__(self, site: Site, tls: ssl.SSLContext) -> None:
        self._site = site
        self._tls = tls
        self._configuration = as_client(site)
        self._sub_clusters: dict[Address, str] = {}

    async def check(self) -> list[Finding]:
        ports = named_ports(self._configuration)
        if len(ports) > _MOST_PORTS:
            raise ValueError(f"{YARN_SITE} names more than {_MOST_PORTS} ports")
        found = await asyncio.gather(*(self._finding(port, name) for port, name in ports.items()))
        findings = [each for each in found if each]
        if len(set(self._sub_clusters.values())) > 1:
            views = "; ".join(f"{address} has {names}" for address, names in sorted(self._sub_clusters.items()))
            fix = "Name only routers that share one store."
            findings.append(Finding("error", "routers", f"they are not of one federation: {views}", fix))
        return findings

    async def _finding(self, port: Port, name: str) -> Finding | None:
        kind, option = _PORTS[port.key]
        subject, where = f"{kind} {port.address}", origin(self._site, self._configuration, name)
        if port.address.is_wildcard:
            if HOME_VARIABLE in self._configuration.unexpanded.get(name, ""):
                return None  # Only a master dials it, and has the variable.
            return Finding("error", subject, f"it names no host: {where}", REWRITE)
        try:
            async with asyncio.timeout(_SECONDS):
                text = await (self._http(port) if port.key.startswith("webapp") else self._rpc(port))
            return Finding("ok", subject, text)
        except _Fault as fault:
            if fault.fix:
                return Finding(fault.level, subject, f"it {fault}", fault.fix)
            return Finding(fault.level, subject, f"it {fault}: {where}", f"{REWRITE} Check {option}.")
        except (OSError, UnicodeError) as error:  # The latter is a host name that cannot be looked up.
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else str(error) or "no reply in time"
            fix = f"Start that router and let it listen there. If the address is wrong, give `client-config` {option}."
            return Finding("error", subject, f"it does not answer ({cause}): {where}", fix)

    async def _rpc(self, port: Port) -> str:
        try:
            # A router and an RM each have their own words for a browser, and say them before any authentication.
            async with _connection(port.address) as link:
                link.write(b"GET / HTTP/1.0\r\n\r\n")
                if await link.read(len(HTTP_ANSWER)) != HTTP_ANSWER:
                    raise _Fault(_NO_ROUTER)
            async with _connection(port.address) as link:
                link.write(preamble(framing.AUTH_SASL))
                link.send_step(Step(state=Step.NEGOTIATE))
                _, answer = read_reply(await link.read_frame())
            offers = {each.method: each for each in Step.FromString(answer).auths} if isinstance(answer, bytes) else {}
        except EOFError, FatalReply, FramingError, DecodeError, SaslError:
            raise _Fault(_NO_ROUTER) from None
        if (list(offers) == [sasl.TOKEN]) != (port.key == "scheduler.address"):
            raise _Fault("is another of a router's ports")
        if port.key == "address":
            _check_principal(self._configuration, offers.get(sasl.KERBEROS))
        return "a router answers"

    async def _http(self, port: Port) -> str:
        scheme = "https" if "https" in port.key else "http"
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"{scheme}://{port.address}/metrics", ssl=self._tls, allow_redirects=False) as response,
            ):
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MOST_METRICS_BYTES:
                        raise _Fault(_NO_ROUTER)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            fix = "Give the certificate's authority with --ca. Clients need it in their trust store too."
            raise _Fault(f"has a certificate that cannot be verified ({cause})", fix, "warning") from None
        except aiohttp.ClientError as error:
            if isinstance(error, aiohttp.ClientConnectorError) and not isinstance(error, aiohttp.ClientSSLError):
                raise error.os_error from None
            fix = "Check --http-port. The router's port needs TLS if yarn.http.policy is HTTPS_ONLY, and only then."
            raise _Fault(f"does not speak {scheme.upper()}", fix) from None
        if response.status == 403 and b"host_names" in body:
            fix = f"Add {port.address.host} to the router's setting host_names."
            raise _Fault("is a router's, but that router does not know this name as its own", fix)
        names = self._sub_clusters[port.address] = _sub_clusters_in(body.decode(errors="replace"))
        return f"a router answers, with the sub-clusters: {names}"


@asynccontextmanager
async def _connection(address: Address) -> AsyncIterator[SaslTransport]:
    link = SaslTransport(ClientCodec(framing.CLIENT_PROTOCOL, uuid.uuid4().bytes).sasl, 0)
    transport, _ = await asyncio.get_running_loop().create_connection(lambda: link, *address)
    try:
        yield link
    finally:
        transport.abort()


def _check_principal(configuration: Configuration, offer: Step.SaslAuth | None) -> None:
    if uses_kerberos(configuration) != (offer is not None):
        text = (
            "needs Kerberos, which this directory has off" if offer else "has no Kerberos, which this directory needs"
        )
        raise _Fault(text, "Make hadoop.security.authentication in core-site.xml agree with the router's `auth`.")
    if offer and PRINCIPAL in configuration and not configuration.get(f"{PRINCIPAL}.pattern"):
        service, _, host = configuration[PRINCIPAL].strip().partition("@")[0].partition("/")
        if service != offer.protocol or host not in ("_HOST", offer.serverId):
            text = f"has the principal {offer.protocol}/{offer.serverId}, but {PRINCIPAL} is {configuration[PRINCIPAL]}"
            raise _Fault(text, f"{REWRITE} Give the router's principal with --principal.")


def _sub_clusters_in(metrics: str) -> str:
    try:
        families = {family.name: family for family in text_string_to_metric_families(metrics)}
        samples = families["yarn_router_sub_cluster_active"].samples
        return ", ".join(sorted(sample.labels["sub_cluster"] for sample in samples)) or "none"
    except ValueError, LookupError:
        raise _Fault(_NO_ROUTER) from None
