"""Several real YARN clusters on loopback, started and stopped together."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self, Unpack

from localhadoop.authority import ssl_client
from localhadoop.client import CLIENT_TIMEOUT, ClientOptions, Command, YarnClient
from localhadoop.confdir import Files, layered, write_conf_dir
from localhadoop.daemons import daemons_running_under, wait_for
from localhadoop.distribution import Distribution
from localhadoop.errors import LocalHadoopError
from localhadoop.hadoop_router import HadoopRouter
from localhadoop.hdfs import Hdfs
from localhadoop.history_server import HistoryServer
from localhadoop.kdc import Kdc
from localhadoop.kerberos import CLIENT_CORE_SITE
from localhadoop.network import AddressPool, is_listening
from localhadoop.site import Site
from localhadoop.spec import SubClusterSpec
from localhadoop.subcluster import SubCluster
from localhadoop.zookeeper import ZooKeeper

# Epochs this far apart keep container ids distinct across Hadoop's federation.
_EPOCH_SPACING = 1000


class Federation:
    """A context manager. Addresses are known from construction; everything it writes is under `directory`."""

    def __init__(
        self,
        directory: Path,
        sub_clusters: Sequence[str | SubClusterSpec] = ("east", "west"),
        *,
        hadoop_federation: bool = False,
        kdc: Kdc | None = None,
        site: bool = False,
        site_files: Files | None = None,
    ) -> None:
        if kdc and hadoop_federation:
            raise LocalHadoopError("Hadoop's Router is not set up for Kerberos: choose kdc or hadoop_federation")
        if site_files and not site:
            raise LocalHadoopError("site_files needs site=True")
        self.kdc = kdc
        specs = [SubClusterSpec(spec) if isinstance(spec, str) else spec for spec in sub_clusters]
        names = [spec.name for spec in specs]
        _check_names(names)
        self.directory = directory.resolve()
        self._pool = AddressPool(distinct_hosts=site)
        self._site = Site(self.directory / "_site", self._pool, kdc, site_files or {}) if site else None
        self.sub_clusters = [SubCluster(self.directory / spec.name, spec, self._pool, kdc) for spec in specs]
        direct = {
            address: sub_cluster.connection_properties()
            for sub_cluster in self.sub_clusters
            for address in (*sub_cluster.client_addresses, *sub_cluster.admin_addresses)
        }
        shared = self._site.files if self._site else {}
        self.client = YarnClient(self.directory / "_clients", Distribution.fetch(), direct, kdc, shared)
        self.zookeeper: ZooKeeper | None = None
        self._hadoop_router: HadoopRouter | None = None
        if hadoop_federation or any(spec.ha for spec in specs):
            address = self._pool.reserve(self._pool.new_host())
            self.zookeeper = ZooKeeper(self.directory / "_zookeeper", address, self.client.distribution)
            if hadoop_federation:
                home = self.directory / "_hadoop-router"
                self._hadoop_router = HadoopRouter(home, self._pool, address, names, self.client)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    def __getitem__(self, name: str) -> SubCluster:
        return {sub_cluster.name: sub_cluster for sub_cluster in self.sub_clusters}[name]

    @property
    def hadoop_router(self) -> HadoopRouter:
        """Hadoop's own Router. The caller starts it; it stops with the federation at the latest."""
        if self._hadoop_router is None:
            raise LocalHadoopError("Hadoop's Router needs Federation(..., hadoop_federation=True)")
        return self._hadoop_router

    @property
    def hdfs(self) -> Hdfs:
        if self._site is None:
            raise LocalHadoopError("HDFS needs Federation(..., site=True)")
        return self._site.hdfs

    @property
    def history_server(self) -> HistoryServer:
        if self._site is None or self._site.history_server is None:
            raise LocalHadoopError("the job history server needs Federation(..., site=True), without a KDC")
        return self._site.history_server

    @property
    def router_arguments(self) -> list[str]:
        """The options that put these sub-clusters behind `yarn-router serve`."""
        members = (f"{member.name}={','.join(member.client_addresses)}" for member in self.sub_clusters)
        return [argument for member in members for argument in ("--sub-cluster", member)]

    def start(self) -> None:
        """Start all sub-clusters at once and wait until each can run jobs. A failure stops them all."""
        if daemons_running_under(self.directory):
            raise LocalHadoopError(f"a federation is already running in {self.directory}")
        try:
            self._start_daemons()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        with ExitStack() as stack:  # Runs every step, last first, even if one fails.
            stack.callback(self._pool.close)
            for part in (self.zookeeper, self._site, *self.sub_clusters, self._hadoop_router):
                if part is not None:
                    stack.callback(part.stop)

    def write_client_conf(self, directory: Path, sub_cluster: str | SubCluster) -> Path:
        """Write the directory that a site's clients have before there is a router: it names one sub-cluster."""
        if self._site is None:
            raise LocalHadoopError("a client directory needs Federation(..., site=True)")
        own = self[sub_cluster] if isinstance(sub_cluster, str) else sub_cluster
        files = layered(self._site.files, {"yarn-site": own.connection_properties()})
        if self.kdc:
            security = {name: value for name, value in CLIENT_CORE_SITE.items() if name.startswith("hadoop.")}
            files = layered({"core-site": security}, files)
        if authorities := {self.hdfs.authority, *(each.spec.https for each in self.sub_clusters)} - {None}:
            files["ssl-client"] = ssl_client(filter(None, authorities), self.client.directory)
        write_conf_dir(directory, files)
        return directory

    def yarn_command(self, *args: str, version: str | None = None, **options: Unpack[ClientOptions]) -> Command:
        """The command line and environment of `yarn ARGS`, from a client of the given Hadoop release."""
        return self._client_of(version).command(*args, **options)

    def java_command(
        self, source_file: Path, *args: str, version: str | None = None, **options: Unpack[ClientOptions]
    ) -> Command:
        """The same for a single-file Java program, with a client's configuration, classpath and login."""
        return self._client_of(version).source_command(source_file, *args, **options)

    def yarn(
        self,
        *args: str,
        version: str | None = None,
        timeout: float = CLIENT_TIMEOUT,
        **options: Unpack[ClientOptions],
    ) -> subprocess.CompletedProcess[str]:
        """Run `yarn ARGS` to its end. Hadoop's log lines are in `stderr`."""
        return self.yarn_command(*args, version=version, **options).run(timeout)

    def _client_of(self, version: str | None) -> YarnClient:
        return replace(self.client, distribution=Distribution.fetch(version)) if version else self.client

    def _start_daemons(self) -> None:
        if self.zookeeper:
            self.zookeeper.start()
        for number, sub_cluster in enumerate(self.sub_clusters, start=1):
            sub_cluster.configure(
                self.zookeeper.address if self.zookeeper else None,
                number * _EPOCH_SPACING if self._hadoop_router else None,
                self.client.site_files,
            )
        if self._hadoop_router:
            self._create_federation_store()
        for sub_cluster in self.sub_clusters:
            sub_cluster.launch()
        if self._site:
            self._site.start()
        for sub_cluster in self.sub_clusters:
            sub_cluster.wait_until_ready()

    def _create_federation_store(self) -> None:
        """Give one ResourceManager a head start: if two create the store at once, one of them exits."""
        first = self.sub_clusters[0].rms[0]
        first.launch()
        wait_for("Hadoop's federation store", lambda: is_listening(first.admin_address), [first])


def _check_names(names: Sequence[str]) -> None:
    if not names or len(set(names)) != len(names):
        raise LocalHadoopError("a federation needs one or more sub-clusters, each with its own name")
    for name in names:
        # A name becomes a directory, beside the federation's own, which start with an underscore.
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name):
            raise LocalHadoopError(f"{name!r} cannot name a sub-cluster: use letters, digits and hyphens")
