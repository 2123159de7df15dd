"""One HDFS: a NameNode and a DataNode."""

import getpass
import json
import posixpath
import subprocess
from pathlib import Path
from urllib.parse import quote, urlencode

from localhadoop.authority import Authority
from localhadoop.confdir import Files, layered, prefixed
from localhadoop.daemons import START_TIMEOUT, wait_for
from localhadoop.errors import LocalHadoopError
from localhadoop.java import java_environment
from localhadoop.kdc import Kdc
from localhadoop.network import AddressPool
from localhadoop.secure_probe import curl, secure_get
from localhadoop.service import Service
from localhadoop.spec import ANY_PROTECTION
from localhadoop.xmlfiles import Properties

_SERVER = "org.apache.hadoop.hdfs.server"
# The daemons do not start without these directories, which Maven's jars lack.
_WEB_APPLICATIONS = ("hdfs", "datanode", "static")
# Every user may create a directory in these, so a new user needs no setting up.
_OPEN_DIRECTORIES = ("/tmp", "/user", "/app-logs", "/mr-history")
_NAMENODE_STATE = "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"


class Hdfs:
    """With a KDC it wants Kerberos, and also HTTPS, without which a DataNode must listen on root's ports."""

    def __init__(self, directory: Path, pool: AddressPool, kdc: Kdc | None) -> None:
        self.name_node = Service(directory / "namenode", f"{_SERVER}.namenode.NameNode", pool.new_host(), kdc)
        self.data_node = Service(directory / "datanode", f"{_SERVER}.datanode.DataNode", pool.new_host(), kdc)
        self.address = pool.reserve(self.name_node.host)
        self.web_address = pool.reserve(self.name_node.host)
        self.uri = f"hdfs://{self.address}"
        self.authority = Authority(directory / "ca") if kdc else None
        self._kdc = kdc
        self._web = "https" if kdc else "http"
        self._data_addresses = {
            name: pool.reserve(self.data_node.host) for name in ("address", "ipc.address", f"{self._web}.address")
        }
        self._names = self.name_node.directory / "names"

    def site_files(self) -> Files:
        """What every client of this file system needs."""
        hdfs_site: dict[str, str | int] = {
            "dfs.replication": 1,
            f"dfs.namenode.{self._web}-address": self.web_address,
            # Closing a file often waits this long for the DataNode's report. The default is 400.
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 100,
        }
        if self._kdc:
            hdfs_site |= {
                "dfs.namenode.kerberos.principal": f"hdfs/_HOST@{self._kdc.realm}",
                "dfs.datanode.kerberos.principal": f"hdfs/_HOST@{self._kdc.realm}",
                "dfs.data.transfer.protection": "privacy",
                "dfs.http.policy": "HTTPS_ONLY",
            }
        return {"core-site": {"fs.defaultFS": self.uri}, "hdfs-site": hdfs_site}

    def configure(self, site_files: Files) -> None:
        own: Properties = {
            "dfs.namenode.name.dir": self._names.as_uri(),
            "dfs.namenode.datanode.registration.ip-hostname-check": False,
            "dfs.namenode.safemode.extension": 0,
            "dfs.datanode.data.dir": (self.data_node.directory / "blocks").as_uri(),
            "dfs.datanode.hostname": self.data_node.host,
            **prefixed("dfs.datanode", self._data_addresses),
        }
        for daemon in (self.name_node, self.data_node):
            daemon.configure(layered({"hdfs-site": own}, self._security_files(daemon), site_files))
            for name in _WEB_APPLICATIONS:
                (daemon.conf_dir / "webapps" / name).mkdir(parents=True, exist_ok=True)

    def start(self) -> None:
        """Start whichever daemons are not running, and wait until files can be written. Earlier files are kept."""
        if not self._names.exists():
            self._format()
        self.name_node.launch()
        self.data_node.launch()
        login = self._login(None)

        def ready() -> bool:
            reply = secure_get(self.web_address, _NAMENODE_STATE, login, self.authority)
            states = json.loads(reply)["beans"] if reply else []
            return any(state["FSState"] == "Operational" and state["CapacityRemaining"] for state in states)

        wait_for("the DataNode to register", ready, [self.name_node, self.data_node])
        for path in _OPEN_DIRECTORIES:
            self._call("PUT", path, None, op="MKDIRS", permission="1777")

    def stop(self) -> None:
        self.data_node.stop()
        self.name_node.stop()

    def write(self, path: str, content: str | bytes, *, user: str | None = None) -> None:
        """Create or replace a file, and its directories, as `user` or else as the superuser."""
        body = content.encode() if isinstance(content, str) else content
        # A directory that CREATE makes by the way is open to everybody.
        self._call("PUT", posixpath.dirname(path), user, op="MKDIRS", permission="755")
        location = json.loads(self._call("PUT", path, user, op="CREATE", overwrite="true", noredirect="true"))
        address, _, target = location["Location"].partition("://")[2].partition("/")
        options = ("--request", "PUT", "--data-binary", "@-")
        _checked(path, *curl(address, f"/{target}", {}, self.authority, *options, body=body))

    def read(self, path: str, *, user: str | None = None) -> str:
        return self._call("GET", path, user, op="OPEN").decode()

    def _call(self, method: str, path: str, user: str | None, **query: str) -> bytes:
        """By WebHDFS, which saves starting a JVM."""
        if not self._kdc:
            query["user.name"] = user or getpass.getuser()
        target = f"/webhdfs/v1{quote(path)}?{urlencode(query)}"
        options = ("--request", method, "--location", "--max-time", str(START_TIMEOUT))
        return _checked(path, *curl(self.web_address, target, self._login(user), self.authority, *options))

    def _login(self, user: str | None) -> dict[str, str]:
        return self._kdc.login(user or "hdfs") if self._kdc else {}

    def _format(self) -> None:
        command = [*self.name_node.command, "-format", "-nonInteractive"]
        done = subprocess.run(command, env=java_environment(), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise LocalHadoopError(f"could not format HDFS:\n{done.stderr[-3000:]}")

    def _security_files(self, daemon: Service) -> Files:
        if not (self._kdc and self.authority):
            return {}
        web_principal = f"HTTP/{daemon.host}@{self._kdc.realm}"
        keytab = str(self._kdc.keytab(f"hdfs/{daemon.host}", web_principal))
        spnego = {"type": "kerberos", "kerberos.principal": web_principal, "kerberos.keytab": keytab}
        return {
            "core-site": {
                "hadoop.security.authentication": "kerberos",
                "hadoop.rpc.protection": ANY_PROTECTION,
                "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
                **prefixed("hadoop.http.authentication", spnego),
            },
            "hdfs-site": {
                "dfs.namenode.keytab.file": keytab,
                "dfs.datanode.keytab.file": keytab,
                "dfs.block.access.token.enable": True,
            },
            **self.authority.ssl_files(daemon.directory.name, daemon.host),
        }


def _checked(path: str, status: int, body: bytes) -> bytes:
    if status not in (200, 201):
        raise LocalHadoopError(f"HDFS failed on {path}: {body.decode(errors='replace')[:1000]}")
    return body
