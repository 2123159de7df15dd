"""A real RM, asked directly and through a router that has only that member, must give the same answers."""

import asyncio
import time

import pytest
from google.protobuf.json_format import MessageToDict

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from router.core.calls import Route
from router.core.merges.empty_parts import has_none
from router.core.methods import METHODS
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from tests.faults.plan import ReservingCluster, lacks_the_reservation
from tests.real.helpers import reports_by_member, succeeded
from tests.real.same_jobs import SHARED_TAG, TEAM_QUEUES, same_jobs
from tests.rig import until
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError

pytestmark = pytest.mark.real

RICH = SubClusterSpec(
    "rich",
    yarn_site={
        "yarn.resourcemanager.reservation-system.enable": True,
        "yarn.resourcemanager.resource-profiles.enabled": True,
        "yarn.acl.enable": True,
        "yarn.admin.acl": "admin,root",
    },
    capacity_scheduler={
        "yarn.scheduler.capacity.root.queues": "default,batch,plan,team",
        "yarn.scheduler.capacity.root.default.capacity": 30,
        "yarn.scheduler.capacity.root.batch.capacity": 30,
        "yarn.scheduler.capacity.root.plan.capacity": 30,
        "yarn.scheduler.capacity.root.plan.reservable": True,
        "yarn.scheduler.capacity.root.acl_administer_queue": " ",
        **TEAM_QUEUES,
    },
)
# These move between two calls.
CLOCKS = {"memory_seconds", "vcore_seconds", "application_resource_usage_map", "last_health_report_time"}
# The documented differences: the router makes ids and tokens itself.
MINTED = {"cluster_timestamp", "id", "identifier", "password", "newExpiryTime"}
NO_APP = ids.parse_application("application_1234_0001")
NO_RESERVATION = pb.ReservationIdProto(cluster_timestamp=1234, id=1)
HOUR = 3_600_000
START = (int(time.time() * 1000) // HOUR + 2) * HOUR


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop"), [RICH, "plain"]) as federation:
        admin = federation["rich"].admin_addresses[0]
        succeeded(federation.yarn("rmadmin", "-addToClusterNodeLabels", "ssd(exclusive=false)", address=admin))
        succeeded(federation.yarn("nodeattributes", "-add", "localhost:os=linux 127.0.0.1:os=linux", address=admin))
        yield federation


@pytest.fixture(scope="module", params=["rpc", "grpc"])
async def sides(request, hadoop, tmp_path_factory):
    address = hadoop["rich"].client_addresses[0]
    with RouterProcess(tmp_path_factory.mktemp("router"), f"--sub-cluster=rich={address}") as router:
        through = router.rpc if request.param == "rpc" else f"grpc://{router.grpc}"
        with Driver(address) as direct, Driver(through) as routed:
            yield direct, routed


def without(value, names):
    if isinstance(value, dict):
        return {key: without(each, names) for key, each in value.items() if key not in names}
    return sorted((without(each, names) for each in value), key=repr) if isinstance(value, list) else value


async def outcome(driver, method, fields, ignoring):
    try:
        return without(MessageToDict(await driver.call(method, **fields), preserving_proto_field_name=True), ignoring)
    except HadoopError as error:
        return error.class_name


def assert_same(theirs, ours):
    differing = [f"real: {real}\nours: {mine}" for real, mine in zip(theirs, ours, strict=True) if real != mine]
    assert not differing, "\n".join(differing)


def attempt(application, number=1):
    return pb.ApplicationAttemptIdProto(application_id=application, attemptId=number)


def container(application, number=1):
    return pb.ContainerIdProto(app_attempt_id=attempt(application), id=number)


def submission(application_id, **options):
    context = launch(["sleep", "600"], **{"memory_mb": 64, **options})
    context.application_id.CopyFrom(application_id)
    return {"application_submission_context": context}


def booking(memory=1024):
    request = {"capability": {"memory": memory, "virtual_cores": 1}, "duration": HOUR // 2}
    requests = {"reservation_resources": [request], "interpreter": pb.R_ALL}
    return {"arrival": START, "deadline": START + HOUR, "reservation_name": "x", "reservation_requests": requests}


async def launched(driver, **options):
    application = ids.parse_application(await driver.submit(launch(["sleep", "600"], memory_mb=64, **options)))

    async def has_master():
        found = await outcome(
            driver, "getApplicationAttemptReport", {"application_attempt_id": attempt(application)}, ()
        )
        return "APP_ATTEMPT_LAUNCHED" in str(found)

    await until(has_master, 60)
    return application


def questions(application):
    """Calls that change nothing, so that both sides can be asked about the very same things."""
    for each in (application, NO_APP):
        yield "getApplicationReport", {"application_id": each}
        yield "getApplicationAttempts", {"application_id": each}
        for number in (1, 9):
            yield "getApplicationAttemptReport", {"application_attempt_id": attempt(each, number)}
            yield "getContainers", {"application_attempt_id": attempt(each, number)}
            yield "getContainerReport", {"container_id": container(each, number)}
    yield "getApplicationReport", {}
    for filters in (
        {},
        {"application_states": [pb.ACCEPTED, pb.RUNNING]},
        {"application_types": ["yArN"]},
        {"application_types": ["other"]},
        {"users": ["bob"]},
        {"queues": ["root.batch"]},
        {"queues": ["batch"]},
        {"applicationTags": ["Asked", "other"]},
        {"name": "nobody"},
        {"scope": pb.OWN},
        {"start_begin": 0, "start_end": 1},
        {"finish_begin": 1, "finish_end": 2**62},
        {"limit": 0},
        {"limit": 1, "applicationTags": ["asked"]},
    ):
        yield "getApplications", filters
    for states in ([], [pb.NS_RUNNING], [pb.NS_LOST]):
        yield "getClusterNodes", {"nodeStates": states}
    for name in ("root", "batch", "root.default", "nowhere"):
        for everything in (False, True):
            flags = dict.fromkeys(("includeApplications", "includeChildQueues", "recursive"), everything)
            yield "getQueueInfo", {"queueName": name, **flags}
    for labels in ([], ["ssd"], ["nothing"]):
        yield "getLabelsToNodes", {"nodeLabels": labels}
    for hosts in ([], ["nowhere"]):
        yield "getNodesToAttributes", {"hostnames": hosts}
    for keys in ([], [{"attributeName": "os"}], [{"attributeName": "nothing"}]):
        yield "getAttributesToNodes", {"nodeAttributes": keys}
    for name in ("default", "maximum", "nothing"):
        yield "getResourceProfile", {"profile": name}
    for queue in ("plan", "default", ""):
        yield "listReservations", {"queue": queue}
    for method in METHODS.values():
        if method.route == Route.ALL and not method.request_type.DESCRIPTOR.fields:
            yield method.name, {}


async def changes(driver):
    """Calls that change things, each side on things of its own. Gives each call's method and outcome."""
    seen = []

    async def note(method, user="alice", **fields):
        seen.append((method, user, await outcome(driver.acting_as(user), method, fields, CLOCKS | MINTED)))

    async def new_id():
        return (await driver.call("getNewApplication")).application_id

    await note("getNewApplication")
    await note("submitApplication", **submission(await new_id(), memory_mb=10**6))
    await note("submitApplication", **submission(await new_id(), node_label="nothing"))
    await note("submitApplication", **submission(await new_id(), tags=map(str, range(11))))
    await note("submitApplication", **submission(await new_id(), queue="nowhere"))
    application = await launched(driver)
    await note("submitApplication", **submission(application))
    for target, user in ((NO_APP, "alice"), (application, "bob"), (application, "alice")):
        for queue in ("nowhere", "batch"):
            await note("moveApplicationAcrossQueues", user, application_id=target, target_queue=queue)
        await note("updateApplicationPriority", user, applicationId=target, applicationPriority={"priority": 0})
        for expiry in ("soon", "2100-01-01T00:00:00.000+0000"):
            timeouts = [{"application_timeout_type": pb.APP_TIMEOUT_LIFETIME, "expire_time": expiry}]
            await note("updateApplicationTimeouts", user, applicationId=target, application_timeouts=timeouts)
        await note("signalToContainer", user, container_id=container(target, 9), command=pb.OUTPUT_THREAD_DUMP)
        await note("failApplicationAttempt", user, application_attempt_id=attempt(target, 9))
        await note("forceKillApplication", user, application_id=target)
    await driver.kill(ids.application_text(application))
    await note("forceKillApplication", application_id=application)
    await note("signalToContainer", container_id=container(await launched(driver)), command=pb.FORCEFUL_SHUTDOWN)
    await note("failApplicationAttempt", application_attempt_id=attempt(await launched(driver)))

    await note("getNewReservation")
    for queue, memory in (("default", 1024), ("plan", 10**6), ("plan", 1024)):
        reservation = (await driver.call("getNewReservation")).reservation_id
        await note("submitReservation", queue=queue, reservation_id=reservation, reservation_definition=booking(memory))
    for target in (NO_RESERVATION, reservation):
        await note("updateReservation", reservation_id=target, reservation_definition=booking(2048))
        listed = await driver.call("listReservations", queue="plan", reservation_id=ids.reservation_text(target))
        seen.append(("listReservations", "alice", [each.reservation_definition for each in listed.reservations]))
        await note("deleteReservation", reservation_id=target)
    await note("deleteReservation", reservation_id=reservation)

    await note("getDelegationToken", renewer="bob")
    token = (await driver.call("getDelegationToken", renewer="bob")).token
    forged = pb.TokenProto(identifier=token.identifier, password=b"guess", kind=token.kind, service="")
    await note("renewDelegationToken", "bob", token=forged)
    for method in ("renewDelegationToken", "cancelDelegationToken"):
        for user in ("carol", "bob", "alice"):
            await note(method, user, token=token)
    await note("renewDelegationToken", "bob", token=token)
    return seen


async def test_all_35_methods(sides):
    direct, routed = sides
    application = await launched(routed, queue="batch", tags=["asked"])
    await asyncio.sleep(0.5)  # for the node's next heartbeats to settle the container's state
    covered = set()
    for user in ("alice", "bob"):
        for method, fields in questions(application):
            theirs, ours = [await outcome(side.acting_as(user), method, fields, CLOCKS) for side in sides]
            assert ours == theirs, (user, method, fields)
            covered.add(method)
    await direct.kill(ids.application_text(application))
    theirs, ours = await changes(direct), await changes(routed)
    assert_same(theirs, ours)
    assert covered | {method for method, _, _ in ours} == set(METHODS)
    succeeding = {method for method, _, result in ours if not isinstance(result, str)}
    assert succeeding == {method for method, _, _ in ours}


async def test_an_application_follows_its_reservation(hadoop, router):
    with Driver(router.rpc) as driver:
        reservation = (await driver.call("getNewReservation")).reservation_id
        await driver.call(
            "submitReservation", queue="plan", reservation_id=reservation, reservation_definition=booking()
        )
        context = launch(["sleep", "1"], queue="plan")
        context.reservation_id.CopyFrom(reservation)
        submitted = {await driver.submit(context) for _ in range(6)}
        assert submitted <= set((await reports_by_member(hadoop))["rich"])
        listed = await driver.call("listReservations", queue="plan")
        assert reservation in [each.reservation_id for each in listed.reservations]
        await driver.call("deleteReservation", reservation_id=reservation)


ESSENTIALS = """
    application_report applications user queue name applicationType applicationTags final_application_status
    unmanaged_application is_kill_completed maximumCapability memory virtual_cores cluster_metrics num_node_managers
    num_active_nms num_lost_nms nodeReports node_state capability queueInfo queueName queuePath capacity
    maximumCapacity state childQueues queueUserAcls userAcls nodeLabels resource_type_info units queueStatistics
    allocatedMemoryMB availableMemoryMB pendingMemoryMB
"""


def essentials(value):
    """What the simulated RM claims to get right: not texts, addresses, times or the scheduler's details."""
    if isinstance(value, dict):
        return {key: essentials(each) for key, each in value.items() if key in ESSENTIALS.split()}
    return sorted(map(essentials, value), key=repr) if isinstance(value, list) else value


async def test_the_simulated_rm_answers_as_the_real_one(hadoop):
    cluster = SimulatedCluster("plain", nodes=1, queues={"default": 0.5, "batch": 0.5})

    async def transcript(driver):
        application = ids.parse_application("application_4321_0001")
        refused = ids.parse_application("application_4321_0002")
        await driver.call("submitApplication", **submission(application, queue="batch", tags=["asked"]))

        async def has_memory():
            queue = (await driver.call("getQueueInfo", queueName="batch")).queueInfo
            return queue.queueStatistics.allocatedMemoryMB

        await until(has_memory, 60)
        calls = [
            *((method, fields) for method, fields in questions(application) if method in cluster.handlers),
            ("getNewApplication", {}),
            ("submitApplication", submission(application)),
            ("submitApplication", submission(refused, memory_mb=10**6)),
            ("submitApplication", submission(refused, node_label="nothing")),
            ("submitApplication", submission(refused, tags=map(str, range(11)))),
            ("forceKillApplication", {"application_id": refused}),
            ("forceKillApplication", {"application_id": application}),
        ]
        seen = [(method, fields, essentials(await outcome(driver, method, fields, ()))) for method, fields in calls]
        assert {method for method, _ in calls} == set(cluster.handlers)
        await driver.kill(ids.application_text(application))
        unknown_queue = await driver.submit(launch(["x"], queue="nowhere"))

        async def failure():
            return (await driver.report(unknown_queue)).final_application_status

        return [
            *seen,
            await until(failure),
            (await driver.report(ids.application_text(application))).yarn_application_state,
        ]

    async with SimulatedRM(cluster) as rm:
        with Driver(hadoop["plain"].client_addresses[0]) as real, Driver(str(rm.address)) as simulated:
            theirs, ours = await transcript(real), await transcript(simulated)
    assert_same(theirs, ours)
    assert errors.FEATURE_NOT_ENABLED in str(ours)


def list_filters(reports):
    """Pairs of a label and filters. The label leaves out times, which are each RM's own."""
    for filters in (
        {},
        *({"application_states": each} for each in ([pb.ACCEPTED], [pb.KILLED, pb.FAILED], [pb.FINISHED])),
        *({"application_types": each} for each in (["sPARK"], ["yarn", "MAPREDUCE"], ["Spar"], [" Spark"], [""])),
        *({"users": each} for each in (["omar"], ["lena", "carol"], ["Omar"], [""])),
        # Not "team.etl": summaries take a path without its root, as the Fair Scheduler does and this RM does not.
        *({"queues": [each]} for each in ("batch", "default", "root.default", "Default", "root", "")),
        *(
            {"queues": [each]}
            for each in ("etl", "root.team.etl", "team", "root.team", "tea", "nowhere", "root.nowhere")
        ),
        {"queues": ["default", "etl"]},
        *({"applicationTags": each} for each in (["red"], ["blue", "other"], ["RED"], ["Mixed"], ["mixed"], [""])),
        *({"name": each} for each in (*reports, "Killed", "kill", "")),
        *({"scope": each} for each in (pb.ALL, pb.VIEWABLE, pb.OWN)),
        *({"limit": each, "applicationTags": [SHARED_TAG]} for each in (-1, 0, 1, 4, 5, 6)),
        {"limit": 1, "users": ["carol"], "applicationTags": [SHARED_TAG]},
        {"users": ["omar"], "applicationTags": ["red"], "application_states": [pb.KILLED]},
        {"users": ["omar"], "scope": pb.OWN},
        *({field: each} for field in ("start_begin", "start_end", "finish_begin", "finish_end") for each in (-1, 0)),
    ):
        yield str(filters), filters
    for kind, moment in (("start", reports["killed"].startTime), ("finish", reports["killed"].finishTime)):
        for offsets in (
            {"begin": 0},
            {"begin": 1},
            {"end": 0},
            {"end": -1},
            {"begin": 0, "end": 0},
            {"begin": 1, "end": -1},
        ):
            yield f"{kind} {offsets}", {f"{kind}_{edge}": moment + offset for edge, offset in offsets.items()}


async def listings(side):
    seen = []
    for label, filters in list_filters(side.reports):
        for user in ("lena", "omar") if "scope" in filters else ("lena",):
            try:
                listed = await side.driver.acting_as(user).applications(**filters)
                names = sorted(each.name for each in listed.values() if SHARED_TAG in each.applicationTags)
                # Which of them a limit leaves is not defined.
                seen.append((label, user, len(names) if "limit" in filters else names))
            except HadoopError as error:
                seen.append((label, user, error.class_name))
    return seen


async def test_every_filter_lists_what_the_real_rm_lists(hadoop, tmp_path):
    async with same_jobs(tmp_path, hadoop["rich"].active_rm()) as sides:
        used = {field for _, filters in list_filters(sides.real.reports) for field in filters}
        assert used == set(pb.GetApplicationsRequestProto.DESCRIPTOR.fields_by_name)
        theirs = await listings(sides.real)
        assert theirs[0][-1] == sorted(sides.real.reports)
        assert_same(theirs, await listings(sides.simulated))
        assert_same(theirs, await listings(sides.summaries))
        # The one intended difference: an RM compares the caller's whole name with the owner's short one.
        own = [
            await side.driver.acting_as("carol@REALM").applications(scope=pb.OWN, applicationTags=[SHARED_TAG])
            for side in (sides.real, sides.simulated, sides.summaries)
        ]
        assert list(map(len, own)) == [0, 0, 1]


async def test_the_simulations_reservations_answer_as_the_real_ones(hadoop):
    reservation = pb.ReservationIdProto(cluster_timestamp=4321, id=1)
    wanted = {"queue": "plan", "reservation_id": reservation, "reservation_definition": booking()}
    listing = ("listReservations", {"queue": "plan", "reservation_id": ids.reservation_text(reservation)})
    deletion = ("deleteReservation", {"reservation_id": reservation})
    calls = [
        deletion,
        ("submitReservation", wanted | {"queue": "default"}),
        ("submitReservation", wanted | {"reservation_definition": booking() | {"arrival": 1, "deadline": HOUR}}),
        listing,
        ("submitReservation", wanted),
        ("submitReservation", wanted),
        ("submitReservation", wanted | {"reservation_definition": booking(2048)}),
        listing,
        ("listReservations", {"queue": "default"}),
        deletion,
        deletion,
        listing,
        ("submitReservation", wanted),
        listing,
        deletion,
    ]

    async def transcript(driver):
        seen = []
        for method, fields in calls:
            try:
                answer = await driver.call(method, **fields)
                seen.append([(each.user, each.reservation_id) for each in getattr(answer, "reservations", ())])
            except HadoopError as error:
                seen.append((error.class_name, lacks_the_reservation(error), has_none(error)))
        context = launch(["sleep", "600"], queue="plan")
        context.reservation_id.CopyFrom(reservation)
        without_reservation = await driver.submit(context)

        async def ending():
            return (await driver.report(without_reservation)).final_application_status

        return [*seen, await until(ending)]

    async with SimulatedRM(ReservingCluster("rich", plan_queue="plan", queues={"plan": 1.0})) as rm:
        with Driver(hadoop["rich"].client_addresses[0]) as real, Driver(str(rm.address)) as simulated:
            assert_same(await transcript(real), await transcript(simulated))
