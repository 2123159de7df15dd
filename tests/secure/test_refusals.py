"""Each port and kind of call, with no, wrong, expired and another user's credentials."""

import asyncio
import json
import signal
import sqlite3
import ssl
import time
from contextlib import closing, suppress

import aiohttp
import pytest

from localhadoop import Authority
from router.client import RouterUnreachable, Tls, YarnClient, launch
from router.core.calls import Caller, Unavailable
from router.core.members.endpoints import ask_once
from router.security.kerberos import Kerberos
from router.upstream.transports import connect
from tests.rig import until
from tests.secure.conftest import PRINCIPAL
from tests.secure.test_jobs import certified
from yarnproto import ids, pb, token_formats
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2, rm_admin_pb2
from yarnproto.rpc.framing import ADMIN_PROTOCOL, CLIENT_PROTOCOL
from yarnproto.rpc.sasl import Protection

pytestmark = pytest.mark.real


def login(site, user):
    return Kerberos(f"{user}@EXAMPLE.TEST", site.kdc.keytab(user), "*/*@EXAMPLE.TEST", list(Protection))


@pytest.fixture(scope="module")
def world(site):
    """Alice's job, and everybody's tokens."""

    def token_of(user):
        with certified(site, user) as client:
            request = pb.GetDelegationTokenRequestProto(renewer=user)
            return client.call("getDelegationToken", request, pb.GetDelegationTokenResponseProto).token

    tokens = {
        name: token_of(name if name in ("bob", "admin") else "alice")
        for name in ("alice", "bob", "admin", "wrong", "expired")
    }
    tokens["wrong"].password = b"x" * 20
    number = pb.YARNDelegationTokenIdentifierProto.FromString(tokens["expired"].identifier).sequenceNumber
    with closing(sqlite3.connect(site.home / "state.db", isolation_level=None)) as store:
        where = "WHERE kind = 'token' AND name = ?"
        ((body,),) = store.execute(f"SELECT body FROM yarn_router_documents {where}", [str(number)])
        expired = json.dumps(json.loads(body) | {"expires_ms": 1}).encode()
        store.execute(f"UPDATE yarn_router_documents SET body = ? {where}", [expired, str(number)])
    with certified(site, "alice") as client:
        job = client.submit(launch(["sleep", "3600"], name="of alice"))
        yield {"job": job, "tokens": {name: token_formats.to_text(each) for name, each in tokens.items()}}
        assert not client.report(job).finishTime
        client.kill(job)


def requests_for(world):
    """Each kind of call. Only the last two are open to a user who is not alice."""
    job = ids.parse_application(world["job"])
    return {
        "forceKillApplication": pb.KillApplicationRequestProto(application_id=job),
        "getApplicationAttempts": pb.GetApplicationAttemptsRequestProto(application_id=job),
        "submitApplication": pb.SubmitApplicationRequestProto(application_submission_context={"application_id": job}),
        "cancelDelegationToken": pb.CancelDelegationTokenRequestProto(
            token=token_formats.from_text(world["tokens"]["alice"])
        ),
        "getHome": admin_pb2.HomeQuery(id=world["job"]),
        "getPolicy": admin_pb2.PolicyQuery(),
        "getNewApplication": pb.GetNewApplicationRequestProto(),
        "getClusterMetrics": pb.GetClusterMetricsRequestProto(),
    }


OPEN_TO_ANY_USER = {"getNewApplication", "getClusterMetrics"}


@pytest.mark.parametrize(
    ("user", "acting_as", "allowed"),
    [
        (None, "alice", set()),
        ("bob", None, OPEN_TO_ANY_USER),
        ("bob", "alice", set()),
        ("oozie", "admin", set()),
        ("dr.who", None, set()),
    ],
)
async def test_both_rpc_ports(site, world, user, acting_as, allowed):
    kerberos, caller = user and login(site, user), Caller(acting_as or user, is_router=not acting_as)
    calls = {name: each for name, each in requests_for(world).items() if each.DESCRIPTOR.file.package != "yarnrouter"}
    calls["getFederationSubClusters"] = rm_admin_pb2.GetSubClustersRequestProto()
    done = set()
    for name, request in calls.items():
        port, protocol = ("admin_rpc", ADMIN_PROTOCOL) if "Federation" in name else ("rpc", CLIENT_PROTOCOL)
        try:
            await ask_once(
                connect(site.first.addresses[port], protocol, kerberos), name, caller, request.SerializeToString(), 20
            )
            done.add(name)
        except HadoopError as error:
            assert not error.is_try_later
    assert done == allowed


async def test_rpc_with_a_proxy_rule_and_with_a_ticket_for_a_key_that_the_router_lacks(site, world):
    request = requests_for(world)["getApplicationAttempts"].SerializeToString()
    oozie = login(site, "oozie")
    assert await ask_once(
        connect(site.first.rpc, kerberos=oozie), "getApplicationAttempts", Caller("alice"), request, 20
    )
    keytab = site.kdc.keytab("stale/localhost")
    with site.new_router("stale", keytab=keytab, principal="stale/localhost@EXAMPLE.TEST") as router:
        site.kdc.administer("cpw", "-randkey", "stale/localhost")
        with pytest.raises(Unavailable, match="SaslException: Kerberos"):
            await ask_once(connect(router.rpc, kerberos=oozie), "getNewApplication", Caller("alice"), b"", 20)


@pytest.mark.parametrize(
    ("proof", "name", "acting_as", "allowed"),
    [
        (None, None, "alice", set()),
        ("admin token", "w" * 43, "admin", set()),
        ("token", "wrong", None, set()),
        ("token", "expired", None, set()),
        ("token", "bob", None, OPEN_TO_ANY_USER),
        ("token", "bob", "alice", set()),
        ("token", "admin", None, None),
        ("certificate", "bob", None, OPEN_TO_ANY_USER),
        ("certificate", "bob", "alice", set()),
        ("expired certificate", "alice", None, set()),
        ("foreign certificate", "alice", None, set()),
        ("no certificate", "alice", "alice", set()),
    ],
)
def test_both_grpc_ports(site, world, proof, name, acting_as, allowed):
    files, port, options = (), "grpc_mutual" if "certificate" in (proof or "") else "grpc", {}
    if port == "grpc_mutual" and proof != "no certificate":
        authority = Authority(site.home / "foreign") if "foreign" in proof else site.authority
        files = authority.issue(name, expired="expired" in proof)
    elif port == "grpc" and proof:
        options = {"delegation_token": world["tokens"][name]} if proof == "token" else {"admin_token": name}
    calls, done = requests_for(world), set()
    if allowed is None:  # An administrator's token is not proof enough to administer, or to get more tokens.
        calls, allowed = (
            {"getPolicy": calls["getPolicy"], "getDelegationToken": pb.GetDelegationTokenRequestProto(renewer="x")},
            set(),
        )
    with YarnClient(
        site.first.addresses[port], acting_as, 0, tls=Tls(site.authority.certificate, *files), **options
    ) as client:
        for method, request in calls.items():
            try:
                client.call(method, request, admin_pb2.Nothing)
                done.add(method)
            except (HadoopError, RouterUnreachable) as error:
                assert "Try again" not in str(error)
    assert done == allowed


@pytest.fixture
async def http(site):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=site.authority.certificate))
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:

        async def request(name, router=site.first, user=None, headers=(), **options):
            verb, path = name.split()
            headers = {"Accept": "application/json", **dict(headers)}
            if user:
                headers["Authorization"] = (await login(site, user).negotiate("localhost")).header
            url = f"https://{router.addresses['http']}{path.replace('/ws', '/ws/v1/cluster')}"
            async with session.request(verb, url, headers=headers, **options) as response:
                await response.read()
                return response

        yield request


async def test_the_http_port(site, world, http):
    job, tokens = world["job"], world["tokens"]
    calls = {
        f"PUT /ws/apps/{job}/state": {"state": "KILLED"},
        "POST /console/api/setIntent": {"id": "east", "intent": "cordoned", "force": True},
        "GET /console/api/getPolicy": None,
        "GET /ws/metrics": None,
    }
    cookie = (await http("GET /ws/info", user="bob")).cookies["hadoop.auth"].value
    reads_only = [403, 403, 403, 200]
    for options, wanted in [
        ({"params": {"user.name": "alice"}}, [401] * 4),
        ({"headers": {"Authorization": "Negotiate AAAA"}}, [401] * 4),
        ({"headers": {"Authorization": f"Bearer {'w' * 43}"}}, [401] * 4),
        ({"headers": {"Cookie": f'hadoop.auth="{cookie.replace("bob", "alice")}"'}}, [401] * 4),
        ({"headers": {"Cookie": 'hadoop.auth="u=alice"'}}, [401] * 4),
        *(
            ({"headers": {"X-Hadoop-Delegation-Token": each}}, [401] * 4)
            for each in (tokens["wrong"], tokens["expired"], "?")
        ),
        ({"user": "bob", "params": {"doAs": "alice"}}, [403] * 4),
        ({"user": "bob", "params": {"user.name": "alice"}}, reads_only),
        ({"headers": {"Cookie": f'hadoop.auth="{cookie}"'}, "router": site.second}, reads_only),
        ({"headers": {"X-Hadoop-Delegation-Token": tokens["bob"]}}, reads_only),
    ]:
        assert [(await http(name, json=body, **options)).status for name, body in calls.items()] == wanted, options
    assert (
        await http("GET /ws/userinfo", user="bob", params={"doA\N{LATIN SMALL LETTER LONG S}": "alice"})
    ).status == 400
    smuggled = await http("GET /ws/userinfo", user="bob", params={"x": "y;doAs=alice&doAs=alice"})
    assert (await smuggled.json())["requestedUser"] == "bob"
    assert (await http("GET /console/api/getPolicy", user="admin")).status == 200
    assert (await (await http("GET /ws/userinfo", user="oozie", params={"doAs": "alice"})).json())[
        "requestedUser"
    ] == "alice"

    token = (await (await http("POST /ws/delegation-token", user="bob", json={"renewer": "bob"})).json())["token"]
    shown = {"user": "bob", "router": site.second, "headers": {"Hadoop-YARN-RM-Delegation-Token": token}}
    assert (await (await http("POST /ws/delegation-token/expiration", **shown)).json())[
        "expiration-time"
    ] > time.time() * 1000
    assert (await http("DELETE /ws/delegation-token", **shown)).status == 200
    assert (await http("GET /ws/info", headers={"X-Hadoop-Delegation-Token": token})).status == 401


@pytest.mark.parametrize("judge", ["the RM", "the router"])
async def test_a_renewer_is_the_user_that_auth_to_local_gives(site, judge):
    address = site.first.rpc if judge == "the router" else site.hadoop["east"].client_addresses[0]

    async def answer(user, method, request):
        endpoint = connect(address, kerberos=login(site, user))
        with suppress(HadoopError):
            return await ask_once(endpoint, method, Caller(user, is_router=True), request.SerializeToString(), 20)

    async def token_for(renewer):
        issued = await answer("alice", "getDelegationToken", pb.GetDelegationTokenRequestProto(renewer=renewer))
        return issued and pb.GetDelegationTokenResponseProto.FromString(issued).token

    assert await token_for("bob@OTHER.REALM") is None
    request = pb.RenewDelegationTokenRequestProto(token=await token_for(PRINCIPAL))
    for method in ("renewDelegationToken", "cancelDelegationToken"):  # Their requests are alike.
        assert await answer("gateway", method, request) is None
        assert await answer("gateway/localhost", method, request) is not None


async def test_a_stranger_sees_no_more_than_from_the_rm(site, world, http):
    job, rm = world["job"], site.hadoop["east"].rms[0]
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(job)).SerializeToString()

    async def report(address, user):
        kerberos = login(site, user)
        answer = await ask_once(
            connect(address, kerberos=kerberos), "getApplicationReport", Caller(user, is_router=True), request, 20
        )
        return pb.GetApplicationReportResponseProto.FromString(answer).application_report

    async def sees_it(user):
        pages = [await http(name, user=user) for name in ("GET /ws/apps", "GET /console/api/applications")]
        with certified(site, user) as client:
            listed = await asyncio.to_thread(client.applications)
        return [*[job in await page.text() for page in pages], any(each.name == "of alice" for each in listed)]

    assert (await report(site.first.rpc, "alice")).app_resource_Usage.num_used_containers >= 0  # which fills the caches
    through, direct = await report(site.first.rpc, "bob"), await report(rm.client_address, "bob")
    assert (through, direct.app_resource_Usage.num_used_containers) == (direct, -1)
    rm.send_signal(signal.SIGSTOP)
    try:

        async def is_silent():
            return 'healthy{sub_cluster="east"} 0' in await (await http("GET /metrics")).text()

        await until(is_silent)
        assert [await sees_it(user) for user in ("bob", "alice", "admin")] == [[False] * 3, [True] * 3, [True] * 3]
    finally:
        rm.send_signal(signal.SIGCONT)
