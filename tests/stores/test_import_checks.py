"""An import takes only what routers can use, and writes nothing otherwise."""

import importlib
import pkgutil

import pytest

import router
import statestore
from router.admin.export_checks import KIND_CHECKS, check_record
from statestore.backend import StoreError
from statestore.store import LEASES, Kind
from statestore.transfer import import_lines
from tests.commands import yarn_router
from tests.released.files import EXPORT

WHOLE = EXPORT.read_text(encoding="utf-8")
DEEP = "[" * 100_000 + "]" * 100_000
HOME = '"type":"home"'


def of_kind(name):
    return f'"kind":"{name}"'


def spoilt(line_with, field, value):
    """The export, with this JSON for a field of the first line that has `line_with`. The old value is set aside."""
    line = next(each for each in WHOLE.splitlines() if line_with in each and f'"{field}":' in each)
    return WHOLE.replace(line, line.replace(f'"{field}":', f'"{field}":{value},"old":' if value else '"old":', 1))


# A line, a field, its new value (None leaves it out), and what the refusal says.
FAULTS = [
    (of_kind("member"), "client_addresses", "[]", "at least one RM"),
    (of_kind("member"), "client_addresses", '["no port"]', "not HOST:PORT"),
    (of_kind("member"), "client_addresses", '"a:1"', "Expected `array`"),
    (of_kind("member"), "web_addresses", '["a:1"]', "must be written as"),
    (of_kind("member"), "intent", '"paused"', "Invalid enum value"),
    (of_kind("member"), "intent", None, "no intent"),
    (of_kind("member"), "id", '"other"', "its key must be 'other'"),
    (of_kind("member"), "last_start_ms", 2**63, "out of range"),
    (of_kind("member"), "kind", '"members"', "no such kind of record (did you mean 'member'?)"),
    (of_kind("member"), "version", "0", "its version must be"),
    (of_kind("member"), "version", 2**63, "its version must be"),
    (of_kind("member"), "stopped", '"","new":' + "[" * 500 + "]" * 500, "nested too deeply"),
    (of_kind("member"), "body", DEEP, "nested too deeply"),
    (of_kind("facts"), "queue_tree", '"/w=="', "Error parsing"),
    (of_kind("facts"), "admin_addresses", '["?"]', "not HOST:PORT"),
    (of_kind("facts"), "web_addresses", '["a:1"]', "not a URL"),
    (of_kind("facts"), "key", '"a b"', "not a sub-cluster id"),
    (of_kind("policy"), "text", '"[[rule]]\\npolicy = 1"', "rule 1"),
    (of_kind("policy"), "key", '"other"', "its key must be 'only'"),
    (of_kind("policy-history"), "key", '"9"', "its key must be '1'"),
    (of_kind("policy-history"), "time_ms", 2**63, "out of range"),
    (of_kind("drill"), "number", "-1", "out of range"),
    (of_kind("drill-history"), "plan", "{}", "missing required field"),
    (of_kind("issued-ids"), "last", "-100", "not a sequence number"),
    (of_kind("admin-token"), "body", '"é"', "not a SHA-256 digest"),
    (of_kind("token-key"), "key", '"today"', "'today'"),
    (of_kind("token-key"), "body", '""', "shorter than"),
    (of_kind("token"), "identifier", '"/w=="', "Error parsing"),
    (of_kind("token"), "key", '"2"', "its key must be '1'"),
    (of_kind("counter"), "body", '"1"', "Expected `int`"),
    (of_kind("counter"), "key", f'"{"k" * 257}"', "256 printable"),
    (of_kind("counter"), "key", '"a\\u0000"', "256 printable"),
    (HOME, "id", '"application_1_1"', "written as application_1_0001"),
    (HOME, "id", '"job_1_0001"', "not an application id"),
    (HOME, "sub_cluster", '"a b"', "not a sub-cluster id"),
    (HOME, "nonce", '"a b"', "its nonce"),
    (HOME, "nonce", f'"{"n" * 33}"', "its nonce"),
    (HOME, "nonce", '""', "its nonce"),
    (HOME, "written_ms", "0", "its written_ms must be"),
    (HOME, "state", "99", "99"),
    (HOME, "policy_version", "-1", "out of range"),
    (HOME, "phase", "9", "Invalid enum value"),
    (HOME, "written_ms", f'1,"new":{DEEP}', "nested too deeply"),
]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/new.db"


async def assert_empty(store):
    assert await store.read(None) == []
    assert [home async for page in store.scan_homes() for home in page] == []


@pytest.mark.parametrize(("line_with", "field", "value", "cause"), FAULTS, ids=lambda each: str(each)[:24])
async def test_a_record_that_routers_cannot_use(store, line_with, field, value, cause):
    lines = spoilt(line_with, field, value).encode().splitlines()
    with pytest.raises(StoreError, match=r"^line \d+") as refusal:
        await import_lines(store, lines, check_record, lambda _: None)
    assert cause in str(refusal.value)
    await assert_empty(store)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(WHOLE + WHOLE, "line 42 comes after the end", id="a second export"),
        pytest.param(WHOLE + "\nimported 39 records\n", "line 43 comes after the end", id="other text"),
        pytest.param(spoilt(of_kind("member"), "client_addresses", "[]"), "member 'east'", id="a member"),
        pytest.param(spoilt(of_kind("member"), "body", DEEP), "nested too deeply", id="deep nesting"),
    ],
)
@pytest.mark.slow
async def test_the_command_names_the_line_and_writes_nothing(url, open_store, text, cause):
    (line,) = yarn_router("store", "import", "--store", url, input=text, expect=1).stderr.splitlines()
    assert cause in line
    await assert_empty(await open_store(url))


def test_every_kind_that_routers_store_can_be_imported():
    modules = [
        importlib.import_module(found.name)
        for package in (router, statestore)
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if not found.name.endswith(("__main__", "migrations.env"))  # Importing these runs them.
    ]
    defined = {each.name for module in modules for each in vars(module).values() if isinstance(each, Kind)}
    assert defined - {LEASES.name} == {each.kind.name for each in KIND_CHECKS}
