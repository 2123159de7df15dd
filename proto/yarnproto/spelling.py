"""Hints for mistyped names."""

import difflib
import re
from collections.abc import Iterable

_LONGEST_NAME = 200


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(wrong[:_LONGEST_NAME].lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""


def with_line(error: Exception, text: str) -> str:
    """A TOML error with the line that it points to, in a form that shows invisible characters."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    return f"{error}: {line[:200]!a}"
