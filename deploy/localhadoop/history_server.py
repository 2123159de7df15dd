"""MapReduce's job history server, which also shows the aggregated logs of every kind of application."""

from pathlib import Path

from localhadoop.confdir import Files, prefixed
from localhadoop.daemons import wait_for
from localhadoop.network import AddressPool, http_get, is_listening
from localhadoop.service import Service

_MAIN_CLASS = "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer"


class HistoryServer(Service):
    def __init__(self, directory: Path, pool: AddressPool) -> None:
        super().__init__(directory, _MAIN_CLASS, pool.new_host())
        self.address = pool.reserve(self.host)
        self.web_address = pool.reserve(self.host)
        self._admin_address = pool.reserve(self.host)

    def site_files(self) -> Files:
        """What makes jobs leave their history, and nodes their logs, where this server reads them."""
        history = {
            "address": self.address,
            "webapp.address": self.web_address,
            "admin.address": self._admin_address,
            "intermediate-done-dir": "/mr-history/tmp",
            "done-dir": "/mr-history/done",
        }
        return {
            "mapred-site": prefixed("mapreduce.jobhistory", history),
            "yarn-site": {
                "yarn.log-aggregation-enable": True,
                "yarn.nodemanager.remote-app-log-dir": "/app-logs",
                "yarn.log.server.url": f"http://{self.web_address}/jobhistory/logs",
            },
        }

    def start(self) -> None:
        """Start it unless it is running, and wait until it serves. HDFS must be up."""

        def ready() -> bool:
            return is_listening(self.address) and http_get(self.web_address, "/ws/v1/history/info") is not None

        self.launch()
        wait_for("the job history server", ready, [self])
