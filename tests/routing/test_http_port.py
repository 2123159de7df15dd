"""Which host names the HTTP port answers to, and what it notes of a wrong admin token."""

import asyncio
import json
import socket

import pytest

from router import settings
from router.client import YarnClient
from router.security import admin_token
from router.user_files import UserError
from tests.rig import fails_with
from tests.routing.test_metrics import scrape
from yarnproto import errors
from yarnproto.pb import admin_pb2


async def status_of(server, path, *headers, version="1.1"):
    reader, writer = await asyncio.open_connection(*server.http)
    try:
        writer.write("\r\n".join([f"GET {path} HTTP/{version}", *headers, "", ""]).encode())
        return int((await reader.readline()).split()[1])
    finally:
        writer.close()


async def test_simple_authentication_answers_only_to_addresses_and_its_own_names(empty_rig):
    server = await empty_rig.start_router(auth="simple")
    for path in ("/ws/v1/cluster/apps", "/console/api/status", "/console/", "/metrics"):
        for host in ("rebound.example:8089", "localhost.rebound.example", "127.0.0.1.rebound.example"):
            assert await status_of(server, path, f"Host: {host}") == 403
    for host in ("192.0.2.7:8089", "[2001:db8::7]:80", "LOCALHOST.", socket.gethostname(), socket.getfqdn()):
        assert await status_of(server, "/metrics", f"Host: {host}") == 200
    assert await status_of(server, "/metrics", version="1.0") == 200
    for path in ("/healthz", "/readyz"):
        assert await status_of(server, path, "Host: balancer.example") == 200
    assert 'yarn_router_refusals_total{kind="host",port="http"} 12.0' in await scrape(server.http)


@pytest.mark.parametrize(("auth", "by_address"), [("simple", 200), (None, 403)])
async def test_the_settings_name_more_hosts(empty_rig, monkeypatch, auth, by_address):
    monkeypatch.setenv("YARN_ROUTER_HOST_NAMES", "Yarn.Example other")
    server = await empty_rig.start_router(auth=auth)
    hosts = ("yarn.example:443", "other", "sub.yarn.example", "192.0.2.7")
    assert [await status_of(server, "/metrics", f"Host: {host}") for host in hosts] == [200, 200, 403, by_address]


@pytest.mark.parametrize("name", ["yarn.example:8089", "http://yarn.example", "*.example"])
def test_a_host_name_that_could_never_match_is_refused(name):
    with pytest.raises(UserError, match="is not a host name"):
        settings.load(host_names=[name])


async def test_a_wrong_admin_token_is_counted_and_not_audited_as_the_token(empty_rig):
    audit_file = empty_rig.directory / "audit"
    await empty_rig.add("only")
    server = await empty_rig.start_router(audit_log=str(audit_file))
    right = admin_token.read(empty_rig.directory / "admin-token")

    def apply_policy(token):
        with YarnClient(str(server.grpc), "olga", 0, token) as client:
            client.call("applyPolicy", admin_pb2.PolicyChange(text='[[rule]]\npolicy = "uniform"'), admin_pb2.Nothing)

    with fails_with(errors.ACCESS_CONTROL):
        await asyncio.to_thread(apply_policy, "w" * 43)
    await asyncio.to_thread(apply_policy, right)
    records = map(json.loads, audit_file.read_text().splitlines())
    assert [(each["admin_token"], each["result"]) for each in records] == [(False, "denied"), (True, "ok")]
    for token, status in (("w" * 43, 403), (right, 200)):
        headers = ("Host: localhost", f"Authorization: Bearer {token}")
        assert await status_of(server, "/console/api/getPolicy?user.name=olga", *headers) == status
    text = await scrape(server.http)
    assert all(f'refusals_total{{kind="admin_token",port="{port}"}} 1.0' in text for port in ("grpc", "http"))
