"""Proofs over time, and the trace that a refused one leaves. A real KDC, and routers in this process."""

import asyncio
import re
import ssl
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl

import aiohttp
import pytest
from structlog.testing import capture_logs

from localhadoop import Authority, Kdc
from localhadoop.network import AddressPool
from router.client import RouterUnreachable, Tls, YarnClient
from router.core.calls import Caller, Unavailable
from router.core.members.endpoints import ask, ask_once
from router.security import renewable, tickets
from router.security.kerberos import Kerberos
from router.security.tls_files import TlsFiles
from router.upstream.transports import connect
from statestore.store import StateStore
from tests.renewal import Mounted, issued
from tests.rig import fails_with, until
from tests.wire import read_frame
from yarnproto import errors, pb, token_formats
from yarnproto.errors import HadoopError
from yarnproto.rpc import framing
from yarnproto.rpc.sasl import Protection, SaslError, Step

pytestmark = pytest.mark.real

DAY_MS = 24 * 3600 * 1000


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as started:
        yield started


@pytest.fixture
async def secure(kdc, empty_rig, tmp_path, monkeypatch):
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.config_file))
    monkeypatch.setenv("KRB5RCACHEDIR", str(tmp_path))
    authority = Authority(tmp_path / "ca")
    certificate, key = authority.issue("localhost")
    client_ca = Mounted(tmp_path / "secret", ca=authority.certificate)
    monkeypatch.setattr(renewable, "LOOK_SECONDS", 0.02)
    mutual = empty_rig.enter_context(closing(AddressPool())).reserve()
    server = await empty_rig.start_router(
        auth="kerberos",
        keytab=kdc.keytab("router/localhost", "HTTP/localhost"),
        principal=f"router/localhost@{kdc.realm}",
        rm_principal=f"rm/localhost@{kdc.realm}",
        tls_certificate=certificate,
        tls_key=key,
        tls_client_ca=client_ca.paths["ca"],
        grpc_mutual=mutual,
    )
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority.certificate))
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    await empty_rig.enter_async_context(session)

    async def get(path, headers=None):
        async with session.get(f"https://{server.http}{path}", headers=headers) as response:
            await response.read()
            return response

    def login(user):
        return Kerberos(f"{user}@{kdc.realm}", kdc.keytab(user), f"*/*@{kdc.realm}", list(Protection))

    async def negotiating(user):
        return {"Authorization": (await login(user).negotiate("localhost")).header}

    def client(certified=None, **options):
        tls = Tls(authority.certificate, *(authority.issue(certified) if certified else ()))
        address = mutual if certified else str(server.grpc)
        return empty_rig.enter_context(YarnClient(address, patience_seconds=0, tls=tls, **options))

    start_ms = empty_rig.store.now_ms()

    def go_to_day(day):
        monkeypatch.setattr(StateStore, "now_ms", lambda _: start_ms + day * DAY_MS)

    return SimpleNamespace(
        server=server,
        get=get,
        login=login,
        negotiating=negotiating,
        client=client,
        go_to_day=go_to_day,
        authority=authority,
        client_ca=client_ca,
        mutual=mutual,
    )


async def new_token(client):
    request = pb.GetDelegationTokenRequestProto(renewer="yarn")
    return (
        await asyncio.to_thread(client.call, "getDelegationToken", request, pb.GetDelegationTokenResponseProto)
    ).token


async def test_the_cookie_key_changes_daily_however_often_callers_sign_in(secure):
    key_ids = set()
    for day in range(10):
        secure.go_to_day(day)
        await secure.server.dispatcher.core.tokens.tend()
        cookie = (await secure.get("/console/api/status", await secure.negotiating("bob"))).cookies["hadoop.auth"].value
        key_ids.add(dict(parse_qsl(cookie))["k"])
        assert (await secure.get("/console/api/status", {"Cookie": f'hadoop.auth="{cookie}"'})).status == 200
    assert len(key_ids) == 10


async def test_a_certificate_expires_on_an_open_channel(secure):
    alice = secure.client("alice")
    assert await new_token(alice)
    secure.go_to_day(31)
    with fails_with(errors.ACCESS_CONTROL, "has expired"):
        await new_token(alice)


async def test_a_new_client_authority_takes_the_place_of_the_old(secure, tmp_path):
    successor, before = Authority(tmp_path / "successor"), secure.client("alice")
    assert await new_token(before)
    with capture_logs() as logged:
        secure.client_ca.swap(ca=successor.certificate)
        await until(lambda: any(each.get("setting") == "tls_client_ca" for each in logged))
    tls = Tls(secure.authority.certificate, *successor.issue("bob"))
    with YarnClient(secure.mutual, patience_seconds=0, tls=tls) as bob:
        assert await new_token(bob)
    with pytest.raises(RouterUnreachable):
        await new_token(secure.client("carol"))
    assert await new_token(before)


async def test_a_sub_cluster_over_grpc_is_shown_the_renewed_certificate(secure, tmp_path):
    own = Mounted(tmp_path / "own", **issued(secure.authority, "old"))
    files = TlsFiles(*own.paths.values(), None, secure.authority.certificate)
    endpoint = connect(f"grpc://{secure.mutual}", credentials=files.grpc_client)
    request = pb.GetDelegationTokenRequestProto(renewer="yarn").SerializeToString()

    def call_as(user):
        return ask(endpoint, "getDelegationToken", Caller(user), request, asyncio.get_running_loop().time() + 60)

    assert await call_as("old")
    own.swap(**issued(secure.authority, "new"))
    for _ in range(2):
        await files.identity.look()
    assert await call_as("new")
    with fails_with(errors.AUTHORIZATION, "do not let new act as old"):
        await call_as("old")
    endpoint.disconnect()


async def test_the_routers_keytab_is_replaced_some_time_after_its_key(kdc, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.config_file))
    monkeypatch.setenv("KRB5RCACHEDIR", str(tmp_path))
    monkeypatch.setattr(tickets, "PAUSE_SECONDS", 0)
    keytab, _ = kdc.keytab("router/rotated"), kdc.keytab("rm/localhost")
    router = Kerberos(f"router/rotated@{kdc.realm}", keytab, f"*/*@{kdc.realm}", list(Protection))
    await until(lambda: router.tickets.login.replace(None))
    renewed = kdc.rotate(keytab, "router/rotated")
    with pytest.raises(SaslError, match="integrity check failed"):
        await router.check_login()
    assert await router.initiate("rm", "localhost", "localhost")  # The old login serves until it ends.
    alice = Kerberos(f"alice@{kdc.realm}", kdc.keytab("alice"), f"*/*@{kdc.realm}", list(Protection))
    with pytest.raises(SaslError):
        await (await router.accept()).step((await alice.initiate("router", "rotated", "rotated")).token)
    renewed.replace(keytab)
    await router.check_login()
    assert await (await router.accept()).step((await alice.initiate("router", "rotated", "rotated")).token)


async def test_a_login_that_the_kdc_no_longer_honours_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setattr(tickets, "FRESH_LOGIN_SECONDS", 0)
    with Kdc(tmp_path / "kdc") as kdc:
        monkeypatch.setenv("KRB5_CONFIG", str(kdc.config_file))
        keytab = kdc.keytab("router/localhost", "rm/localhost")
        router = Kerberos(f"router/localhost@{kdc.realm}", keytab, f"*/*@{kdc.realm}", list(Protection))
        await router.tickets.login.valid()
        kdc.administer("cpw", "-randkey", f"krbtgt/{kdc.realm}")
        assert await router.initiate("rm", "localhost", "localhost")


async def test_a_token_holder_may_give_its_own_full_name(secure, kdc):
    holder = {"X-Hadoop-Delegation-Token": token_formats.to_text(await new_token(secure.client("alice")))}
    answer = await secure.get(f"/console/api/status?doAs=alice@{kdc.realm}", holder)
    assert (await answer.json())["user"] == "alice"


async def sign_in_by_token_over_rpc(address, token):
    """With a digest that no password gives."""
    reader, writer = await asyncio.open_connection(*address)
    writer.write(b"hrpc\x09\x00\xdf" + sasl_request(Step(state=Step.NEGOTIATE)))
    offer = Step.FromString((await read_frame(reader))[1]).auths[0]
    nonce = re.search(rb'nonce="([^"]+)"', offer.challenge)[1]
    fields = (
        b'username="%b",realm="default",nonce="%b",nc=00000001,cnonce="c",digest-uri="/default",qop=auth,response=0'
    )
    offer.ClearField("challenge")
    writer.write(
        sasl_request(Step(state=Step.INITIATE, token=fields % (b64encode(token.identifier), nonce), auths=[offer]))
    )
    header, _ = await read_frame(reader)
    writer.close()
    return header.errorMsg


def sasl_request(step):
    header = pb.RpcRequestHeaderProto(callId=framing.SASL_CALL_ID, clientId=b"")
    return framing.frame(header.SerializeToString(), step.SerializeToString())


async def test_each_refusal_is_logged_and_counted_once_without_its_secret(secure):
    token, bob = await new_token(secure.client("alice")), await secure.negotiating("bob")
    cookie = (await secure.get("/console/api/status", bob)).cookies["hadoop.auth"].value
    right, token.password = token_formats.to_text(token), b"x" * 20
    wrong, forged = token_formats.to_text(token), cookie.replace("bob", "eve")
    with capture_logs() as logged:
        for query, headers in [
            ("?doAs=alice", await secure.negotiating("bob")),
            ("", {"Authorization": "Bearer sesame"}),
            ("", {"X-Hadoop-Delegation-Token": wrong}),
            ("", {"Authorization": "Negotiate AAAA"}),
            ("", {"Cookie": f'hadoop.auth="{forged}"'}),
            ("", {}),  # the start of any negotiation
        ]:
            assert (await secure.get(f"/console/api/status{query}", headers)).status in (401, 403)
        for client in [
            secure.client(user="bob", delegation_token=right),
            secure.client(admin_token="sesame"),
            secure.client(delegation_token=wrong),
            secure.client(),
        ]:
            with pytest.raises(HadoopError):
                await new_token(client)
        for kerberos in (secure.login("bob"), None):
            with pytest.raises((HadoopError, Unavailable)):
                endpoint = connect(str(secure.server.rpc), kerberos=kerberos)
                await ask_once(endpoint, "getNewApplication", Caller("alice"), b"", 20)
        assert "password is wrong" in await sign_in_by_token_over_rpc(secure.server.rpc, token)
    wanted = [
        *(("http", kind) for kind in ("impersonation", "admin_token", "delegation_token", "kerberos", "cookie")),
        *(("grpc", kind) for kind in ("impersonation", "admin_token", "delegation_token", "no_proof")),
        *(("rpc", kind) for kind in ("impersonation", "no_proof", "delegation_token")),
    ]
    refusals = [each for each in logged if each["event"] == "refused a caller"]
    assert [(each["port"], each["kind"], each["client"]) for each in refusals] == [
        (*each, "127.0.0.1") for each in wanted
    ]
    assert not any(secret in str(logged) for secret in ("sesame", right, wrong, cookie[-32:]))
    counted = re.findall(
        r'refusals_total\{kind="(\w+)",port="(\w+)"\} 1.0', await (await secure.get("/metrics")).text()
    )
    assert {(port, kind) for kind, port in counted} == set(wanted)
