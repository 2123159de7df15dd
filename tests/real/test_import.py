"""`import-hadoop` on a ZooKeeper store that Hadoop's own Router and RMs wrote, and on tables in MariaDB."""

import asyncio
import json
import time
from contextlib import closing

import pytest
from kazoo.client import KazooClient

from localhadoop import Federation, SubClusterSpec
from localhadoop.network import is_listening
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from localstores import MariaDB
from localstores.servers import PASSWORD
from router.client import launch
from router.hadoop_store.source import PAGE
from statestore.records import Intent
from tests.commands import one_line_error, yarn_router
from tests.real.helpers import at_once, reports_by_member, succeeded, wait_for
from tests.rig import fails_with
from yarnproto import errors, pb
from yarnproto.pb import federation_store_pb2 as stored

pytestmark = pytest.mark.real

MANAGERS = "org.apache.hadoop.yarn.server.federation.policies.manager"
HOUR = 3_600_000
HOME_OF_QUEUE = {"default": "east", "batch": "west"}
RESERVABLE = {
    "yarn_site": {"yarn.resourcemanager.reservation-system.enable": True},
    "capacity_scheduler": {
        "yarn.scheduler.capacity.root.queues": "default,batch,plan",
        "yarn.scheduler.capacity.root.default.capacity": 40,
        "yarn.scheduler.capacity.root.batch.capacity": 30,
        "yarn.scheduler.capacity.root.plan.capacity": 30,
        "yarn.scheduler.capacity.root.plan.reservable": True,
    },
}


async def imported(*arguments):
    result = await asyncio.to_thread(yarn_router, "import-hadoop", *arguments, "--json")
    assert PASSWORD not in result.stdout + result.stderr
    return json.loads(result.stdout)


def counts(report):
    """Added, already there and left out."""
    parts = {kind: part for kind, part in report.items() if isinstance(part, dict)}
    return {kind: (p["added"], p["present"], sum(map(len, p["left_out"].values()))) for kind, p in parts.items()}


def start_hadoops_router(hadoop):
    """With all of each queue's weight on one member."""
    router = hadoop.hadoop_router
    router.launch(jvm_flags=["-Xmx512m", "-XX:TieredStopAtLevel=1"])
    wait_for(lambda: is_listening(router.address) and is_listening(router.admin_address))

    def pin(queue, home):
        weights = ",".join(f"{name}:{float(name == home)}" for name in ("east", "west"))
        manager = {"yarn.federation.policy-manager": f"{MANAGERS}.WeightedHomePolicyManager"}
        arguments = ("routeradmin", "-policy", "-s", f"{queue};{weights};{weights};1.0")
        return lambda: succeeded(hadoop.yarn(*arguments, address=router.admin_address, properties=manager))

    at_once(*(pin(queue, home) for queue, home in HOME_OF_QUEUE.items()))
    return router


async def reserve(client):
    start = int(time.time() * 1000) + HOUR
    wish = pb.ReservationRequestProto(
        capability=pb.ResourceProto(memory=512, virtual_cores=1), num_containers=1, concurrency=1, duration=60_000
    )
    requests = pb.ReservationRequestsProto(reservation_resources=[wish], interpreter=pb.R_ALL)
    definition = pb.ReservationDefinitionProto(
        reservation_requests=requests, arrival=start, deadline=start + HOUR, reservation_name="later"
    )
    new = (await client.call("getNewReservation")).reservation_id
    await client.call("submitReservation", reservation_id=new, queue="root.plan", reservation_definition=definition)
    return new


def job(queue, memory_mb=128):
    context = launch(["sleep", "3600"], queue=queue, memory_mb=memory_mb)
    context.priority.priority = 0
    return context


async def test_a_store_that_hadoop_wrote(tmp_path):
    specs = [SubClusterSpec(name, **RESERVABLE) for name in ("east", "west")]
    with Federation(tmp_path / "hadoop", specs, hadoop_federation=True) as hadoop:
        theirs, source = start_hadoops_router(hadoop), f"zookeeper://{hadoop.zookeeper.address}"
        with Driver(theirs.address) as before:
            running = {await before.submit(job(queue)): queue for queue in [*HOME_OF_QUEUE] * 2}
            reservation = await reserve(before)
            refused = await before.new_id()
            with pytest.raises(errors.HadoopError):
                await before.submit(job("default", memory_mb=1_000_000), refused)
        theirs.stop()

        with closing(KazooClient(hadoop.zookeeper.address)) as zookeeper:
            zookeeper.start()
            try:
                split_one_as_3_3(zookeeper, *next(iter(running.items())))
                first = await imported(source, "--dry-run")
                assert counts(first) == counts(await imported(f"{source}/federationstore"))
                again = await imported(source)
                assert "not a federation store" in one_line_error("import-hadoop", f"{source}/elsewhere")
            finally:
                zookeeper.stop()
        assert list(counts(first).values()) == [(2, 0, 0), (3, 0, 0), (4, 0, 1), (1, 0, 0)], first
        assert list(counts(again).values()) == [(0, 2, 0), (0, 3, 0), (0, 4, 1), (0, 1, 0)], again
        assert list(first["applications"]["left_out"].values()) == [[refused]]
        assert not any("another sub-cluster" in note for note in first["notes"])

        with RouterProcess(tmp_path) as ours, Driver(ours.rpc) as client:
            for application_id, queue in running.items():
                await client.submit(job(queue), application_id)
                assert (await client.report(application_id)).user == "alice"
                await client.kill(application_id)
            with fails_with(errors.APPLICATION_NOT_FOUND):
                await client.report(refused)
            await client.call("deleteReservation", reservation_id=reservation)
            later = {await client.submit(job(queue)): queue for queue in [*HOME_OF_QUEUE] * 5}
        hosted = await reports_by_member(hadoop)
        for queue, home in HOME_OF_QUEUE.items():
            assert hosted[home].keys() == {each for each, its in (running | later).items() if its == queue}
        assert {hosted[HOME_OF_QUEUE[its]][each].yarn_application_state for each, its in running.items()} == {pb.KILLED}


def split_one_as_3_3(zookeeper, application_id, queue):
    """Moves a node to where a split index of 2 has it, with only the member's id in it."""
    parent = "/federationstore/applications"
    zookeeper.delete(f"{parent}/{application_id}")
    data = stored.SubClusterIdProto(id=HOME_OF_QUEUE[queue]).SerializeToString()
    zookeeper.create(f"{parent}/HIERARCHIES/2/{application_id[:-2]}/{application_id[-2:]}", data, makepath=True)


@pytest.fixture(scope="module")
def mariadb():
    with MariaDB() as server:
        yield server


def tables(release):
    addresses = ("amRMServiceAddress", "clientRMServiceAddress", "rmAdminServiceAddress", "rmWebServiceAddress")
    home = "homeSubCluster varchar(256) NOT NULL"
    layout = {
        "membership": [
            "subClusterId varchar(256) PRIMARY KEY",
            *(f"{name} varchar(256) NOT NULL DEFAULT ''" for name in addresses),
            "lastHeartBeat datetime NOT NULL DEFAULT NOW()",
            "state varchar(32) NOT NULL",
            "lastStartTime bigint UNIQUE",
            "capability varchar(6000)",
        ],
        "applicationsHomeSubCluster": ["applicationId varchar(64) PRIMARY KEY", home],
        "policies": ["queue varchar(256) PRIMARY KEY", "policyType varchar(256) NOT NULL", "params varbinary(32768)"],
    }
    if release != "3.3":
        layout["applicationsHomeSubCluster"] += [
            "createTime datetime NOT NULL DEFAULT NOW()",
            "applicationContext blob",
        ]
        layout["reservationsHomeSubCluster"] = ["reservationId varchar(128) PRIMARY KEY", home]
    return "".join(f"CREATE TABLE {name} ({', '.join(columns)});" for name, columns in layout.items())


def insert(table, columns, rows):
    values = ", ".join(f"({', '.join('NULL' if cell is None else repr(cell) for cell in row)})" for row in rows)
    return f"INSERT INTO {table} ({columns}) VALUES {values};"


@pytest.mark.parametrize(
    ("release", "weights"),
    [("3.3", {"entry": [{"key": {"id": "west"}, "value": "1.0"}]}), ("3.5", {"east": 0.0, "west": 1.0})],
)
async def test_tables_in_mariadb(mariadb, empty_rig, release, weights):
    rig, url = empty_rig, mariadb.new_url()
    database = url.rpartition("/")[2]
    await rig.add_standard_members()
    await rig.add("north")
    assert "not a federation store" in await asyncio.to_thread(one_line_error, "import-hadoop", url)
    direct = rig.direct(rig.east)
    running = [await direct.submit() for _ in range(2 * PAGE + 1)]
    members = [(name, at, "SC_LOST" if name == "north" else "SC_RUNNING") for name, at in rig.members.items()]
    policies = [
        ("default", f"{MANAGERS}.WeightedLocalityPolicyManager", json.dumps({"routerPolicyWeights": weights})),
        ("*", f"{MANAGERS}.RejectAllPolicyManager", None),
    ]
    homes = [(each, "east") for each in (*running, "application_1_0001")]
    statements = [
        tables(release),
        insert("membership", "subClusterId, clientRMServiceAddress, state", members),
        insert("policies", "queue, policyType, params", policies),
        insert("applicationsHomeSubCluster", "applicationId, homeSubCluster", homes),
        insert("reservationsHomeSubCluster", "reservationId, homeSubCluster", [("reservation_1_0001", "east")])
        * (release != "3.3"),
        f"REVOKE ALL ON {database}.* FROM {database}@'127.0.0.1';",
        f"GRANT SELECT ON {database}.* TO {database}@'127.0.0.1'",
    ]
    mariadb.sql("".join(statements), database)

    denied = await asyncio.to_thread(one_line_error, "import-hadoop", url.replace(PASSWORD, "wr0ng"))
    assert "Access denied" in denied and "wr0ng" not in denied
    shown = (await asyncio.to_thread(yarn_router, "import-hadoop", url, "--dry-run")).stdout
    assert all(text in shown for text in ("application_1_0001", "north is SC_LOST", "standby", "dry run")), shown
    report = await imported(url)
    assert list(counts(report).values()) == [(3, 0, 0), (2, 0, 0), (len(running), 0, 1), (0, 0, release != "3.3")]

    await rig.start_router(sub_cluster=[])
    assert rig.federation.by_id["north"].info.intent == Intent.CORDONED
    assert {home.id for home in await rig.store.list_homes("east", closed=False)} == set(running)
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    with fails_with(errors.YARN, "takes no jobs"):
        await rig.client.submit(launch(["true"], queue="other"))
