"""Which addresses the router believes, when the settings that it reads are odd or hostile."""

import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from localhadoop.network import AddressPool
from router.admin.doctor import Setup
from router.core.calls import NotSent, Unavailable
from router.core.members.member import Member
from router.membership import address_search
from router.membership.address_learning import AddressLearning
from router.runtime import wiring
from router.upstream.http_client import HttpClient, NoTls
from statestore.records import SubClusterInfo
from tests.rig import until

RM = "yarn.resourcemanager"
OTHER_MACHINE = "127.0.0.77"


@pytest.fixture
async def site(rig):
    """A member like east, whose daemons' settings the test writes. A relay takes only tokens, as a scheduler does."""
    east = rig.east
    member = Member(SubClusterInfo("east", (str(east.address),)), rig.federation.connect, lambda member: member.active)
    rig.callback(member.disconnect)
    # The simulated nodes have their RM's web address, so the RM's own is given another here.
    node_url, rm_url = f"http://{east.web_address}", f"http://{rig.west.web_address}"
    usual = {
        f"{RM}.address": east.address,
        f"{RM}.scheduler.address": rig.server.scheduler,
        f"{RM}.admin.address": east.admin_address,
        f"{RM}.webapp.address": rig.west.web_address,
    }
    settings, asked = {}, []

    async def read(url):
        asked.append(url)
        if url not in settings:
            raise NoTls(url) if url.startswith("https") else NotSent(f"{url} does not answer")
        return {name: str(value) for name, value in (usual | settings[url]).items()}

    async def learn(node=None, rm=None):
        settings.clear()
        settings.update({url: each for url, each in ((node_url, node), (rm_url, rm)) if each is not None})
        await AddressLearning(rig.federation, member, read).learn()
        return member.facts

    return SimpleNamespace(member=member, learn=learn, asked=asked, scheduler=(str(rig.server.scheduler),))


async def test_the_rms_own_settings_win_over_a_nodes(site):
    facts = await site.learn(node={f"{RM}.scheduler.address": "localhost:1"}, rm={"yarn.web-proxy.address": "proxy:2"})
    assert (facts.scheduler_addresses, facts.proxy_address) == (site.scheduler, "proxy:2")


async def test_the_rms_host_has_the_name_that_its_nodes_know(rig, site):
    facts = await site.learn(node={}, rm={f"{RM}.scheduler.address": f"0a1b2c:{rig.server.scheduler.port}"})
    assert facts.scheduler_addresses == site.scheduler


async def test_an_rm_that_is_named_as_the_web_proxy_does_not_stand_alone(rig, site):
    assert (await site.learn(node={}, rm={"yarn.web-proxy.address": rig.west.web_address})).proxy_address == ""


async def test_a_node_leads_to_no_other_machine(rig, site, tmp_path):
    ports = dict.fromkeys(("scheduler", "admin_rpc", "http"), f"{OTHER_MACHINE}:0")
    other = await rig.start_router(state_dir=tmp_path / "other", **ports)
    keys = (f"{RM}.scheduler.address", f"{RM}.admin.address", f"{RM}.webapp.address", "yarn.web-proxy.address")
    facts = await site.learn(
        node=dict(zip(keys, (other.scheduler, other.admin_rpc, other.http, other.http), strict=True))
    )
    assert not any([facts.scheduler_addresses, facts.admin_addresses, facts.web_addresses, facts.proxy_address])
    assert not any(OTHER_MACHINE in url for url in site.asked)
    assert f"{other.scheduler} is not on the machine of the RM" in facts.address_obstacles


async def test_a_nodes_amrm_proxy_is_not_taken_for_the_scheduler(rig, site):
    facts = await site.learn(node={"yarn.nodemanager.amrmproxy.address": f"0.0.0.0:{rig.server.scheduler.port}"})
    assert not facts.scheduler_addresses
    assert "is its AMRMProxy" in facts.address_obstacles


async def test_a_nodes_scheduler_address_is_kept_only_while_a_scheduler_answers_there(rig, site):
    assert not (await site.learn(node={f"{RM}.scheduler.address": rig.east.admin_address})).scheduler_addresses
    address = rig.enter_context(closing(AddressPool())).reserve()
    await rig.restart_router(scheduler=address)
    assert (await site.learn(node={f"{RM}.scheduler.address": address})).scheduler_addresses == (address,)
    assert (await site.learn()).scheduler_addresses == (address,)
    await rig.restart_router(admin_rpc=address)
    assert not (await site.learn()).scheduler_addresses


async def test_an_rm_that_is_slow_does_not_lose_its_scheduler_address(site, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(address_search, "_CHECK_SECONDS", 0.05)
        assert not (await site.learn(node={f"{RM}.scheduler.address": address})).scheduler_addresses
        site.member.note_facts(replace(site.member.facts, scheduler_addresses=(address,)))
        assert (await site.learn()).scheduler_addresses == (address,)


async def test_a_node_that_names_too_many_rms_has_none_of_them_looked_up(rig, site, monkeypatch):
    async def look_up(host, *_, **__):
        looked_up.append(host)
        return []

    looked_up, rm_ids = [], [f"rm{number}" for number in range(6)]
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    node = {f"{RM}.address.{each}": f"{each}.invalid:{rig.east.address.port}" for each in rm_ids}
    facts = await site.learn(node=node | {f"{RM}.ha.enabled": "true", f"{RM}.ha.rm-ids": ",".join(rm_ids)})
    assert not looked_up
    assert "names more than 5 RMs" in facts.address_obstacles


async def test_a_daemons_settings_have_a_bounded_size(rig):
    async def huge(_):
        return web.json_response({"properties": [{"key": "padding", "value": "x" * (9 << 20)}]})

    client = HttpClient("router")
    rig.push_async_callback(client.close)
    async with RawTestServer(huge) as server:
        with pytest.raises(Unavailable, match="more than 8 MiB"):
            await client.configuration(f"http://{server.host}:{server.port}")


async def test_another_daemon_on_the_rms_machine_does_not_speak_for_the_rm(rig, site):
    daemon = {f"{RM}.webapp.address": rig.server.http, f"{RM}.scheduler.address": "elsewhere:1"}
    assert (await site.learn(node={}, rm=daemon)).scheduler_addresses == site.scheduler


async def test_another_clusters_settings_are_not_believed(rig, site):
    others = {f"{RM}.address": rig.west.address}
    facts = await site.learn(node=others, rm=others)
    assert not facts.scheduler_addresses
    assert f"but the router dials {rig.east.address}" in facts.address_obstacles


async def test_addresses_follow_the_order_of_the_client_addresses(empty_rig):
    rig = empty_rig
    rms = [await rig.add("east"), await rig.add_standby("east")]
    await rig.start_router()
    member = rig.federation.by_id["east"]
    for order in (rms, rms[::-1]):
        await rig.command("subcluster", "update", "east", "--client", ",".join(str(rm.address) for rm in order))
        await until(lambda order=order: member.facts.addresses_for == tuple(str(rm.address) for rm in order))
        assert member.scheduler_addresses == tuple(str(rm.address) for rm in order)
        assert member.admin_addresses == tuple(str(rm.admin_address) for rm in order)
        assert member.web_addresses == tuple(f"http://{rm.web_address}" for rm in order)


async def test_addresses_are_learned_when_the_first_node_joins(empty_rig):
    east = await empty_rig.add("east", nodes=0)
    await empty_rig.start_router()
    assert "it has no running node" in await empty_rig.command("doctor", expect=1)
    east.cluster.nodes = 1
    await until(lambda: empty_rig.federation.by_id["east"].scheduler_addresses)


@pytest.mark.parametrize(
    ("open_ports", "is_warned"), [((), False), (("rpc",), True), (("rpc", "scheduler"), False), (("scheduler",), False)]
)
async def test_doctor_warns_of_a_relay_that_nodes_cannot_reach(empty_rig, monkeypatch, open_ports, is_warned):
    def as_if_open(*fields):
        setup = Setup(*fields)
        return setup._replace(**{name: getattr(setup, name)._replace(host="0.0.0.0") for name in open_ports})

    monkeypatch.setattr(wiring, "Setup", as_if_open)
    await empty_rig.add("east")
    await empty_rig.start_router()
    findings = (await empty_rig.admin("diagnose")).findings
    assert any("Tez's masters cannot reach it" in each.text for each in findings) == is_warned
