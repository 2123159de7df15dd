"""Frameworks that run on YARN, fetched and set up as clients of a local federation."""

from localframeworks.flink import Flink
from localframeworks.hadoop2 import Hadoop2
from localframeworks.hive import Hive
from localframeworks.tez import Tez

__all__ = ["Flink", "Hadoop2", "Hive", "Tez"]
