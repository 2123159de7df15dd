"""The federation's admin token. A file holds it, and the store only its hash."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

from router.user_files import UserError, read_text
lazy from statestore.store import ADMIN_TOKEN, ONLY, StateStore

FILE_NAME = "admin-token"


def digest(token: str) -> str:
    # The token is 256 random bits, so a fast hash gives nothing away.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def read(path: Path) -> str:
    token = read_text(path).strip()
    if not (token.isascii() and token.isprintable() and len(token) >= 32):
        raise UserError(f"{path} does not hold an admin token")
    return token


async def create_if_missing(store: StateStore, path: Path) -> None:
    """On the first start. A token that is already in the file is used."""
    if await store.get(ADMIN_TOKEN, ONLY) is None:
        draft = _draft(path)
        with suppress(FileExistsError):
            path.hardlink_to(draft)
        is_new = path.samefile(draft)
        draft.unlink()
        ours = digest(read(path))
        if await store.update(ADMIN_TOKEN, ONLY, lambda stored: stored or ours) != ours and is_new:
            path.unlink()  # A router with another state directory came first.


async def replace(store: StateStore, path: Path) -> None:
    draft = _draft(path)
    try:
        await store.update(ADMIN_TOKEN, ONLY, lambda _: digest(read(draft)))
    except BaseException:
        draft.unlink()
        raise
    try:
        draft.replace(path)
    except OSError as error:
        raise UserError(f"the new admin token is in force, but is in {draft}: {path}: {error.strerror}") from None


def _draft(path: Path) -> Path:
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{secrets.token_urlsafe(32)}\n")
    except OSError as error:
        raise UserError(f"cannot write the admin token to {path}: {error.strerror}") from None
    return draft
