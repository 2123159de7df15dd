"""Sites that tell the router little, or turn its user down. Each test starts its own."""

import asyncio
import signal

import pytest

from localhadoop import Authority, Federation, Kdc, SubClusterSpec
from localrouter.child_process import RouterProcess
from router.upstream import http_client
from tests.commands import yarn_router
from tests.rig import until
from tests.secure.machines import learned, on_own_machines, real_addresses, use_default_ports

pytestmark = [pytest.mark.real, pytest.mark.full]

PATIENCE = 120
# The real one is a native program, which Maven does not have. The NodeManager and the RM carry its words.
EXECUTOR = """#!/bin/sh
case $1 in -*) exit 0;; esac
echo "Requested user $2 is banned"
exit 255
"""


async def test_an_ha_set_with_https_is_learned_in_the_routers_order_when_its_first_node_joins(empty_rig, tmp_path):
    authority = Authority(tmp_path / "ca")
    hadoop = on_own_machines(tmp_path / "hadoop", [SubClusterSpec("east", ha=True, https=authority)])
    east = empty_rig.enter_context(hadoop)["east"]
    east.node_manager.stop()
    (await asyncio.to_thread(east.active_rm)).stop()  # The next RM has never had a node.
    await asyncio.to_thread(east.active_rm)
    empty_rig.members["east"] = ",".join(reversed(east.client_addresses))
    await empty_rig.start_router(tls_trusted_ca=authority.certificate)
    member = empty_rig.federation.by_id["east"]
    await until(lambda: "no running node" in member.facts.address_obstacles, PATIENCE)
    east.node_manager.launch()
    await until(lambda: learned(member) == [each[::-1] for each in real_addresses(east)], PATIENCE)


async def test_an_ha_sets_default_ports_are_learned_without_a_sign_in(empty_rig, tmp_path, monkeypatch):
    kdc = empty_rig.enter_context(Kdc(tmp_path / "kdc"))
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.config_file))
    monkeypatch.setattr(http_client, "_is_private", lambda url: url.scheme == "https")
    hadoop = on_own_machines(tmp_path / "hadoop", [SubClusterSpec("east", ha=True)], kdc=kdc)
    use_default_ports(east := hadoop["east"])
    empty_rig.enter_context(hadoop)
    empty_rig.members["east"] = ",".join(east.client_addresses)
    names = {"principal": f"router/localhost@{kdc.realm}", "rm_principal": f"rm/localhost@{kdc.realm}"}
    await empty_rig.start_router(auth="kerberos", keytab=kdc.keytab("router/localhost", "HTTP/localhost"), **names)
    member, active = empty_rig.federation.by_id["east"], await asyncio.to_thread(east.active_rm)
    await until(lambda: learned(member) == real_addresses(east), PATIENCE)
    assert "plain_http_to_members is off" in await empty_rig.command("doctor", "--canary", "east")
    active.send_signal(signal.SIGKILL)
    await until(lambda: member.active.address != active.client_address, PATIENCE)
    await until(lambda: learned(member) == real_addresses(east), PATIENCE)
    assert f"{names['principal']} for HTTP/" not in kdc.log_file.read_text()


def test_doctor_names_the_cure_if_the_container_executor_bans_the_canarys_user(tmp_path):
    (executor := tmp_path / "container-executor").write_text(EXECUTOR)
    executor.chmod(0o755)
    yarn_site = {
        "yarn.nodemanager.container-executor.class": "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor",
        "yarn.nodemanager.linux-container-executor.path": str(executor),
        "yarn.nodemanager.linux-container-executor.nonsecure-mode.limit-users": False,
    }
    with (
        Federation(tmp_path / "hadoop", [SubClusterSpec("east", yarn_site=yarn_site)]) as hadoop,
        RouterProcess(tmp_path / "router", *hadoop.router_arguments, settings={"router_user": "yarn"}) as router,
    ):
        at = ("--router", router.grpc, "--token-file", router.directory / "admin-token")
        said = yarn_router("doctor", "--canary", "east", *at, expect=1).stdout
    assert "The node runs no container for yarn: Requested user yarn is banned" in said
    assert "--canary-user NAME" in said
