"""The image, Compose and Kubernetes, as far as they go without a container engine.

Routers run from the Dockerfile's own steps with the variables that the real tools render. Only paths and addresses
are replaced.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from localhadoop.daemons import wait_for
from localhadoop.network import AddressPool, http_get
from localstores.servers import PostgreSQL
from router.settings import LISTENERS
from tests.deploy.helpers import (
    DEPLOY,
    PROJECT,
    image_copies,
    image_environment,
    image_values,
    open_ports,
    run,
    settings_from,
    tool,
)

pytestmark = [pytest.mark.real, pytest.mark.full]

PREFIX = "/opt/yarn-router"
# This Python stands for the base image's. Every user must be able to read it.
SYSTEM_PATH = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"
PASSWORD = "needs/no@escaping#"
UID, GID = map(int, image_values("USER")[0].split(":"))
AS_USER = {"user": UID, "group": GID, "extra_groups": []} if os.geteuid() == 0 else {}


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("tools") / "env"
    packages = ("docker-compose", "kubernetes-client")
    run(tool("micromamba"), "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages)
    return prefix / "bin"


@pytest.fixture(scope="module")
def image():
    """The directory that stands for the image's /opt/yarn-router. Other users cannot enter pytest's own."""
    with tempfile.TemporaryDirectory(prefix="yarn-router-image-") as directory:
        Path(directory).chmod(0o755)
        context, installed = Path(directory, "src"), Path(directory, "opt")
        context.mkdir()
        for source, destination in image_copies():
            copy = shutil.copytree if (PROJECT / source).is_dir() else shutil.copy
            copy(PROJECT / source, context / destination)
        (step,) = [step for step in image_values("RUN", stage=0) if "apt-get" not in step]
        environment = os.environ | {"PATH": SYSTEM_PATH}
        run("sh", "-c", step.replace(PREFIX, str(installed)), cwd=context, env=environment, umask=0o022)
        shutil.rmtree(context)
        yield installed


class Container:
    def __init__(self, image, variables, stack):
        self.state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=image.parent)))
        if AS_USER:
            os.chown(self.state, UID, GID)
        pool = stack.enter_context(closing(AddressPool()))
        addresses = {name: pool.reserve() for name in LISTENERS}
        self.http = addresses["http"]
        given = image_environment() | variables
        given |= {f"YARN_ROUTER_{name.upper()}": address for name, address in addresses.items()}
        given |= {
            "PATH": given["PATH"].replace(PREFIX, str(image)).replace("$PATH", SYSTEM_PATH),
            "HOME": str(self.state),
            "YARN_ROUTER_STATE_DIR": str(self.state),
            "YARN_ROUTER_ADDRESS": addresses["grpc"],
        }
        self.environment = given
        self._options = {"env": given, "cwd": self.state, **AS_USER}

    def run(self, *command, expect=0):
        return run(*command, expect=expect, **self._options)

    def administer(self, expect=0):
        """A command that needs the admin token."""
        (self.state / "policy.toml").write_text('[[rule]]\npolicy = "uniform"\n')
        return self.run("yarn-router", "policy", "apply", "policy.toml", expect=expect)

    @contextmanager
    def started(self):
        command = [word for keyword in ("ENTRYPOINT", "CMD") for word in json.loads(*image_values(keyword))]
        with subprocess.Popen(command, **self._options) as router:
            try:
                wait_for("the router", lambda: router.poll() is not None or http_get(self.http, "/readyz"))
                assert router.poll() is None
                yield
            finally:
                router.terminate()
        assert router.returncode == 0


@pytest.fixture
def container(image):
    with ExitStack() as stack:
        yield lambda variables: Container(image, variables, stack)


@pytest.fixture(scope="module")
def postgres():
    with PostgreSQL() as server:
        yield server


def compose_config(tools, variables, expect=0):
    files = ("--file", DEPLOY / "compose/compose.yaml", "--env-file", os.devnull)
    return run(tools / "docker-compose", *files, "config", "--format=json", env=variables, expect=expect)


@pytest.fixture(scope="module")
def services(tools):
    return json.loads(compose_config(tools, {"POSTGRES_PASSWORD": PASSWORD}).stdout)["services"]


@pytest.fixture(scope="module")
def objects(tools):
    """By kind."""
    rendered = run(tools / "kubectl", "kustomize", DEPLOY / "kubernetes").stdout
    # A change that changes nothing, made without a cluster, turns YAML into JSON.
    convert = (tools / "kubectl", "patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json")
    documents = [json.loads(run(*convert, input=text, env={}).stdout) for text in rendered.split("\n---\n")]
    return {document["kind"]: document for document in documents}


@pytest.fixture
def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_the_image_serves_as_a_user_without_privileges(container):
    assert UID != 0
    router = container({"YARN_ROUTER_WORKERS": "2"})
    router.run("python3", "-c", "import cryptography, gssapi")
    with router.started():
        assert http_get(router.http, "/console/")
        router.administer()


def test_the_image_has_only_pinned_versions(image):
    installed = run(image / "bin/pip", "freeze", "--exclude=yarn-router").stdout.splitlines()
    assert set(installed) <= set((PROJECT / "constraints.txt").read_text().splitlines())


def test_compose_has_no_default_password(tools):
    assert "choose a password" in compose_config(tools, {}, expect=1).stderr


def test_compose_publishes_the_routers_on_loopback_and_gives_them_time_to_stop(services):
    assert "ports" not in services["postgres"]
    for router in (services["router-1"], services["router-2"]):
        loaded = settings_from(image_environment() | router["environment"])
        assert {port["host_ip"] for port in router["ports"]} == {"127.0.0.1"}
        assert {port["target"] for port in router["ports"]} == open_ports(loaded)
        assert [volume["target"] for volume in router["volumes"]] == [str(loaded.state_dir)]
        assert int(router["stop_grace_period"].removesuffix("s")) > loaded.hold_seconds + 1
        assert Path(router["build"]["context"], router["build"]["dockerfile"]).is_file()


def test_composes_routers_share_the_store_and_the_first_has_the_token(services, container, postgres):
    database = services["postgres"]["environment"]
    postgres.sql(f"CREATE USER {database['POSTGRES_USER']} PASSWORD '{database['POSTGRES_PASSWORD']}'")
    postgres.sql(f"CREATE DATABASE {database['POSTGRES_DB']} OWNER {database['POSTGRES_USER']}")

    def router(name):
        variables = services[name]["environment"]
        url = variables["YARN_ROUTER_STORE"]
        assert urlsplit(url).hostname == "postgres"
        return container(variables | {"YARN_ROUTER_STORE": url.replace("postgres:5432", postgres.address)})

    first, second = router("router-1"), router("router-2")
    health_check = [word.replace("127.0.0.1:8089", first.http) for word in services["router-1"]["healthcheck"]["test"]]
    with first.started(), second.started():
        first.run(*health_check[1:])
        first.administer()
        assert "admin" in second.administer(expect=1).stderr
        shutil.copy(first.state / "admin-token", second.state)
        (second.state / "admin-token").chmod(0o444)
        second.administer()
    first.run(*health_check[1:], expect=1)


def test_the_kubernetes_objects_agree(objects, pod):
    deployment, (router,) = objects["Deployment"]["spec"], pod["containers"]
    service, policy = objects["Service"]["spec"], objects["NetworkPolicy"]["spec"]
    loaded = settings_from(image_environment(), DEPLOY / "kubernetes/router.toml")
    labels = deployment["template"]["metadata"]["labels"]
    selectors = (deployment["selector"], policy["podSelector"], objects["PodDisruptionBudget"]["spec"]["selector"])
    assert [service["selector"], *(selector["matchLabels"] for selector in selectors)] == [labels] * 4

    ports = {port["name"]: port["containerPort"] for port in router["ports"]}
    assert ports == {name: address.port for name, address in loaded.listeners.items() if not address.is_loopback}
    assert {port["targetPort"] for port in service["ports"]} == ports.keys()
    assert {port["port"] for rule in policy["ingress"] for port in rule["ports"]} == open_ports(loaded)
    assert all(rule["from"] for rule in policy["ingress"])

    mounts = {mount["mountPath"]: mount["name"] for mount in router["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    config = Path(next(each["value"] for each in router["env"] if each["name"] == "YARN_ROUTER_CONFIG"))
    assert volumes[mounts[str(config.parent)]]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert config.name in objects["ConfigMap"]["data"]
    assert "secret" in volumes[mounts[str(loaded.token_file)]]
    assert all("emptyDir" in volumes[mounts[path]] for path in (str(loaded.state_dir), "/tmp"))
    assert pod["securityContext"]["runAsUser"] == UID

    _, pause = router["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > int(pause) + loaded.hold_seconds + 1
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_pods_that_start_together_answer_their_probes_and_take_the_secrets_token(objects, pod, container, postgres):
    token, url = secrets.token_hex(32), postgres.new_url()
    routers = [container({"YARN_ROUTER_STORE": url}) for _ in range(objects["Deployment"]["spec"]["replicas"])]
    for router in routers:
        (router.state / "admin-token").write_text(token)
        (router.state / "router.toml").write_text(objects["ConfigMap"]["data"]["router.toml"])
        router.environment["YARN_ROUTER_CONFIG"] = str(router.state / "router.toml")
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda router: stack.enter_context(router.started()), routers))
        for router in routers:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert http_get(router.http, pod["containers"][0][probe]["httpGet"]["path"])
            router.administer()
            assert (router.state / "admin-token").read_text() == token
