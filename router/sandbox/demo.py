"""`yarn-router demo`: a real router in front of three simulated sub-clusters."""

import asyncio
import os
import shlex
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from router import settings
from router.client import RouterUnreachable, YarnClient, launch
from router.runtime import logs, process
from router.runtime.sockets import reserved
from router.runtime.wiring import Running, running
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.user_files import UserError
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError

_QUEUES = {"default": 0.5, "etl": 0.3, "ml": 0.2}
_NODES = {"simulated-east": 12, "simulated-west": 8, "simulated-north": 4}
# User, queue and type of the sample jobs.
_WORKLOADS = (("reporting", "default", "MAPREDUCE"), ("ingest", "etl", "SPARK"), ("training", "ml", "SPARK"))


def run(listeners: dict[str, Any]) -> None:
    logs.configure("error", "text")
    # These are meant for a real router, whose store, state and settings the demo must leave alone.
    variables = sorted(name for name in os.environ if name.upper().startswith("YARN_ROUTER_"))
    for name in variables:
        del os.environ[name]
    addresses = {name: given or _usual_or_free_address(name) for name, given in listeners.items()}
    with tempfile.TemporaryDirectory(prefix="yarn-router-demo-") as directory:
        process.run(_main({"state_dir": directory, "audit_log": "off", **addresses}, _program(variables)))


def _usual_or_free_address(listener: str) -> str:
    usual = settings.Settings.model_fields[listener].default
    with suppress(UserError), reserved(usual, listener):
        return str(usual)
    return f"{usual.host}:0"


def _program(without_variables: list[str]) -> str:
    """How another terminal runs this program. It need not have it on its PATH, and likely has the same variables."""
    script = Path(sys.argv[0]).absolute()
    program = [sys.executable, "-m", "router"] if script.name == "__main__.py" else [str(script)]
    unset = [word for name in without_variables for word in ("-u", name)]
    return shlex.join(["env", *unset, *program] if unset else program)


async def _main(chosen: dict[str, Any], program: str) -> None:
    async with AsyncExitStack() as stack:
        members = []
        for name, nodes in _NODES.items():
            cluster = SimulatedCluster(name, nodes=nodes, queues=_QUEUES)
            active, standby = [await stack.enter_async_context(SimulatedRM(cluster)) for _ in range(2)]
            standby.stop()
            members.append(f"{name}={active.address},{standby.address}")
        loaded = settings.load(sub_cluster=members, **chosen)
        server = await stack.enter_async_context(running(loaded))
        traffic = asyncio.create_task(_sample_traffic(server.grpc))
        stack.callback(traffic.cancel)
        await process.until_stopped(lambda: print(_welcome(server, program, loaded.token_file), flush=True))


def _welcome(server: Running, program: str, token_file: Path) -> str:
    # Always spelled out, since the defaults may be a real router's.
    at = shlex.join(["--router", str(server.grpc)])
    as_admin = f"{at} --token-file {shlex.quote(str(token_file))}"
    return f"""\
yarn-router is running in front of three simulated sub-clusters: {", ".join(_NODES)}.
They speak real Hadoop RPC, but run no commands. Sample jobs arrive every two seconds.

  Console     http://{server.http}/
  Hadoop RPC  {server.rpc}
  gRPC        {server.grpc}

To make changes in the console, sign in with any name and the admin token that this shows:

  cat {shlex.quote(str(token_file))}

Try, in another terminal:

  {program} app list {at}
  {program} app submit {at} --wait -- sleep 5
  {program} subcluster list {as_admin}
  {program} drill run rm-failover simulated-east --seconds 5 {as_admin}

Ctrl-C stops the demo, and nothing of it is kept."""


async def _sample_traffic(address: Address) -> None:
    random = Random()
    for number in count(1):
        user, queue, kind = random.choice(_WORKLOADS)
        context = launch(
            ["sleep", str(random.randint(20, 90))],
            name=f"simulated {user} job {number}",
            queue=queue,
            memory_mb=1024 * random.randint(1, 6),
            application_type=kind,
        )
        with YarnClient(str(address), user, patience_seconds=0) as client, suppress(HadoopError, RouterUnreachable):
            await asyncio.to_thread(client.submit, context)
        await asyncio.sleep(2 if number > 10 else 0)
