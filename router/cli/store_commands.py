"""yarn-router store ..."""

import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO
lazy import asyncio

from cyclopts import App, Parameter

from router.cli.serve_commands import ConfigFile
from router.user_files import UserError
lazy from router import settings
lazy from router.admin.export_checks import check_record
lazy from router.runtime.open_store import store_for, user_errors
lazy from router.security import admin_token
lazy from router.settings import Settings
lazy from statestore.backend import FORMAT_VERSION
lazy from statestore.eras import accept_as_it_is
lazy from statestore.store import StateStore
lazy from statestore.transfer import export_lines, import_lines

app = App("store", help="Upgrade a state store, accept a restored one, or move its contents to another.")

_File = Annotated[str, Parameter(allow_leading_hyphen=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class StoreChoice:
    store: str | None = None
    """The store's URL. The default is the one that `serve` would use."""
    config: ConfigFile = None

    def settings(self) -> Settings:
        return settings.load(self.config, store=self.store)

    def run(self, work: Callable[[StateStore], Awaitable[None]], upgrade: bool = False) -> None:
        url = self.settings().store_url

        async def main() -> None:
            with user_errors(url):
                async with store_for(url) as store:
                    await store.open(upgrade)
                    await work(store)

        asyncio.run(main())


DEFAULT_STORE = StoreChoice()


class Progress:
    """A line on standard error every second, and one at the end."""

    def __init__(self, verb: str) -> None:
        self._verb, self._count, self._shown = verb, 0, time.monotonic()

    def __call__(self, count: int) -> None:
        self._count = count
        if time.monotonic() - self._shown >= 1:
            self.show()

    def show(self) -> None:
        self._shown = time.monotonic()
        print(f"{self._verb} {self._count:,} records", file=sys.stderr)


@app.command
def upgrade(*, choice: StoreChoice = DEFAULT_STORE) -> None:
    """Bring a store to this release's format."""

    async def report(_: StateStore) -> None:
        print(f"The store has format {FORMAT_VERSION}.")

    choice.run(report, upgrade=True)


@app.command
def export(file: _File = "-", /, *, choice: StoreChoice = DEFAULT_STORE) -> None:
    """Write all records to a new file, or to standard output. They include secret keys."""
    progress = Progress("exported")

    async def work(store: StateStore) -> None:
        with _opened(file, "xb", sys.stdout.buffer) as output:
            async for lines in export_lines(store, progress):
                output.write(lines)

    choice.run(work)
    progress.show()


@app.command(name="import")
def import_records(file: _File = "-", /, *, choice: StoreChoice = DEFAULT_STORE) -> None:
    """Read an export, from a file or standard input, into an empty store. It is checked whole first."""
    progress = Progress("imported")
    with _opened(file, "rb", sys.stdin.buffer) as lines:
        choice.run(lambda store: import_lines(store, lines, check_record, progress))
    progress.show()


@app.command
def accept(*, choice: StoreChoice = DEFAULT_STORE) -> None:
    """Let a restored store's older state stand. Run it before the routers start, or they repair the store."""
    choice.run(accept_as_it_is)
    print("Routers will take the store's sub-clusters, policy and tokens as they are now.")


@app.command
def replace_token(*, choice: StoreChoice = DEFAULT_STORE) -> None:
    """Make a new admin token, in the state directory. The old one stops working on all routers."""
    path = choice.settings().token_file
    choice.run(lambda store: admin_token.replace(store, path))
    print(f"The new admin token is in {path}.")


def _opened(file: str, mode: str, standard: BinaryIO) -> AbstractContextManager[BinaryIO]:
    if file == "-":
        return nullcontext(standard)
    try:
        return open(Path(file), mode, opener=lambda path, flags: os.open(path, flags, 0o600))  # type: ignore[return-value]
    except OSError as error:
        raise UserError(f"cannot open {file}: {error.strerror}") from None
