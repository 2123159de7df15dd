"""The settings in deploy/, as the router reads them."""

import re
import tomllib
from dataclasses import fields
from pathlib import Path

from router.core.limits import Limits
from router.settings import Settings
from tests.deploy.helpers import (
    DEPLOY,
    PROJECT,
    assignments,
    image_copies,
    image_environment,
    image_values,
    open_ports,
    settings_from,
    unit_values,
)

SAMPLE = DEPLOY / "router.toml"
LINES = re.findall(r"^#(\w.*)$", SAMPLE.read_text(), re.MULTILINE)
EXAMPLES = [line for line in LINES if line.endswith("# example")]


def uncommented(directory, lines):
    path = directory / "router.toml"
    path.write_text("\n".join(lines))
    return settings_from({}, path)


def exposed_ports():
    (ports,) = image_values("EXPOSE")
    return set(map(int, ports.split()))


def test_the_sample_names_exactly_the_settings_that_exist():
    named = tomllib.loads("\n".join(LINES))
    assert named.keys() == Settings.model_fields.keys()
    assert named["limits"].keys() == {limit.name for limit in fields(Limits)}


def test_the_sample_changes_nothing_as_it_is():
    assert tomllib.loads(SAMPLE.read_text()) == {}


def test_the_samples_values_are_the_defaults(tmp_path):
    defaults = [line for line in LINES if line not in EXAMPLES]
    assert uncommented(tmp_path, defaults).model_dump() == settings_from({}).model_dump()


def test_the_sample_has_examples_only_where_no_default_can_be_written():
    for name in tomllib.loads("\n".join(EXAMPLES)):
        field = Settings.model_fields[name]
        assert field.default_factory or field.default in (None, "", [], {}), name


def test_the_samples_examples_fit_together(tmp_path):
    assert uncommented(tmp_path, LINES).auth == "kerberos"


def test_the_image_alone_stays_on_loopback():
    assert not open_ports(settings_from(image_environment()))


def test_the_build_context_is_what_the_image_copies_and_has_every_package():
    patterns = (PROJECT / ".dockerignore").read_text().splitlines()
    copied = {source for source, _ in image_copies()}
    wheel = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert "*" in patterns
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert copied >= set(wheel["packages"])


def test_composes_settings_are_accepted():
    given = assignments((DEPLOY / "compose/router.env").read_text().splitlines())
    loaded = settings_from(image_environment() | given)
    assert open_ports(loaded) == exposed_ports()
    assert loaded.host_names == re.findall(r"(\S+):\n +<<: \*router", (DEPLOY / "compose/compose.yaml").read_text())


def test_the_kubernetes_settings_are_accepted():
    variables = re.findall(r"name: (YARN_ROUTER_\w+)", (DEPLOY / "kubernetes/deployment.yaml").read_text())
    given = image_environment() | dict.fromkeys(variables, "postgresql://db.example.com/yarn")
    loaded = settings_from(given, DEPLOY / "kubernetes/router.toml")
    assert open_ports(loaded) == exposed_ports()
    assert loaded.store_url.startswith("postgresql:")
    service = re.search(r"name: (\S+)", (DEPLOY / "kubernetes/service.yaml").read_text())[1]
    namespace = re.search(r"namespace: (\S+)", (DEPLOY / "kubernetes/kustomization.yaml").read_text())[1]
    labels = [service, namespace, "svc", "cluster.local"]
    assert loaded.host_names == [".".join(labels[:count]) for count in range(1, 5)]


def test_the_units_settings_are_accepted():
    loaded = settings_from(assignments(unit_values("Environment")), SAMPLE)
    assert loaded.state_dir == Path("/var/lib", *unit_values("StateDirectory"))
    assert int(*unit_values("TimeoutStopSec")) > loaded.hold_seconds + 1
    assert not open_ports(loaded)
