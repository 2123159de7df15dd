"""Long reads of homes go page by page, and leave room for claims."""

import asyncio
import sys

from msgspec.structs import replace

from statestore import store as store_module
from statestore.store import Kind, Swap
from tests.stores.test_contract import NOTES, home, insert


async def test_pages_give_each_home_once_however_many_share_a_millisecond(store, monkeypatch):
    monkeypatch.setattr(store_module, "_PAGE", 4)
    times = [9, 8, 7, 7, 7, *[5] * 11, 4, 3, 3, 3, 3, 2, 1]
    await asyncio.gather(*(insert(store, home(f"a{n}", written_ms=ms)) for n, ms in enumerate(times)))
    listed = await store.list_homes("east", closed=False)
    assert [each.written_ms for each in listed] == times
    assert len({each.id for each in listed}) == len(times)
    for limit in (1, 4, 6, 22, 30):
        assert [each.written_ms for each in await store.list_homes("east", closed=False, limit=limit)] == times[:limit]


async def test_homes_that_are_deleted_between_pages_hide_no_others(store, monkeypatch):
    monkeypatch.setattr(store_module, "_PAGE", 4)
    await asyncio.gather(*(insert(store, home(f"a{n}", written_ms=1 + n // 3)) for n in range(20)))
    seen = []
    async for page in store.pages_of_homes("east", closed=False):
        seen += page
        await asyncio.gather(*(store.swap_home(Swap(each.id, each.nonce, None)) for each in page))
    assert len(seen) == 20


async def test_a_claim_passes_any_number_of_waiting_reads(store, monkeypatch):
    reading, may_go_on, list_homes = [], asyncio.Event(), store.backend.list_homes

    async def slowly(*arguments):
        reading.append(arguments)
        await may_go_on.wait()
        return await list_homes(*arguments)

    monkeypatch.setattr(store.backend, "list_homes", slowly)
    reads = asyncio.gather(*(store.list_homes("east", closed=False) for _ in range(50)))
    assert replace(await insert(store, home()), written_ms=0) == home()
    assert len(reading) == 2
    may_go_on.set()
    assert all(len(each) == 1 for each in await reads)


async def test_documents_of_one_kind_come_page_by_page(store, monkeypatch):
    monkeypatch.setattr(sys.modules[type(store.backend).__module__], "_PAGE", 4)
    notes = {f"{letter}{number}": "x" * 100 for letter in "aB" for number in range(6)}
    for key, text in notes.items():
        await store.update(NOTES, key, lambda _, text=text: text)
    await store.update(Kind("other", str), "a0", lambda _: "y")
    seen = {}
    async for key, text in store.each(NOTES):
        seen[key] = text
        await store.remove(NOTES, key)
    assert seen == notes
