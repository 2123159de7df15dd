"""A bound on how deeply input is nested. Parsers recurse, and so does whatever prints or compares their results."""

import re
import tomllib
from typing import Any

from yarnproto.spelling import with_line

_MOST_LEVELS = 100
TOO_DEEP = "it is nested too deeply"

# tomllib takes memory by the square of a dotted key's length, so such a key must not reach it.
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{_MOST_LEVELS}}}")


def refuse_deep_nesting(tree: object, most_levels: int = _MOST_LEVELS) -> None:
    """Of dictionaries and lists. Raises ValueError."""
    level = [tree]
    for _ in range(most_levels):
        groups = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for group in groups for item in group]):
            return
    raise ValueError(TOO_DEEP)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    # One search of the whole text would keep the GIL all the while.
    if any(_LONG_DOTTED_KEY.match(text, dot.start()) for dot in re.finditer(r"\.", text)):
        raise ValueError(TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(with_line(error, text)) from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    refuse_deep_nesting(document)
    return document
