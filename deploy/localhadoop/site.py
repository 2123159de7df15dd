"""What the sub-clusters of a site share: HDFS, aggregated logs and a job history server."""

from pathlib import Path

from localhadoop.confdir import NO_GROUPS, SMALL_MAPREDUCE, Files, layered
from localhadoop.hdfs import Hdfs
from localhadoop.history_server import HistoryServer
from localhadoop.kdc import Kdc
from localhadoop.network import AddressPool
from localhadoop.xmlfiles import Properties

_MAPREDUCE_ON_HDFS: Properties = {
    **SMALL_MAPREDUCE,
    "yarn.app.mapreduce.am.staging-dir": "/user",
    "mapreduce.client.submit.file.replication": 1,
}


class Site:
    def __init__(self, directory: Path, pool: AddressPool, kdc: Kdc | None, extra_files: Files) -> None:
        self.hdfs = Hdfs(directory, pool, kdc)
        # With Kerberos, MapReduce and log aggregation need Hadoop's native library, which Maven does not offer.
        self.history_server = None if kdc else HistoryServer(directory / "history-server", pool)
        # The settings that every daemon and every client has.
        self.files: Files = layered(
            {"core-site": NO_GROUPS, "mapred-site": _MAPREDUCE_ON_HDFS},
            self.hdfs.site_files(),
            self.history_server.site_files() if self.history_server else {},
            extra_files,
        )

    def start(self) -> None:
        self.hdfs.configure(self.files)
        self.hdfs.start()
        if self.history_server:
            self.history_server.configure(self.files)
            self.history_server.start()

    def stop(self) -> None:
        if self.history_server:
            self.history_server.stop()
        self.hdfs.stop()
