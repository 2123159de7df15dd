"""Hadoop's own clients, with Kerberos and tokens."""

import re
import time
from pathlib import Path

import pytest

from router.client import Tls, YarnClient
from tests.commands import yarn_router
from tests.real.helpers import application_id_in, succeeded, wait_for
from tests.secure.conftest import PRINCIPAL
from yarnproto import pb, token_formats

pytestmark = pytest.mark.real

LEVELS = [*(pytest.param(each, marks=pytest.mark.full) for each in ("authentication", "integrity")), "privacy"]
WORKFLOW = Path(__file__).parents[1] / "java/TokenWorkflow.java"


def certified(site, user, router=None):
    tls = Tls(site.authority.certificate, *site.authority.issue(user))
    return YarnClient((router or site.first).addresses["grpc_mutual"], tls=tls, patience_seconds=0)


def test_the_guide_leads_to_a_clean_diagnosis(site):
    assert all(line.startswith("ok") for line in site.diagnosis.splitlines()), site.diagnosis
    assert "The router may act for nobody" in site.diagnosis
    assert "proxy_users lets oozie act for others" in site.diagnosis
    with certified(site, "admin") as client:
        assert [each.user for each in client.applications() if each.applicationType == "CANARY"] == ["alice"]


@pytest.mark.parametrize("level", LEVELS)
def test_submit_poll_and_kill(site, level):
    with site.new_router(level, protection=level) as router:
        options = {"yarn_site": site.yarn_site.replace(site.first.rpc, router.rpc), "user": "alice"}
        options["core_site"] = {"hadoop.rpc.protection": level}
        # The master reads its node's settings, which name the RM's own principal.
        finished = application_id_in(
            succeeded(site.hadoop.yarn("distributedshell", "-shell_command", "true", **options))
        )
        with certified(site, "alice", router) as client:
            running = client.submit(pb.ApplicationSubmissionContextProto(unmanaged_am=True, am_container_spec={}))
        succeeded(site.hadoop.yarn("application", "-kill", running, **options))
    direct = site.hadoop["east"].client_addresses[0]
    listed = succeeded(
        site.hadoop.yarn("application", "-list", "-appStates", "ALL", address=direct, user="admin")
    ).stdout
    assert re.search(rf"{finished}.*\balice\b.*SUCCEEDED", listed)
    assert re.search(rf"{running}.*\balice\b.*KILLED", listed)


@pytest.mark.parametrize("level", LEVELS)
def test_a_token_holds_on_another_router_and_in_a_launcher_until_it_is_cancelled(site, level):
    arguments = (site.first.rpc, site.second.rpc, *([str(WORKFLOW)] if level == "privacy" else []))
    options = {"yarn_site": site.yarn_site, "user": "alice", "core_site": {"hadoop.rpc.protection": level}}
    said = succeeded(site.hadoop.java_command(WORKFLOW, *arguments, **options).run()).stdout
    assert "used alice\nrenewed true\n" in said
    assert said.endswith("after cancel InvalidToken\n")
    text = re.search(r"token (\S+)", said)[1]
    assert token_formats.to_text(token_formats.from_text(text)) == text
    if level == "privacy":
        assert "exitCode: 0" in said
        with certified(site, "admin") as client:
            assert [each.user for each in client.applications() if each.name == "child"] == ["alice"]


def test_a_long_list_passes_sealed_in_both_directions(site):
    name = "n" * 600_000
    context = pb.ApplicationSubmissionContextProto(application_name=name, unmanaged_am=True, am_container_spec={})
    with certified(site, "alice") as client:
        job = client.submit(context)
        options = {"yarn_site": site.yarn_site, "user": "alice", "core_site": {"hadoop.rpc.protection": "privacy"}}
        listed = succeeded(site.hadoop.yarn("application", "-list", "-appStates", "ALL", **options)).stdout
        client.kill(job)
    assert f"{job}\t{name}\t" in listed


def test_an_administrator_needs_no_token(site):
    options = {
        "properties": {"yarn.resourcemanager.principal": PRINCIPAL},
        "address": site.first.addresses["admin_rpc"],
    }
    succeeded(site.hadoop.yarn("rmadmin", "-refreshQueues", user="admin", **options))


def test_the_router_gets_new_tickets_by_itself(site):
    keytab = site.kdc.keytab("router/localhost", max_life_seconds=4)
    with site.new_router("brief", keytab=keytab, principal="router/localhost@EXAMPLE.TEST") as router:
        logins = site.kdc.log_file.read_text().count("router/localhost@EXAMPLE.TEST for krbtgt")
        time.sleep(5)
        with certified(site, "newcomer", router) as client:
            assert client.call(
                "getQueueUserAcls", pb.GetQueueUserAclsInfoRequestProto(), pb.GetQueueUserAclsInfoResponseProto
            )
        assert site.kdc.log_file.read_text().count("router/localhost@EXAMPLE.TEST for krbtgt") > logins


@pytest.mark.parametrize(
    ("mistake", "finding"),
    [
        ({"rm_principal": "other/_HOST@EXAMPLE.TEST"}, "the RM is 'rm/localhost', which the setting rm_principal"),
        ({"principal": "stranger/localhost@EXAMPLE.TEST"}, "Set hadoop.proxyuser.stranger.hosts"),
        ({"principal": "void/localhost@EXAMPLE.TEST"}, "The router cannot log in"),
    ],
)
def test_doctor_names_the_mistake(site, mistake, finding):
    keytab = site.kdc.keytab(PRINCIPAL, "stranger/localhost", "void/localhost")
    site.kdc.administer("cpw", "-randkey", "void/localhost")
    with site.new_router("mistaken", keytab=keytab, **mistake) as router:
        at = (
            "--router",
            router.grpc,
            "--ca",
            site.authority.certificate,
            "--token-file",
            site.first.directory / "admin-token",
        )
        wait_for(lambda: finding in yarn_router("doctor", *at, expect=1).stdout, 10)


def test_a_keytab_without_the_principal_is_named_at_start(site):
    with pytest.raises(RuntimeError, match=r"cannot serve absent/localhost@EXAMPLE.TEST .*klist -k"):
        site.new_router("absent", principal="absent/localhost@EXAMPLE.TEST").start()
