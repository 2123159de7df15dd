"""Printing. Names and diagnostics are other people's text, so nothing in them may steer the terminal."""

import json
import sys
import time
from collections.abc import Iterable, Sequence

from yarnproto.json_form import to_dict


def plain(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headings), *([plain(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), 60) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines))


def fields(values: dict[str, object]) -> None:
    width = max(map(len, values)) + 2
    for name, value in values.items():
        lines = map(plain, str(value).strip().replace("\t", "  ").splitlines())
        print(f"{name:<{width}}" + f"\n{'':<{width}}".join(lines))


def text(value: str) -> None:
    print("\n".join("\t".join(map(plain, line.split("\t"))) for line in value.splitlines()))


def as_json(value: object) -> None:
    """It may be or hold protobuf messages."""
    print(json.dumps(value, indent=2, default=to_dict))


def moment(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(milliseconds / 1000)) if milliseconds > 0 else "-"


def warn(message: object) -> None:
    print(f"yarn-router: {plain(message)}", file=sys.stderr)
