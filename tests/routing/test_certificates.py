"""A running router whose TLS files are replaced."""

import asyncio
import re
import ssl
import threading
from types import SimpleNamespace

import aiohttp
import pytest
from structlog.testing import capture_logs

from localhadoop import Authority
from router.client import Tls, YarnClient
from router.core.calls import NotSent
from router.security import renewable
from router.security.tls_files import TlsFiles
from router.upstream.http_client import HttpClient
from tests.renewal import Mounted, is_shown, issued
from tests.rig import until


@pytest.fixture
async def tls(empty_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(renewable, "LOOK_SECONDS", 0.02)
    authority = Authority(tmp_path / "ca")
    old = issued(authority)
    mounted = Mounted(tmp_path / "secret", **old)
    await empty_rig.add("east")
    server = await empty_rig.start_router(**mounted.paths)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority.certificate))
    session = await empty_rig.enter_async_context(aiohttp.ClientSession(connector=connector))

    async def serves(files):
        return all([await is_shown(port, files) for port in (server.http, server.grpc)])

    async def metrics():
        async with session.get(f"https://{server.http}/metrics") as reply:
            return await reply.text()

    with capture_logs() as logged:
        yield SimpleNamespace(
            authority=authority, old=old, mounted=mounted, server=server, serves=serves, metrics=metrics, logged=logged
        )


def reasons(tls):
    return [each["reason"] for each in tls.logged if each["event"] == "the old TLS files stay in use"]


async def days_left(tls):
    return round(float(re.search(r"\nyarn_router_tls_certificate_left_seconds (\S+)", await tls.metrics())[1]) / 86400)


async def test_new_connections_get_the_new_certificate_and_open_ones_stay(tls, tmp_path):
    with YarnClient(str(tls.server.grpc), "alice", 0, tls=Tls(tls.authority.certificate)) as client:
        assert await asyncio.to_thread(client.applications) == []
        assert await days_left(tls) == 30
        # Neither client trusts this authority, so neither could connect again.
        tls.mounted.swap(**(new := issued(Authority(tmp_path / "other"), days=90)))
        await until(lambda: tls.serves(new))
        assert await asyncio.to_thread(client.applications) == []
        assert await days_left(tls) == 90
    assert [each["setting"] for each in tls.logged if each["event"] == "loaded renewed TLS files"] == [
        "tls_certificate"
    ]


@pytest.mark.parametrize(
    ("fault", "said"),
    [("old key", "KEY_VALUES_MISMATCH"), ("half", "cannot use"), ("empty", "is empty"), ("gone", "cannot read")],
)
async def test_the_old_pair_stays_until_the_new_one_is_whole(tls, fault, said):
    new, (certificate, key) = issued(tls.authority), tls.mounted.paths.values()
    whole = new["tls_certificate"].read_bytes()
    if fault == "gone":
        certificate.unlink()
    else:
        certificate.write_bytes({"old key": whole, "half": whole[:300], "empty": b""}[fault])
    await until(lambda: any(said in each for each in reasons(tls)))
    await asyncio.sleep(0.1)
    assert await tls.serves(tls.old)
    assert sum(said in each for each in reasons(tls)) == 1
    certificate.write_bytes(whole)
    key.write_bytes(new["tls_key"].read_bytes())
    await until(lambda: tls.serves(new))


async def test_an_expired_successor_is_not_taken_and_doctor_says_so(tls, empty_rig):
    tls.mounted.swap(**issued(tls.authority, expired=True))
    await until(lambda: any("is valid only from" in each for each in reasons(tls)))
    assert await tls.serves(tls.old)
    said = await empty_rig.command("doctor", "--ca", tls.authority.certificate)
    assert "still uses the old files" in said
    assert "has 30.0 days left" in said


async def test_files_are_loaded_only_once_they_hold_still(tmp_path):
    (chain := tmp_path / "chain").write_text("old")
    loaded = renewable.Renewable("chain", [chain], bytes.decode)
    seen = []
    for written in ("leaf", "leaf and issuer", "leaf and issuer"):
        chain.write_text(written)
        await loaded.look()
        seen.append(loaded.current)
    assert seen == ["old", "old", "leaf and issuer"]


async def test_trust_in_an_rms_authority_is_given_and_taken_away(tls, tmp_path):
    stranger = Authority(tmp_path / "stranger").certificate
    trusted = Mounted(tmp_path / "trusted", ca=stranger)
    files = TlsFiles(None, None, None, trusted.paths["ca"])
    web, following = HttpClient("router", tls=files.https_client), asyncio.create_task(files.follow())

    async def is_trusted():
        try:
            return bool(await web.clock(f"https://{tls.server.http}"))
        except NotSent as error:
            assert "tls_trusted_ca does not vouch" in str(error)
            return False

    try:
        for authority, wanted in ((tls.authority.certificate, True), (stranger, False)):
            assert await is_trusted() != wanted
            before = files.https_client()
            trusted.swap(ca=authority)
            await until(lambda before=before: files.https_client() is not before)
            assert await is_trusted() == wanted
    finally:
        following.cancel()
        await web.close()


async def test_a_failed_handshake_is_counted_and_a_bare_connection_is_not(tls):
    _, writer = await asyncio.open_connection(*tls.server.http)
    writer.close()
    _, writer = await asyncio.open_connection(*tls.server.http)
    writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
    writer.close()
    await until(lambda: any(each.get("kind") == "tls" for each in tls.logged))
    assert 'refusals_total{kind="tls",port="http"} 1.0' in await tls.metrics()


async def test_a_lack_of_threads_only_delays_a_renewal(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    (chain := tmp_path / "chain").write_text("old")
    loaded = renewable.Renewable("chain", [chain], bytes.decode)
    chain.write_text("new")
    with monkeypatch.context() as short:
        short.setattr(threading.Thread, "start", refuse)
        await loaded.look()
    assert (loaded.current, loaded.problem) == ("old", "can't start new thread")
    for _ in range(2):
        await loaded.look()
    assert (loaded.current, loaded.problem) == ("new", None)


async def test_a_successor_that_only_openssl_can_read_does_not_stop_the_router(tls):
    new = issued(tls.authority)
    third, second = b"\xa0\x03\x02\x01\x02", b"\xa0\x03\x02\x01\x01"  # versions of X.509
    encoded = ssl.PEM_cert_to_DER_cert(new["tls_certificate"].read_text())
    new["tls_certificate"].write_text(ssl.DER_cert_to_PEM_cert(encoded.replace(third, second, 1)))
    tls.mounted.swap(**new)
    await until(lambda: any("version" in each for each in reasons(tls)))
    assert await tls.serves(tls.old)
