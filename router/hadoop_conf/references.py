"""Keeping the meaning of a value that refers to a property which is about to go."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from router.hadoop_conf.configuration import Configuration

# With up to two levels of references inside it.
_REFERENCE = re.compile(r"\$\{((?:[^${}]|\$\{(?:[^${}]|\$\{[^${}]*+\})*+\})*+)\}")
_SPARK_PREFIX = "hadoopconf-"  # how spark-defaults.conf names a property of Hadoop's
_MOST_REPLACEMENTS = 100


@dataclass(frozen=True)
class References:
    old: Configuration
    is_replaced: Callable[[str], bool]

    def written_out(self, value: str) -> tuple[str, list[str]]:
        """Gives the value, and the names that it no longer refers to. Other references stay. Raises ValueError."""
        names: list[str] = []

        def replacement(reference: re.Match[str]) -> str:
            name = reference[1]
            with suppress(ValueError):
                name = self.old.expand(name).removeprefix(_SPARK_PREFIX)
            if not (name in self.old.unexpanded and self.is_replaced(name)):
                return f"${{{_REFERENCE.sub(replacement, reference[1])}}}"
            names.append(name)
            if len(names) > _MOST_REPLACEMENTS:
                raise ValueError(f"the references to {name} form a loop")
            if reference[1].startswith(_SPARK_PREFIX):  # Spark would not know what the value refers to in turn
                return self.old[name]
            return _REFERENCE.sub(replacement, self.old.unexpanded[name])

        return _REFERENCE.sub(replacement, value), list(dict.fromkeys(names))
