"""Everything in this folder runs against real Hadoop processes."""

import pytest

from localhadoop import Federation
from localrouter.child_process import RouterProcess


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop")) as federation:
        yield federation


@pytest.fixture(scope="module")
def router(hadoop, tmp_path_factory):
    with RouterProcess(tmp_path_factory.mktemp("router"), *hadoop.router_arguments) as process:
        yield process
