"""`client-config --from-conf` and `doctor --client-conf`, for a router with Kerberos and TLS."""

import pytest

from tests.commands import yarn_router
from tests.conf_files import RM, conf, prop, write_files
from tests.secure.conftest import PRINCIPAL

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("authentication", "principal", "problem"),
    [
        ("kerberos", PRINCIPAL, None),
        ("kerberos", "rm/_HOST@EXAMPLE.TEST", "has the principal gateway/localhost"),
        ("simple", PRINCIPAL, "needs Kerberos"),
    ],
)
def test_doctor_checks_the_principal_without_a_ticket(site, tmp_path, authentication, principal, problem):
    own = {
        "core-site.xml": conf(prop("hadoop.security.authentication", authentication)),
        "yarn-site.xml": conf(prop("yarn.http.policy", "HTTPS_ONLY"), prop(f"{RM}principal", "rm/_HOST@EXAMPLE.TEST")),
    }
    copying = ("--from-conf", write_files(tmp_path / "own", own), "--output", tmp_path / "new")
    yarn_router("client-config", *site.first.client_config_arguments, "--https", "--principal", principal, *copying)
    check = ("doctor", "--client-conf", tmp_path / "new", "--ca", site.authority.certificate)
    printed = yarn_router(*check, expect=int(bool(problem))).stdout
    assert (problem or "no setting leads a client past the router") in printed
    assert "with the sub-clusters: east" in printed
