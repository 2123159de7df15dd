"""/proxy to real Spark masters, on a site whose hosts differ, so that their web filters tell the hosts apart."""

import json
import re
import shlex
import signal
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from localhadoop import Authority, Federation, Kdc, SubClusterSpec
from localhadoop.kerberos import jvm_flags
from localhadoop.secure_probe import curl
from localrouter.child_process import RouterProcess
from tests.commands import yarn_router
from tests.real.helpers import wait_for
from tests.real.site import held, spark_on_site
from tests.released.files import client_file

pytestmark = pytest.mark.real

HISTORY = "history.invalid:18080"
BROWSER = {"Upgrade-Insecure-Requests": "1"}
WAITING_JOB = """
import os, sys, time
from pyspark import SparkContext

with SparkContext(appName="waiting"):
    open(sys.argv[1], "w").close()
    while os.path.exists(sys.argv[1]):
        time.sleep(0.1)
"""


@pytest.fixture(scope="class")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop"), [SubClusterSpec("east", ha=True)], site=True) as federation:
        yield federation


@pytest.fixture(scope="class")
def router(hadoop, tmp_path_factory):
    with RouterProcess(tmp_path_factory.mktemp("router"), *hadoop.router_arguments) as process:
        yield process


def printed_file(router, *options):
    return yarn_router("client-config", *router.client_config_arguments, *options).stdout


def spark_master(hadoop, directory, yarn_site, mode):
    """Alice's, with no executor. Spark's own ACL lets her and carol see its pages. The context gives its id."""
    conf = hadoop.write_client_conf(directory / "conf", "east")
    (conf / "yarn-site.xml").write_text(yarn_site)
    (directory / "job.py").write_text(WAITING_JOB)
    defaults = {
        "spark.ui.enabled": "true",
        "spark.ui.port": 0,
        # A driver on the client fails if it starts its pages just as its master sets their filter.
        "spark.yarn.report.interval": "7s" if mode == "client" else "1s",
        "spark.acls.enable": "true",
        "spark.ui.view.acls": "alice,carol",
        "spark.yarn.historyServer.address": HISTORY,
        "spark.yarn.scheduler.heartbeat.interval-ms": 500,
        "spark.dynamicAllocation.enabled": "true",
        "spark.executor.instances": 0,
        "spark.hadoop.fs.defaultFS": "file:///",  # So it needs no HDFS token.
        "spark.yarn.stagingDir": directory.as_uri(),
    }
    environment = spark_on_site(directory, conf, defaults)
    if hadoop.kdc:
        environment |= hadoop.kdc.login("alice")
        environment["SPARK_SUBMIT_OPTS"] += f" {shlex.join(jvm_flags(hadoop.kdc))}"
        del environment["HADOOP_USER_NAME"]
    gate = directory / "gate"
    return held(
        ["spark-submit", "--master=yarn", f"--deploy-mode={mode}", directory / "job.py", gate], environment, gate
    )


def get(url, headers=None):
    """Follows no redirect."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=120)
    try:
        connection.request("GET", url.partition(parts.netloc)[2], headers=headers or {})
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, text=reply.read().decode())
    finally:
        connection.close()


def assert_api_answers(base, application_id):
    def listed(query):
        reply = get(f"{base}/proxy/{application_id}/api/v1/applications?{query}")
        return [each["id"] for each in json.loads(reply.text)] if reply.status == 200 else (reply.status, reply.text)

    # Spark has its API, and a driver its filter, a moment after the job has started.
    wait_for(lambda: listed("user.name=bob")[:1] == (403,))
    assert listed("status=running&user.name=carol") == [application_id]
    assert listed("status=completed&user.name=carol") == []


def bases(hadoop, router):
    return f"http://{router.addresses['http']}", f"http://{hadoop['east'].active_rm().web_address}"


def fetches_by_rms(hadoop, application_id):
    logs = "".join(rm.log_file.read_text() for rm in hadoop["east"].rms)
    return len(re.findall(f"is accessing unchecked .* of {application_id}", logs))


class TestWithoutKerberos:
    def test_from_start_to_history(self, hadoop, router, tmp_path):
        own, rm = bases(hadoop, router)
        with spark_master(hadoop, tmp_path, printed_file(router), "cluster") as application_id:
            assert_api_answers(own, application_id)
            page = get(f"{own}/proxy/{application_id}?user.name=alice")
            assert (page.status, page.headers["Content-Security-Policy"]) == (200, "sandbox")
            assert f"/proxy/{application_id}/static/" in page.text
            assert fetches_by_rms(hadoop, application_id) == 0
            path = f"/proxy/{application_id}/jobs/?user.name=alice"
            assert get(own + path, BROWSER).headers["Location"] == rm + path
            assert "Spark Jobs" in get(rm + path, BROWSER).text
            assert fetches_by_rms(hadoop, application_id) > 0
        path = f"/proxy/{application_id}/jobs/?a=1"
        location = get(own + path).headers["Location"]
        assert (
            location == get(rm + path).headers["Location"] == f"http://{HISTORY}/history/{application_id}/1/jobs/?a=1"
        )

    @pytest.mark.full
    @pytest.mark.parametrize(
        ("file", "mode", "through_rm"),
        [("default", "client", True), ("plain", "cluster", False), ("0.1.0", "cluster", True)],
    )
    def test_each_client_file_also_after_a_failover(self, hadoop, router, tmp_path, file, mode, through_rm):
        yarn_site = client_file(router) if file == "0.1.0" else printed_file(router, *["--plain"] * (file == "plain"))
        with spark_master(hadoop, tmp_path, yarn_site, mode) as application_id:
            own, rm = bases(hadoop, router)
            assert_api_answers(own, application_id)
            assert (fetches_by_rms(hadoop, application_id) > 0) == through_rm
            assert_api_answers(rm, application_id)  # The RM's own tracking URL works too.
            page = get(f"{own}/proxy/{application_id}/jobs/?user.name=alice", BROWSER)
            assert page.status == (302 if through_rm else 200)
            hadoop["east"].active_rm().send_signal(signal.SIGKILL)
            try:
                wait_for(lambda: get(f"{own}/proxy/{application_id}/jobs/?user.name=alice").status != 503, 120)
                assert_api_answers(own, application_id)
                assert bases(hadoop, router)[1] != rm
            finally:
                hadoop["east"].start()

    @pytest.mark.full
    def test_a_driver_on_no_node_that_admits_only_routers_is_out_of_reach(self, hadoop, router, tmp_path):
        with spark_master(hadoop, tmp_path, printed_file(router, "--plain"), "client") as application_id:
            url = f"{bases(hadoop, router)[0]}/proxy/{application_id}/jobs/?user.name=alice"
            wait_for(lambda: get(url).status != 200)  # The driver gets its filter from its master.
            before, reply = fetches_by_rms(hadoop, application_id), get(url)
            assert (reply.status, "turns the web proxy of east away" in reply.text) == (502, True)
            assert fetches_by_rms(hadoop, application_id) == before + 1


@pytest.mark.full
class TestWithKerberosAndHttps:
    @pytest.fixture(scope="class")
    @classmethod
    def hadoop(cls, tmp_path_factory):
        home = tmp_path_factory.mktemp("secure")
        spec = SubClusterSpec("east", https=Authority(home / "ca"))
        with Kdc(home / "kdc") as kdc, Federation(home / "hadoop", [spec], kdc=kdc, site=True) as federation:
            yield federation

    @pytest.fixture(scope="class")
    @classmethod
    def router(cls, hadoop, tmp_path_factory):
        kdc, authority = hadoop.kdc, hadoop["east"].spec.https
        certificate, key = authority.issue("localhost")
        settings = {
            "auth": "kerberos",
            "keytab": kdc.keytab("router/localhost", "HTTP/localhost"),
            "principal": f"router/localhost@{kdc.realm}",
            "rm_principal": f"rm/*@{kdc.realm}",
            "tls_certificate": certificate,
            "tls_key": key,
            "tls_trusted_ca": authority.certificate,
        }
        directory = tmp_path_factory.mktemp("router")
        prefix = ["env", f"KRB5_CONFIG={kdc.config_file}", f"KRB5RCACHEDIR={directory}"]
        with RouterProcess(directory, *hadoop.router_arguments, settings=settings, command_prefix=prefix) as process:
            yield process

    @pytest.mark.parametrize("mode", ["cluster", "client"])
    def test_both_ways_are_taken_as_the_caller(self, hadoop, router, tmp_path, mode):
        def ask(user, query):
            login = hadoop.kdc.login(user) if user else {}
            path = f"/proxy/{application_id}/api/v1/applications?{query}"
            status, reply = curl(router.addresses["http"], path, login, hadoop["east"].spec.https, "--include")
            assert b"u=router" not in reply  # That would be the router's own session at the RM.
            return status, application_id.encode() in reply

        yarn_site = printed_file(router, "--https", "--principal", f"router/localhost@{hadoop.kdc.realm}")
        with spark_master(hadoop, tmp_path, yarn_site, mode) as application_id:
            wait_for(lambda: ask("alice", "status=running") == (200, True))
            assert ask("carol", "status=running") == (200, True)  # An RM would first warn her of alice's page.
            assert ask("carol", "status=completed") == (200, False)
            assert (fetches_by_rms(hadoop, application_id) > 0) == (mode == "client")
            assert [ask(user, "")[0] for user in ("bob", None)] == [403, 401]
            # The RM lets its administrator see every application, but Spark does not know that user.
            wait_for(lambda: ask("admin", "")[0] == 403)
            for query in ("x=1;doAs=alice", "user.name=alice", "doA%C5%BF=alice"):
                assert ask("admin", query)[0] == 403
