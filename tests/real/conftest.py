"""Everything in this folder runs against real Hadoop processes."""

import pytest

from localhadoop import Federation
from localrouter.child_process import RouterProcess
from tests.real.site import running_site


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop")) as federation:
        yield federation


@pytest.fixture(scope="module")
def router(hadoop, tmp_path_factory):
    with RouterProcess(tmp_path_factory.mktemp("router"), *hadoop.router_arguments) as process:
        yield process


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site")) as site:
        yield site
