"""All the files of a configuration directory that can say where the RM is."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from router.hadoop_conf.configuration import YARN_FILES, Configuration
from router.hadoop_conf.resources import Entry, Resource, read_resource
from router.hadoop_conf.text_files import SPARK_DEFAULTS, is_text_settings, read_lines

YARN_SITE = "yarn-site.xml"
TEZ_SITE = "tez-site.xml"
HIVE_SITE = "hive-site.xml"
# A job's client reads these on top of YARN's. A fault in any other, such as kms-site.xml, stops no client.
_FRAMEWORK_FILES = ("hdfs-site.xml", "mapred-site.xml", HIVE_SITE, TEZ_SITE)
_IN_DIRECTORIES_OF_THEIR_OWN = (HIVE_SITE, TEZ_SITE, SPARK_DEFAULTS)


@dataclass(frozen=True)
class Site:
    directory: Path
    resources: dict[str, Resource]
    texts: dict[str, str]
    unread: list[str]
    """Why each of the other files that might matter could not be read."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Raises ValueError."""
        try:
            names = sorted(path.name for path in directory.iterdir())
        except OSError as error:
            raise ValueError(f"cannot read {directory}: {error.strerror}") from None
        if not {YARN_SITE, *_IN_DIRECTORIES_OF_THEIR_OWN} & set(names):
            raise ValueError(f"{directory} has no {YARN_SITE}: name the directory that HADOOP_CONF_DIR names")
        site = cls(directory.resolve(), {}, {}, [])
        for name in names:
            try:
                if name.endswith("-site.xml") or name in YARN_FILES:
                    site.resources[name] = read_resource(directory, name)
                elif is_text_settings(name) and os.path.isfile(directory / name):  # noqa: PTH113 (it never raises)
                    site.texts[name] = read_lines(directory / name)
            except ValueError as error:
                is_needed = name in (*YARN_FILES, *_FRAMEWORK_FILES) and os.access(directory / name, os.R_OK)
                if is_needed or name in (YARN_SITE, "core-site.xml"):
                    raise
                site.unread.append(str(error))
        return site

    @property
    def files_for_tez(self) -> list[str]:
        """Those that must name the relay without variables. Hive lays its own settings, YARN's too, over Tez's.

        Spark reads hive-site.xml as well, and its masters should not come to need the relay on a site without Tez.
        """
        is_for_spark = YARN_SITE in self.resources or any(name.startswith("spark-") for name in self.texts)
        if is_for_spark and TEZ_SITE not in self.resources:
            return []
        return [name for name in (TEZ_SITE, HIVE_SITE) if name in self.resources]

    def configuration(self, name: str = YARN_SITE, environment: Mapping[str, str] = os.environ) -> Configuration:
        """As a program sees it that reads this file after YARN's."""
        names = [each for each in dict.fromkeys([*YARN_FILES, name]) if each in self.resources]
        return Configuration([self.resources[each] for each in names], environment)

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """Each with the name of the file through which Hadoop reaches it."""
        return ((name, entry) for name, resource in self.resources.items() for entry in resource.entries)

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.directory) if path.is_relative_to(self.directory) else path)
