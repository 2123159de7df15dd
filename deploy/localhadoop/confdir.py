"""Writing a Hadoop configuration directory."""

from collections.abc import Mapping
from pathlib import Path

from localhadoop.xmlfiles import Properties, hadoop_xml

# Users such as "alice" need no account on this machine.
NO_GROUPS: Properties = {"hadoop.security.group.mapping": "org.apache.hadoop.security.NullGroupsMapping"}
SMALL_MAPREDUCE: Properties = {
    "mapreduce.framework.name": "yarn",
    "yarn.app.mapreduce.am.resource.mb": 512,
    "yarn.app.mapreduce.am.command-opts": "-Xmx384m",
    "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
    "mapreduce.map.memory.mb": 256,
    "mapreduce.reduce.memory.mb": 256,
    "mapreduce.task.io.sort.mb": 16,
    "mapreduce.client.completion.pollinterval": 200,
    "mapreduce.client.progressmonitor.pollinterval": 200,
}

_LOG4J = """\
log4j.rootLogger=INFO,stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
log4j.logger.http.requests=WARN
"""


# The properties of each file, by its name without ".xml".
Files = Mapping[str, Properties]


def layered(*layers: Files) -> dict[str, Properties]:
    """The files of all layers. Where two layers set a property, the later one wins."""
    files: dict[str, Properties] = {}
    for layer in layers:
        for name, properties in layer.items():
            files[name] = {**files.get(name, {}), **properties}
    return files


def write_conf_dir(directory: Path, files: Files, log_levels: Mapping[str, str] | None = None) -> None:
    """Write each NAME.xml, and a log4j.properties that logs to standard error."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, properties in files.items():
        (directory / f"{name}.xml").write_text(hadoop_xml(properties))
    levels = "".join(f"log4j.logger.{logger}={level}\n" for logger, level in (log_levels or {}).items())
    (directory / "log4j.properties").write_text(_LOG4J + levels)


def core_site(directory: Path) -> Properties:
    """The local file system, with scratch files kept under `directory`."""
    return {"fs.defaultFS": "file:///", "hadoop.tmp.dir": str(directory / "tmp"), **NO_GROUPS}


def prefixed(prefix: str, properties: Properties) -> Properties:
    return {f"{prefix}.{name}": value for name, value in properties.items()}
