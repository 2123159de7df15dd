import pytest
from hypothesis import settings

from router.runtime.event_loop import EventLoop
from tests.rig import Rig

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": EventLoop}


@pytest.fixture(autouse=True)
def private_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("YARN_ROUTER_STATE_DIR", str(tmp_path))


@pytest.fixture
async def empty_rig(tmp_path):
    async with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
async def rig(empty_rig):
    """A router in front of the simulated sub-clusters east and west. East is the one that it prefers."""
    await empty_rig.add_standard_members()
    await empty_rig.start_router()
    return empty_rig
