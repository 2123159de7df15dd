"""The `local-hadoop` command."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from localhadoop.client import ADMIN_COMMANDS, YarnClient
from localhadoop.daemons import daemons_running_under, stop_daemons_under
from localhadoop.distribution import DEFAULT_VERSION, Distribution, fetch_router_classpath, fetch_site_classpath
from localhadoop.errors import LocalHadoopError
from localhadoop.federation import Federation
from localhadoop.loopback import loopback_agent_jar
from localhadoop.network import LOOPBACK

STATE_DIRECTORY = Path(__file__).resolve().parents[2] / ".local-hadoop"
ROUTER_ADDRESS = f"{LOOPBACK}:8050"
ROUTER_ADMIN_ADDRESS = f"{LOOPBACK}:8052"

_CLIENTS_FILE = STATE_DIRECTORY / "clients.json"
_SITE_CLIENT_CONF = STATE_DIRECTORY / "_client-conf"
_NAMES = ("east", "west", "north", "south")

app = App(name="local-hadoop", help="Run real Hadoop YARN clusters on this machine.", version_flags=[])
app.default_parameter = Parameter(negative=())


@app.command
def fetch(*, version: str = DEFAULT_VERSION, hadoop_router: bool = False, site: bool = False) -> None:
    """Download Hadoop into the cache. The other commands do so when they need it.

    Args:
        version: The Hadoop release.
        hadoop_router: Download Hadoop's own Router too.
        site: Download HDFS and the job history server too.
    """
    print(Distribution.fetch(version).classpath)
    loopback_agent_jar()
    if hadoop_router:
        print(fetch_router_classpath())
    if site:
        print(fetch_site_classpath())


@app.command
def up(
    *,
    sub_clusters: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 2,
    hadoop_router: bool = False,
    site: bool = False,
) -> None:
    """Start fresh sub-clusters in the background.

    Args:
        sub_clusters: How many to start. Each is a ResourceManager and a NodeManager.
        hadoop_router: Put Hadoop's own Router in front of them too, for comparison.
        site: Add HDFS, log aggregation and a job history server, and give each daemon an address of its own.
    """
    if daemons_running_under(STATE_DIRECTORY):
        raise LocalHadoopError("the federation is already up: run `local-hadoop down` first")
    shutil.rmtree(STATE_DIRECTORY, ignore_errors=True)
    names = [_NAMES[index] if index < len(_NAMES) else f"sc{index + 1}" for index in range(sub_clusters)]
    print(f"Starting {', '.join(names)} in {STATE_DIRECTORY} ...", flush=True)
    federation = Federation(STATE_DIRECTORY, names, hadoop_federation=hadoop_router, site=site)
    federation.start()
    try:
        client = federation.client
        _CLIENTS_FILE.write_text(json.dumps({"direct": client.direct_properties, "site": client.site_files}))
        if site:
            federation.write_client_conf(_SITE_CLIENT_CONF, names[0])
        if hadoop_router:
            federation.hadoop_router.start()
    except BaseException:
        federation.stop()
        raise
    for member in federation.sub_clusters:
        _print_addresses(member.name, member.client_addresses[0], member.web_addresses[0])
    if hadoop_router:
        router = federation.hadoop_router
        _print_addresses("Hadoop's Router", router.address, router.web_address)
    if site:
        history = federation.history_server
        print(f"  {'HDFS':<16} {federation.hdfs.uri}")
        _print_addresses("Job history", history.address, history.web_address, "jobhistory")
        print(f"\nThe site's own client directory, which names {names[0]}:\n  {_SITE_CLIENT_CONF}")
    print(f"\nNow run:\n  {shlex.join(['yarn-router', 'serve', *federation.router_arguments])}")


@app.command
def yarn(
    *args: Annotated[str, Parameter(allow_leading_hyphen=True)],
    address: str | None = None,
    user: str | None = None,
    conf_dir: Path | None = None,
) -> None:
    """Run Hadoop's yarn client.

    Args:
        args: A yarn command with its options, or distributedshell, pi or wordcount.
        address: The router or ResourceManager to call. Default: 127.0.0.1:8050, or port 8052 for
            rmadmin and routeradmin.
        user: The user to act as.
        conf_dir: A directory of Hadoop configuration files that replace the generated ones.
    """
    if address is None:
        address = ROUTER_ADMIN_ADDRESS if args and args[0] in ADMIN_COMMANDS else ROUTER_ADDRESS
    saved = json.loads(_CLIENTS_FILE.read_text()) if _CLIENTS_FILE.exists() else {"direct": {}, "site": {}}
    client = YarnClient(STATE_DIRECTORY / "_clients", Distribution.fetch(), saved["direct"], site_files=saved["site"])
    command = client.command(*args, address=address, user=user, conf_dir=conf_dir)
    os.execve(command.argv[0], command.argv, command.env)


@app.command
def hdfs(
    *args: Annotated[str, Parameter(allow_leading_hyphen=True)], user: str | None = None, conf_dir: Path | None = None
) -> None:
    """Run Hadoop's `hdfs dfs`.

    Args:
        args: dfs, with its options.
        user: The user to act as.
        conf_dir: A directory of Hadoop configuration files that replace the generated ones.
    """
    yarn("hdfs", *args, user=user, conf_dir=conf_dir)


@app.command
def mapred(
    *args: Annotated[str, Parameter(allow_leading_hyphen=True)],
    address: str | None = None,
    user: str | None = None,
    conf_dir: Path | None = None,
) -> None:
    """Run Hadoop's `mapred job`.

    Args:
        args: job, with its options.
        address: The router or ResourceManager to call. Default: 127.0.0.1:8050.
        user: The user to act as.
        conf_dir: A directory of Hadoop configuration files that replace the generated ones.
    """
    yarn("mapred", *args, address=address, user=user, conf_dir=conf_dir)


@app.command
def down() -> None:
    """Stop everything that `up` started. The logs stay until the next `up`."""
    stop_daemons_under(STATE_DIRECTORY)


def _print_addresses(name: str, rpc_address: str, web_address: str, page: str = "cluster") -> None:
    print(f"  {name:<16} {rpc_address}  http://{web_address}/{page}")


if __name__ == "__main__":
    try:
        app()
    except LocalHadoopError as error:
        sys.exit(f"local-hadoop: {error}")
