"""Spark through the router, on a site with Kerberos, HTTPS and a Kerberized HDFS."""

import json
import re
import time

import pytest

from localhadoop import Authority, Federation, Kdc, SubClusterSpec
from localhadoop.kerberos import jvm_flags
from localhadoop.secure_probe import curl
from localrouter.child_process import RouterProcess
from tests.real.helpers import succeeded, wait_for
from tests.real.site import PATIENCE, client_conf, held, spark_on_site

pytestmark = [pytest.mark.real, pytest.mark.full]

PRINCIPAL = f"gateway/localhost@{Kdc.realm}"
# Spark names the router's principal as the renewer, so that must have the RMs' short name, as docs/kerberos.md says.
AUTH_TO_LOCAL = "RULE:[2:$1](gateway)s/.*/rm/ DEFAULT"
TOKEN_SECONDS = 60
SITE_FILES = {
    "core-site": {
        "hadoop.security.auth_to_local": AUTH_TO_LOCAL,
        "hadoop.proxyuser.rm.hosts": "127.0.0.1",
        "hadoop.proxyuser.rm.users": "*",
    },
    "hdfs-site": {"dfs.namenode.delegation.token.renew-interval": TOKEN_SECONDS * 1000},
}
# It starts its work only when the gate is gone.
LATE_UPPER_CASE = """
import os, sys, time
from pyspark import SparkContext

with SparkContext(appName="upper-case") as spark:
    open(sys.argv[1], "w").close()
    while os.path.exists(sys.argv[1]):
        time.sleep(0.1)
    spark.textFile("input", 1).map(str.upper).saveAsTextFile("output")
"""


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def hadoop(kdc, authority, tmp_path_factory):
    sub_clusters = [SubClusterSpec("east", https=authority)]
    with Federation(tmp_path_factory.mktemp("hadoop"), sub_clusters, kdc=kdc, site=True, site_files=SITE_FILES) as site:
        yield site


@pytest.fixture(scope="module")
def router(kdc, authority, hadoop, tmp_path_factory):
    directory = tmp_path_factory.mktemp("router")
    certificate, key = authority.issue("localhost")
    settings = {
        "auth": "kerberos",
        "keytab": kdc.keytab(PRINCIPAL, "HTTP/localhost"),
        "principal": PRINCIPAL,
        "rm_principal": f"rm/_HOST@{kdc.realm}",
        "auth_to_local": AUTH_TO_LOCAL,
        "tls_certificate": certificate,
        "tls_key": key,
        "tls_trusted_ca": authority.certificate,
    }
    prefix = ["env", f"KRB5_CONFIG={kdc.config_file}", f"KRB5RCACHEDIR={directory}"]
    with RouterProcess(directory, *hadoop.router_arguments, settings=settings, command_prefix=prefix) as router:
        yield router


def test_spark_uses_hdfs_with_a_token_that_its_rm_has_renewed(kdc, authority, hadoop, router, tmp_path):
    own_conf = hadoop.write_client_conf(tmp_path / "own", "east")
    conf = client_conf(
        own_conf, tmp_path / "conf", *router.client_config_arguments, "--principal", PRINCIPAL, "--https"
    )
    hadoop.hdfs.write("/user/alice/input", "to be or not to be", user="alice")
    (tmp_path / "job.py").write_text(LATE_UPPER_CASE)
    environment = spark_on_site(tmp_path, conf, {"spark.ui.enabled": "true", "spark.ui.port": 0}) | kdc.login("alice")
    environment["SPARK_SUBMIT_OPTS"] += f" {' '.join(jvm_flags(kdc))}"
    del environment["HADOOP_USER_NAME"]
    (rm,), gate = hadoop["east"].rms, tmp_path / "gate"

    # In cluster mode the ticket stays with the client, and the job has only its token.
    argv = ["spark-submit", "--master=yarn", "--deploy-mode=cluster", "--verbose", tmp_path / "job.py", gate]
    with held(argv, environment, gate) as application_id:
        for proxy in (router.addresses["http"], rm.web_address):
            code, body = curl(proxy, f"/proxy/{application_id}/api/v1/applications", kdc.login("alice"), authority)
            assert code == 200, body
            assert [each["id"] for each in json.loads(body)] == [application_id]
        pattern = rf"Renewed delegation-token= \[Kind: HDFS_DELEGATION_TOKEN.*;exp=(\d+); apps=\[{application_id}\]"
        first_expiry = int(re.search(pattern, rm.log_file.read_text())[1]) / 1000
        wait_for(lambda: time.time() > first_expiry, PATIENCE)
        wait_for(lambda: len(re.findall(pattern, rm.log_file.read_text())) > 1, PATIENCE)

    assert hadoop.hdfs.read("/user/alice/output/part-00000", user="alice") == "TO BE OR NOT TO BE\n"
    audit = hadoop.hdfs.name_node.log_file.read_text()
    assert re.search(rf"allowed=true\tugi=rm/{rm.host}@.*\tip=/{rm.host}\tcmd=renewDelegationToken", audit)
    assert re.search(r"ugi=alice.* \(auth:TOKEN\).*\tcmd=open\tsrc=/user/alice/input", audit)
    status = succeeded(hadoop.yarn("application", "-status", application_id, conf_dir=conf, user="alice")).stdout
    assert "Final-State : SUCCEEDED" in status
