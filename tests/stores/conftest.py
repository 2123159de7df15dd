from contextlib import AsyncExitStack, ExitStack

import pytest

from localstores import SERVERS, VARIANTS, RedisWithSentinel
from router.runtime.open_store import store_for

ALL_SERVERS = {**SERVERS, **VARIANTS, "sentinel": RedisWithSentinel}


@pytest.fixture(scope="package")
def servers():
    """Name -> a running server, started on first use."""
    with ExitStack() as stack:

        class Servers(dict):
            def __missing__(self, name):
                self[name] = stack.enter_context(ALL_SERVERS[name]())
                return self[name]

        yield Servers()


def names_of_servers(marks_of_variants=()):
    real = [name for name in ALL_SERVERS if name != "sqlite"]
    marks = {name: [pytest.mark.real, *(marks_of_variants if name in VARIANTS else ())] for name in real}
    return ["sqlite", *(pytest.param(name, marks=marks[name]) for name in real)]


@pytest.fixture(params=names_of_servers([pytest.mark.full]))
def url(request, servers):
    return servers[request.param].new_url()


@pytest.fixture
async def open_store():
    async with AsyncExitStack() as stack:

        async def open_store(url):
            store = await stack.enter_async_context(store_for(url))
            await store.open()
            return store

        yield open_store


@pytest.fixture
async def store(url, open_store):
    return await open_store(url)
