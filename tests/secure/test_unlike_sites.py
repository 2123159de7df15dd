"""One router in front of sub-clusters that are secured in different ways, in two realms."""

import asyncio
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import pytest
import xmltodict
from structlog.testing import capture_logs

from localhadoop import Authority, Kdc, SubClusterSpec
from localrouter.driver import Driver
from router.client import launch
from router.core.calls import Caller, NotSent
from router.security.kerberos import Kerberos
from router.upstream import http_client
from router.upstream.scheduler_probe import check_scheduler_port
from router.upstream.transports import connect
from tests.real.helpers import application_id_in, succeeded
from tests.rig import fails_with, until
from tests.secure.machines import learned, on_own_machines, real_addresses, use_default_ports
from yarnproto import errors, token_formats
from yarnproto.rpc.sasl import Protection, SaslError

pytestmark = pytest.mark.real

HOME, AWAY = "EXAMPLE.TEST", "WEST.TEST"
RM_PRINCIPALS = [f"rm/_HOST@{HOME}", f"rm/_HOST@{AWAY}", f"yarn/localhost@{HOME}"]
PATIENCE = 120


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """East has SPNEGO on plain HTTP and default ports. West has HTTPS and its own realm. Open wants no sign-in."""
    home = tmp_path_factory.mktemp("unlike")
    with ExitStack() as stack:
        kdc, far_kdc = (stack.enter_context(Kdc(home / realm, realm)) for realm in (HOME, AWAY))
        far_kdc.trust(kdc)
        authority = Authority(home / "ca")
        trusting = {"hadoop.security.auth_to_local": f"RULE:[2:$1@$0](router@{HOME})s/@.*// DEFAULT"}
        specs = [
            SubClusterSpec("east", core_site={"hadoop.proxyuser.hive.hosts": "*", "hadoop.proxyuser.hive.users": "*"}),
            SubClusterSpec("west", kdc=far_kdc, https=authority, core_site=trusting),
            SubClusterSpec("open", core_site={"hadoop.http.authentication.type": "simple"}),
        ]
        hadoop = on_own_machines(home / "hadoop", specs, kdc=kdc)
        use_default_ports(hadoop["east"])
        principals = (
            f"rm/{hadoop['east'].rms[0].host}@{HOME}",
            f"rm/{hadoop['west'].rms[0].host}@{AWAY}",
            f"yarn/localhost@{HOME}",
        )
        for spec, principal in zip(specs, principals, strict=True):
            spec.yarn_site["yarn.resourcemanager.principal"] = principal
        proxies = {name: f"{hadoop[name].node_manager.host}:9099" for name in ("east", "open")}  # Never dialled.
        for name, address in proxies.items():
            hadoop[name].spec.yarn_site["yarn.web-proxy.address"] = address
        stack.enter_context(hadoop)
        yield SimpleNamespace(kdc=kdc, far_kdc=far_kdc, authority=authority, hadoop=hadoop, proxies=proxies)


@pytest.fixture
async def rig(world, empty_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5_CONFIG", str(world.kdc.config_file))
    monkeypatch.setenv("KRB5RCACHEDIR", str(tmp_path))
    # Plain HTTP is judged as it is beyond loopback.
    monkeypatch.setattr(http_client, "_is_private", lambda url: url.scheme == "https")
    empty_rig.members = {each.name: each.client_addresses[0] for each in world.hadoop.sub_clusters}
    return empty_rig


async def start(rig, world, **settings):
    usual = {
        "auth": "kerberos",
        "keytab": world.kdc.keytab("router/localhost", "HTTP/localhost"),
        "principal": f"router/localhost@{HOME}",
        "rm_principal": RM_PRINCIPALS,
        "tls_trusted_ca": world.authority.certificate,
        "hold_seconds": 60,
    }
    await rig.start_router(**usual | settings)
    return rig.federation.by_id


def login(world, user):
    return Kerberos(f"{user}@{HOME}", world.kdc.keytab(user), f"*/*@{HOME}", list(Protection))


def signed_in(rig, world, user, acting_as=None):
    endpoint = connect(str(rig.server.rpc), kerberos=login(world, user))
    return rig.enter_context(Driver(endpoint, Caller(acting_as or user, is_router=not acting_as)))


async def send_jobs_to(rig, name):
    await rig.set_policy(f"[[rule]]\ntargets = '{name}'", rig.federation.policy.version + 1)


async def until_run(client, application_id):
    """It is no real master, so its RM calls it failed whatever its status."""

    async def ended():
        await asyncio.sleep(0.2)
        return (report := await client.report(application_id)).finishTime and report

    report = await until(ended, PATIENCE)
    assert "exitCode: 0" in report.diagnostics
    return report


def web_tickets(world):
    return world.kdc.log_file.read_text().count(f"router/localhost@{HOME} for HTTP/")


async def test_addresses_are_learned_without_a_sign_in_over_plain_http(rig, world):
    del rig.members["west"]
    before = web_tickets(world)
    members = await start(rig, world)
    for name in ("east", "open"):
        await until(lambda name=name: learned(members[name]) == real_addresses(world.hadoop[name]), PATIENCE)
    assert members["open"].facts.proxy_address == world.proxies["open"]
    # East shows its settings to nobody, but its tracking URLs name its proxy.
    await send_jobs_to(rig, "east")
    alice = signed_in(rig, world, "alice")
    running = await alice.submit(launch(["sleep", "600"], memory_mb=128))
    await until(lambda: members["east"].facts.proxy_address == world.proxies["east"], PATIENCE)
    await alice.kill(running)
    assert web_tickets(world) == before


async def test_addresses_are_learned_over_https_in_another_realm(rig, world):
    west = (await start(rig, world))["west"]
    await until(lambda: learned(west) == real_addresses(world.hadoop["west"]), PATIENCE)
    assert west.facts.proxy_address == ""


async def test_the_log_and_doctor_say_why_addresses_are_not_learned(rig, world):
    rig.members = {"west": rig.members["west"]}
    with capture_logs() as logged:
        west = (await start(rig, world, tls_trusted_ca=None))["west"]
        await until(lambda: "tls_trusted_ca" in west.facts.address_obstacles, PATIENCE)
    assert learned(west) == [[], [], []]
    warning = [each for each in logged if each["event"] == "cannot learn a sub-cluster's addresses"][-1]
    for said in (str(warning), await rig.command("doctor", expect=1)):
        assert "a certificate that tls_trusted_ca does not vouch for" in said
        assert "`subcluster update west --from-conf DIR`" in said


async def test_only_the_scheduler_port_passes_for_one(world):
    for sub_cluster in world.hadoop.sub_clusters:
        rm = sub_cluster.rms[0]
        await check_scheduler_port(rm.scheduler_address, PATIENCE)
        for other in (rm.client_address, rm.admin_address, rm.tracker_address, rm.web_address):
            with pytest.raises(NotSent):
                await check_scheduler_port(other, PATIENCE)


@pytest.mark.parametrize(("name", "form"), [("east", "json"), ("west", "xml")])
async def test_jobs_run_in_each_realm_and_one_sent_over_rest_keeps_its_token(rig, world, name, form):
    members = await start(rig, world, plain_http_to_members=True)
    await until(lambda: members[name].web_addresses, PATIENCE)
    await send_jobs_to(rig, name)
    alice = signed_in(rig, world, "alice")
    over_rpc, over_rest = await alice.submit(launch(["true"], memory_mb=128)), await alice.new_id()
    token = (await alice.call("getDelegationToken", renewer="router")).token
    spec = {
        # It succeeds only if the RM has read the token where the router did.
        "commands": {"command": f"grep -q {token.kind} $HADOOP_TOKEN_FILE_LOCATION"},
        "credentials": {"tokens": {"entry": [{"key": "router", "value": token_formats.to_text(token)}]}},
    }
    body = {"application-id": over_rest, "am-container-spec": spec, "max-app-attempts": 1}
    body["resource"] = {"memory": 128, "vCores": 1}
    sent = {"json": body} if form == "json" else {"data": xmltodict.unparse({"application-submission-context": body})}
    headers = {"Authorization": (await login(world, "alice").negotiate("localhost")).header}
    headers["Content-Type"] = f"application/{form}"
    async with aiohttp.request(
        "POST", f"http://{rig.server.http}/ws/v1/cluster/apps", headers=headers, **sent
    ) as reply:
        assert reply.status == 202, await reply.text()
    assert [each.key for each in await until(lambda: rig.store.read(["carried-tokens"]))] == [over_rest]
    for application_id in (over_rpc, over_rest):
        assert (await until_run(alice, application_id)).user == "alice"
        assert (await rig.store.get_home(application_id)).sub_cluster == name


@pytest.mark.full
async def test_a_stock_client_runs_a_job_in_the_other_realm(rig, world):
    await start(rig, world)
    await send_jobs_to(rig, "west")
    options = {"address": str(rig.server.rpc), "user": "alice"}
    done = await asyncio.to_thread(world.hadoop.yarn, "distributedshell", "-shell_command", "true", **options)
    assert (await rig.store.get_home(application_id_in(succeeded(done)))).sub_cluster == "west"


async def test_an_rm_with_a_principal_that_was_not_expected_is_refused(rig, world):
    members = await start(rig, world, rm_principal=f"rm/_HOST@{HOME}")
    await until(lambda: members["east"].active_nodes, PATIENCE)
    await until(lambda: "the RM is 'yarn/localhost', which the setting" in (members["open"].silence or ""), PATIENCE)
    await until(lambda: f"@{HOME} not found in Kerberos database" in (members["west"].silence or ""), PATIENCE)


async def test_a_kdc_that_hangs_holds_up_no_other_realm(rig, world, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.setblocking(False)
        config = world.kdc.config_file.read_text().replace(world.far_kdc.address, f"127.0.0.1:{mute.getsockname()[1]}")
        (tmp_path / "krb5.conf").write_text(config)
        monkeypatch.setenv("KRB5_CONFIG", str(tmp_path / "krb5.conf"))
        expected = [f"rm/far@{AWAY}", f"yarn/localhost@{HOME}"]
        router = Kerberos(f"router/localhost@{HOME}", world.kdc.keytab("router/localhost"), expected, list(Protection))
        far = asyncio.create_task(router.initiate("rm", "far", "far"))
        connection, _ = await asyncio.get_running_loop().sock_accept(mute)
        with connection:
            assert await router.initiate("yarn", "localhost", "localhost")
            assert not far.done()
    with pytest.raises(SaslError):
        await far


async def test_the_routers_rules_for_proxy_users_count_and_not_the_rms(rig, world):
    """East has rules for hive, and none for oozie."""
    await start(rig, world, proxy_users={"oozie": {"hosts": ["127.0.0.1"], "users": ["alice"]}})
    await send_jobs_to(rig, "east")
    oozie = signed_in(rig, world, "oozie", acting_as="alice")
    assert (await until_run(oozie, await oozie.submit(launch(["true"], memory_mb=128)))).user == "alice"
    with fails_with(errors.AUTHORIZATION, "proxy_users do not let hive"):
        await signed_in(rig, world, "hive", acting_as="alice").new_id()
