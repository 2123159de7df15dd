"""A real KDC, a real Kerberized sub-cluster, and two routers that are set up by the guide in docs/."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from localhadoop import Authority, Federation, Kdc, SubClusterSpec
from localhadoop.confdir import write_conf_dir
from localhadoop.kerberos import CLIENT_CORE_SITE
from localrouter.child_process import RouterProcess
from router.settings import PORT_NAMES
from tests.real.helpers import succeeded, wait_for

GUIDE = (Path(__file__).parents[2] / "docs/kerberos.md").read_text()
PRINCIPAL = "gateway/localhost@EXAMPLE.TEST"


def blocks(language):
    return [textwrap.dedent(each) for each in re.findall(f"```{language}\n(.*?) *```", GUIDE, re.DOTALL)]


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("secure")
    with ExitStack() as stack:
        kdc, authority = stack.enter_context(Kdc(home / "kdc")), Authority(home / "ca")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("KRB5_CONFIG", str(kdc.config_file))
        patch.setenv("KRB5RCACHEDIR", str(home))

        def shell(script, **variables):
            environment = os.environ | kdc.environment | {"HOST": "localhost", **variables}
            environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
            return succeeded(
                subprocess.run(["sh", "-ec", script], cwd=home, env=environment, capture_output=True, text=True)
            )

        principals, check, client_config = blocks("sh")
        shell(principals)
        for name, source in zip(
            ("router.pem", "router.key", "ca.pem"), (*authority.issue("localhost"), authority.certificate), strict=True
        ):
            (home / name).write_bytes(source.read_bytes())
        (home / "router.toml").write_text(blocks("toml")[0].replace("$HOST", "localhost"))
        rules = {"hadoop.security.auth_to_local": "RULE:[2:$1](gateway)s/.*/router/ DEFAULT"}
        spec = SubClusterSpec("east", core_site=rules, https=authority)
        hadoop = stack.enter_context(Federation(home / "hadoop", [spec], kdc=kdc))

        def new_router(name, **settings):
            arguments = ("--config", str(home / "router.toml"), *hadoop.router_arguments)
            shared = {"store": f"sqlite:///{home}/state.db", "sweep_seconds": 1, **settings}
            return RouterProcess(
                home / name, *arguments, settings=shared, listeners=PORT_NAMES, command_prefix=["env", "-C", str(home)]
            )

        first, second = (stack.enter_context(new_router(name)) for name in ("first", "second"))
        token_file = first.directory / "admin-token"
        variables = {"ROUTER": first.rpc, "YARN_ROUTER_ADDRESS": first.grpc, "YARN_ROUTER_TOKEN_FILE": str(token_file)}
        show = "yarn-router subcluster show east --ca ca.pem"
        wait_for(lambda: hadoop["east"].scheduler_addresses[0] in shell(show, **variables).stdout)
        diagnosis = shell(check, **variables).stdout
        own = {"core-site": CLIENT_CORE_SITE, "yarn-site": hadoop["east"].connection_properties()}
        write_conf_dir(home / "own-conf", own)
        _, *ports = first.client_config_arguments
        shell(client_config.replace("/etc/hadoop/conf", " ".join(["own-conf", *ports])), **variables)
        yield SimpleNamespace(
            home=home,
            kdc=kdc,
            authority=authority,
            hadoop=hadoop,
            first=first,
            second=second,
            new_router=new_router,
            diagnosis=diagnosis,
            admin_token=token_file.read_text().strip(),
            yarn_site=(home / "router-conf/yarn-site.xml").read_text(),
        )
