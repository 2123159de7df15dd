import asyncio
from itertools import pairwise

import pytest

from localstores import SERVERS
from statestore.records import Phase, SubClusterInfo
from statestore.store import ADMIN_TOKEN, MEMBERS, ONLY
from tests.commands import one_line_error, yarn_router
from tests.stores.test_contract import home, insert


async def fill(store, count):
    await store.update(MEMBERS, "east", lambda _: SubClusterInfo("east", ("a:1",), capability="é"))
    await store.update(ADMIN_TOKEN, ONLY, lambda _: "0" * 64)
    await asyncio.gather(
        *(insert(store, home(f"application_1_{n:04d}", phase=Phase(n % 5), name="🐘\n")) for n in range(count))
    )


async def contents(store):
    homes = [
        sorted(await store.list_homes("east", closed=closed), key=lambda each: each.id) for closed in (False, True)
    ]
    return sorted(await store.read(None)), homes


ROUND = ["sqlite", "postgresql", "mysql", "redis", "sqlite"]
OTHER_PAIRS = [(a, b) for a in SERVERS for b in SERVERS if a != b and (a, b) not in pairwise(ROUND)]


@pytest.mark.real
@pytest.mark.parametrize(
    ("source", "target"), [*pairwise(ROUND), *(pytest.param(*pair, marks=pytest.mark.full) for pair in OTHER_PAIRS)]
)
async def test_export_and_import_give_equal_contents(servers, open_store, source, target):
    source_url, target_url = servers[source].new_url(), servers[target].new_url()
    original = await open_store(source_url)
    await fill(original, 2500)
    exported = yarn_router("store", "export", "--store", source_url)
    imported = yarn_router("store", "import", "--store", target_url, input=exported.stdout)
    assert imported.stderr.endswith("imported 2,502 records\n")
    assert await contents(await open_store(target_url)) == await contents(original)


async def test_import_repeats_but_overwrites_nothing_and_notices_a_cut(servers, open_store, tmp_path):
    source, target, file = servers["sqlite"].new_url(), servers["sqlite"].new_url(), tmp_path / "export"
    await fill(await open_store(source), 3)
    yarn_router("store", "export", file, "--store", source)
    assert file.stat().st_mode & 0o077 == 0
    assert "File exists" in one_line_error("store", "export", file, "--store", source)
    lines = file.read_bytes().splitlines()
    file.write_bytes(b"\n".join(lines[:-1]))
    assert "cut short" in one_line_error("store", "import", file, "--store", target)
    file.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines))
    yarn_router("store", "import", file, "--store", target)
    assert await contents(await open_store(target)) == await contents(await open_store(source))
    file.write_bytes(b"\n".join(lines).replace(b'"sub_cluster":"east"', b'"sub_cluster":"west"'))
    assert "already has another record" in one_line_error("store", "import", file, "--store", target)
