"""Files that people write by hand, and the error that names what is wrong with their input."""

import re
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from yarnproto.nesting import parse_toml


class UserError(Exception):
    """Its text is one line that names the cause. The command line prints it, without a traceback."""


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if not text.strip():  # more likely a failed download or redirection than a wish for the defaults
        raise UserError(f"{path} is empty")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        # The line may hold the store's URL.
        shown = re.sub("://.*", "://...", str(error))
        raise UserError(f"{path} is not valid TOML: {shown}") from None


def default_state_dir() -> Path:
    return user_state_path("yarn-router")
