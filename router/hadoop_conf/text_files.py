"""The lines of spark-defaults.conf, of scripts and of other text files that can lead a client past the router."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from router.hadoop_conf.rm_settings import RM_LOCATION

SPARK_DEFAULTS = "spark-defaults.conf"
SPARK_PREFIX = "spark.hadoop."

_MOST_BYTES = 2**20
# A logical line of a Java properties file. A backslash continues any line but a comment.
_LOGICAL_LINE = re.compile(r"[ \t\f]*[#!][^\r\n]*(?:\r\n?|\n|\Z)|(?:\\\r\n|\\.?|[^\\\r\n])*+(?:\r\n?|\n|\Z)", re.DOTALL)
_CONTINUATION = re.compile(r"\\(?:\r\n?|\n)[ \t\f]*")
_PROPERTY = re.compile(r"\s*([^\s=:#!][^\s=:]*)\s*[=:]?(.*)", re.DOTALL)
_CONF_DIR = r"(?:HADOOP|YARN)_CONF_DIR"
_SETS_CONF_DIR = re.compile(rf"\b{_CONF_DIR}=(.*)|\benv\.(?:hadoop|yarn)\.conf\.dir\s*:")
_PLAIN_ASSIGNMENT = re.compile(
    rf"""\s*(?:export\s+)?{_CONF_DIR}=((["']?)(?:[\w./@+-]|\$\w|\$\{{\w+\}})+\2)(?=[\s;]|$)"""
)


class SparkProperty(NamedTuple):
    name: str
    value: str
    line: int
    start: int
    end: int


class Kind(Enum):
    CONF_DIR = auto()
    RM_ADDRESS = auto()


class Override(NamedTuple):
    kind: Kind
    name: str
    line: int
    mended: str | None
    """The line as it should be, if that is certain."""


def is_text_settings(name: str) -> bool:
    return name.endswith((".sh", ".conf", ".yaml", ".yml")) or name in ("hadooprc", ".hiverc")


def read_lines(path: Path) -> str:
    """Whatever its encoding, `as_bytes` gives the file back. Raises ValueError."""
    try:
        with path.open("rb") as stream:
            written = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(written) > _MOST_BYTES:
        raise ValueError(f"cannot read {path}: it is larger than {_MOST_BYTES >> 20} MiB")
    return written.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def spark_properties(text: str) -> Iterator[SparkProperty]:
    number = 1
    for line in _LOGICAL_LINE.finditer(text):
        if found := _PROPERTY.match(_CONTINUATION.sub("", line[0])):
            yield SparkProperty(found[1], found[2].strip(), number, *line.span())
        number += line[0].count("\n")


def overrides(text: str) -> Iterator[Override]:
    """Lines that choose another configuration directory, or that set an RM's address."""
    for number, line in enumerate(text.split("\n"), 1):
        code = re.split(r"(?:^|\s)#", line)[0]
        if (sets := _SETS_CONF_DIR.search(code)) and not re.search(rf"\$\{{?{_CONF_DIR}", sets[1] or ""):
            mended = None
            if plain := _PLAIN_ASSIGNMENT.match(line):
                mended = f"{line[: plain.start(1)]}${{HADOOP_CONF_DIR:-{plain[1]}}}{line[plain.end(1) :]}"
            yield Override(Kind.CONF_DIR, re.split(r"[\s=:]", sets[0])[0], number, mended)
        elif address := re.search(rf"({RM_LOCATION.pattern})\s*[=:](?!\S*\}})", code):
            yield Override(Kind.RM_ADDRESS, address[1], number, None)
