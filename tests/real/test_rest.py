"""REST through the router, held to a real RM's own answers, and used by real tools."""

import asyncio
import json
import re
import subprocess
import time

import pytest
import requests
import xmltodict
from yarn_api_client import ResourceManager
from yarn_api_client.auth import SimpleAuth

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from router.core.homes import summaries
from router.core.homes.search import Sighting
from router.frontends.rest.formats import listed as as_list
from router.frontends.rest.methods import REST_METHODS
from tests.commands import yarn_router
from tests.real.helpers import succeeded, wait_for
from tests.real.same_jobs import SHARED_TAG, TEAM_QUEUES, same_jobs
from yarnproto import ids

pytestmark = pytest.mark.real

RESERVABLE = {
    "yarn_site": {"yarn.resourcemanager.reservation-system.enable": True},
    "capacity_scheduler": {
        "yarn.scheduler.capacity.root.queues": "default,batch,team",
        "yarn.scheduler.capacity.root.batch.capacity": 40,
        "yarn.scheduler.capacity.root.batch.reservable": True,
        **TEAM_QUEUES,
    },
}
# These move between two calls, and some with the load of the machine.
CLOCKS = re.compile(
    "[sS]econds|elapsedTime|timestamp|dateTime|[uU]tiliz|Busy|lastHealthUpdate|^health$|QueueSize|[aA]ctivities|PerSecond"
)


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    specs = [SubClusterSpec("east", ha=True, **RESERVABLE), SubClusterSpec("west", node_memory_mb=24576, **RESERVABLE)]
    with Federation(tmp_path_factory.mktemp("hadoop"), specs) as federation:
        yield federation


def call(address, name, form="json", user="root", **options):
    verb, path = name.split(" ")
    headers = {"Accept": f"application/{form}", **options.pop("headers", {})}
    url = f"http://{address}/ws/v1/cluster{path}"
    return requests.request(verb, url, params={"user.name": user}, headers=headers, allow_redirects=False, **options)


def steady(value):
    if isinstance(value, dict):
        return {key: steady(each) for key, each in value.items() if not CLOCKS.search(key)}
    return sorted(map(steady, value), key=repr) if isinstance(value, list) else value


def tree_of(response):
    text = response.text
    return xmltodict.parse(text) if text.startswith("<?xml") else json.loads(text) if text.startswith("{") else text


def parsed(response):
    return response.status_code, steady(tree_of(response))


def job(application_id, command="sleep 3600"):
    spec = {
        "commands": {"command": f"{command} 1><LOG_DIR>/stdout"},
        "environment": {"entry": [{"key": "A", "value": "b"}]},
    }
    return {"application-id": application_id, "am-container-spec": spec, "resource": {"memory": 128, "vCores": 1}}


def test_yarn_api_client_and_hadoops_logs_and_top(hadoop, router, tmp_path):
    yarn = ResourceManager([f"http://{router.addresses['http']}"], auth=SimpleAuth("alice"))
    yarn.cluster_information()
    submitted = {}
    for member in ("east", "west"):
        (tmp_path / "pin.toml").write_text(f"[[rule]]\ntargets = '{member}'")
        yarn_router(
            "policy",
            "apply",
            tmp_path / "pin.toml",
            "--router",
            router.grpc,
            "--token-file",
            router.directory / "admin-token",
        )
        submitted[member] = yarn.cluster_new_application().data["application-id"]
        command = "echo $A $HOME_RM1_SCHEDULER 1><LOG_DIR>/said; sleep 3600"
        yarn.cluster_submit_application(job(submitted[member], command))
    listed = yarn.cluster_applications(user="alice").data["apps"]["app"]
    assert {each["rmClusterId"]: each["id"] for each in listed} == submitted
    assert yarn.cluster_metrics().data["clusterMetrics"]["totalMB"] == 8192 + 24576
    assert yarn.cluster_scheduler_queue("default")["absoluteCapacity"] == 50
    assert len(yarn.cluster_nodes().data["nodes"]["node"]) == 2

    site = yarn_router("client-config", router.rpc, "--http-port", router.addresses["http"].rpartition(":")[2]).stdout
    for member, application_id in submitted.items():
        wait_for(lambda: list(hadoop[member].node_manager.container_logs.glob(f"{application_id}/*/said")))  # noqa: B023
        logs = hadoop.yarn(
            "logs", "-applicationId", application_id, "-am", "ALL", "-log_files", "said", yarn_site=site, user="alice"
        )
        assert f"b {hadoop[member].scheduler_addresses[0]}" in succeeded(logs).stdout

    top, screen = hadoop.yarn_command("top", "-rows", "40", "-cols", "200", yarn_site=site), tmp_path / "screen"
    with screen.open("w") as output:
        process = subprocess.Popen(top.argv, env=top.env | {"TERM": "xterm"}, stdin=subprocess.PIPE, stdout=output)
    try:
        wait_for(lambda: all(each in screen.read_text() for each in submitted.values()))
    finally:
        process.kill()
        process.communicate()
    assert re.search(r"up 0d, 0:\d+.*2 total, 2 active", screen.read_text(), re.DOTALL)

    for application_id in submitted.values():
        yarn.cluster_application_kill(application_id)
        wait_for(lambda: yarn.cluster_application_state(application_id).data["state"] == "KILLED")  # noqa: B023


def test_every_read_equals_the_rms_own(hadoop, tmp_path):
    direct = hadoop["east"].active_rm().web_address
    with RouterProcess(tmp_path, *hadoop.router_arguments[:2]) as router:
        routed = router.addresses["http"]
        application_id = call(routed, "POST /apps/new-application").json()["application-id"]
        body = xmltodict.unparse({"application-submission-context": job(application_id)})
        assert call(routed, "POST /apps", data=body, headers={"Content-Type": "application/xml"}).status_code == 202
        app = wait_for(
            lambda: (found := call(direct, f"GET /apps/{application_id}").json()["app"])["launchTime"] and found
        )
        number = application_id.removeprefix("application_")
        good = {
            "app": application_id,
            "attempt": f"appattempt_{number}_000001",
            "id": app["amContainerLogs"].split("/")[-2],
            "node": app["masterNodeId"],
            "type": "LIFETIME",
            "queue": "default",
        }
        bad = {"app": "application_1_0001", "attempt": "appattempt_1_0001_000001", "node": "none:1", "queue": "none"}
        queries = {"/reservation/list": "?queue=batch", "/scheduler/bulk-activities": "?activitiesCount=1"}
        reads = [each.name for each in REST_METHODS if each.name.startswith("GET")]
        reads += ["GET /apps?states=accepted&user=root&limit=1", "GET /apps?limit=x", "GET /nodes?states=LOST"]
        names = {name.format_map(values) + queries.get(name[4:], "") for name in reads for values in (good, good | bad)}
        for name in sorted(names):
            for form in ("json", "xml"):
                assert parsed(call(routed, name, form)) == parsed(call(direct, name, form)), (name, form)
        for form in ("json", "xml"):
            for name in ("POST /apps/new-application", "POST /reservation/new-reservation"):
                answers = [re.sub(r"_\d+_\d+", "", str(parsed(call(each, name, form)))) for each in (routed, direct)]
                assert answers[0] == answers[1]
        call(routed, f"PUT /apps/{application_id}/state", json={"state": "KILLED"})


def test_changes_and_merges_over_two_members(hadoop, router):
    routed = router.addresses["http"]
    own = [each.active_rm().web_address for each in hadoop.sub_clusters]
    nodes = [call(each, "GET /nodes").json()["nodes"]["node"][0]["id"] for each in own]
    assert call(routed, "POST /add-node-labels", json={"nodeLabelInfo": [{"name": "ssd"}]}).status_code == 200
    assert call(routed, f"POST /nodes/{nodes[0]}/replace-labels?labels=ssd").status_code == 200
    change = {"nodeToLabels": [{"nodeId": nodes[1], "labels": ["ssd"]}]}
    assert call(routed, "POST /replace-node-to-labels", json=change).status_code == 200
    for form in ("json", "xml"):
        mappings = call(routed, "GET /label-mappings", form).text
        assert all(each in mappings for each in (*nodes, "32768")) and mappings.count("ssd") == 1
    for node in nodes:
        assert call(routed, f"GET /nodes/{node}/get-labels").json()["nodeLabelInfo"][0]["name"] == "ssd"
        call(routed, f"POST /nodes/{node}/replace-labels")
    assert call(routed, "POST /remove-node-labels?labels=ssd&subCluster=all").status_code == 200

    def outline(value):
        if isinstance(value, dict):
            return {key: outline(each) for key, each in value.items() if key != "users"}
        return outline(value[0]) if isinstance(value, list) else type(value)

    for name in ("GET /metrics", "GET /scheduler", "GET /appstatistics", "GET /nodes", "GET /get-rm-node-labels"):
        for form in ("json", "xml"):
            assert outline(parsed(call(routed, name, form))[1]) == outline(parsed(call(own[1], name, form))[1]), name

    reservation_id = re.search(r"reservation_\d+_\d+", call(routed, "POST /reservation/new-reservation").text)[0]
    start = int(time.time() + 3600) * 1000
    request = {
        "duration": 60_000,
        "num-containers": 1,
        "min-concurrency": 1,
        "capability": {"memory": 128, "vCores": 1},
    }
    wanted = {"reservation-request-interpreter": 0, "reservation-request": [request]}
    definition = {
        "arrival": start,
        "deadline": start + 600_000,
        "reservation-name": "r",
        "reservation-requests": wanted,
    }
    context = {"queue": "batch", "reservation-id": reservation_id, "reservation-definition": definition}
    wait_for(lambda: call(routed, "POST /reservation/submit", json={"reservation-submission-context": context}).ok)
    assert [reservation_id in call(each, "GET /reservation/list?queue=batch").text for each in own].count(True) == 1
    assert reservation_id in call(routed, "GET /reservation/list?queue=batch").text
    deletion = {"reservation-delete-context": {"reservation-id": reservation_id}}
    assert call(routed, "POST /reservation/delete", json=deletion).ok


@pytest.fixture(scope="module")
async def sides(hadoop, tmp_path_factory):
    async with same_jobs(tmp_path_factory.mktemp("router"), hadoop["west"].active_rm()) as found:
        yield found


QUERIES = """
    state=killed states=ACCEPTED states=killed,FAILED states=KILLED&states=FAILED state=ACCEPTED&states=FAILED
    state=KILLED&state=FAILED state=KILLED,FAILED states=%20KILLED,,FAILED states=FINISHED states= states=none
    finalStatus=KILLED finalStatus=UNDEFINED finalStatus=SUCCEEDED finalStatus=killed finalStatus=none finalStatus=
    user=omar user=Omar user=lena,omar user=lena&user=omar user=
    queue=etl queue=root.team.etl queue=team queue=default queue=root queue=batch queue=default,etl queue=none queue=
    applicationTypes=sPARK applicationTypes=yarn,%20MAPREDUCE applicationTypes=yarn&applicationTypes=spark
    applicationTypes=Spar applicationTypes=
    applicationTags=red applicationTags=RED applicationTags=blue,other applicationTags=other&applicationTags=blue
    applicationTags=Mixed applicationTags=mixed applicationTags=
    name=killed name=Killed name=kill name=Odd%20%3Cname%3E%20%26%20%22%C3%A9%22 name=
    user=omar&applicationTags=red&states=KILLED deSelects=resourceRequests unknown=1
"""
LIMITS = ("1", "4", "6", "0", "-1", "x", "1.5", "", "1&user=carol", str(2**63))


def list_queries(reports):
    """Pairs of a label and a query. The label leaves out times, which are each RM's own."""
    yield from ((each, each) for each in QUERIES.split())
    yield from ((f"limit={each}", f"limit={each}&applicationTags={SHARED_TAG}") for each in LIMITS)
    for kind, moment in (("started", reports["killed"].startTime), ("finished", reports["killed"].finishTime)):
        for offsets in (
            {"Begin": 0},
            {"Begin": 1},
            {"End": 0},
            {"End": -1},
            {"Begin": 0, "End": 0},
            {"Begin": 1, "End": -1},
        ):
            yield f"{kind} {offsets}", "&".join(f"{kind}Time{edge}={moment + by}" for edge, by in offsets.items())
        for query in (f"{kind}Time{edge}={value}" for edge in ("Begin", "End") for value in ("0", "-1", "x", "")):
            yield query, query


def listed_jobs(response):
    """By name. Other tests' applications are left out."""
    every = as_list((tree_of(response)["apps"] or {}).get("app"))
    return {each["name"]: each for each in every if SHARED_TAG in (each["applicationTags"] or "")}


def listings(side):
    seen = {}
    for label, query in list_queries(side.reports):
        response = call(side.web_address, f"GET /apps?{query}")
        names = sorted(listed_jobs(response)) if response.ok else []
        # To the router, an RM that lacks the queue has an empty part of the list.
        status = 200 if "Unknown queue: " in response.text else response.status_code
        # Which of them a limit leaves is not defined.
        seen[label] = status, len(names) if "limit" in query else names
    return seen


async def test_every_filter_lists_what_the_real_rm_lists(sides):
    theirs = listings(sides.real)
    assert theirs["unknown=1"] == (200, sorted(sides.real.reports))
    assert await asyncio.to_thread(listings, sides.simulated) == theirs
    assert await asyncio.to_thread(listings, sides.summaries) == theirs


# All that a summary holds, under its names in REST. Times are each RM's own.
DESCRIBING = "id user name queue state finalStatus applicationType applicationTags unmanagedApplication priority"
TIMES = "startedTime finishedTime"


def assert_same_application(theirs, ours, equal_fields):
    """Ours may leave fields out, but those that it has are the RM's, with values of the same type."""
    assert {key: type(theirs.get(key)) for key in ours} == {key: type(each) for key, each in ours.items()}
    assert [ours[key] for key in equal_fields] == [theirs[key] for key in equal_fields]


async def answer(address, name, form, **options):
    return await asyncio.to_thread(call, address, name, form, **options)


async def assert_same_pages(real_address, address, report, form, equal_fields):
    page = f"/apps/{ids.application_text(report.applicationId)}"
    theirs, ours = [tree_of(await answer(each, f"GET {page}", form)) for each in (real_address, address)]
    assert_same_application(theirs["app"], ours["app"], equal_fields)
    calls = [(f"GET {page}/state", {})]
    if report.finishTime:
        calls.append((f"PUT {page}/state", {"json": {"state": "KILLED"}}))
    for name, options in calls:
        theirs, ours = [parsed(await answer(each, name, form, **options)) for each in (real_address, address)]
        assert ours == theirs, name


@pytest.mark.parametrize("form", ["json", "xml"])
async def test_the_simulated_rm_writes_the_real_ones_shapes(sides, form):
    for report in sides.real.reports.values():
        await assert_same_pages(sides.real.web_address, sides.simulated.web_address, report, form, DESCRIBING.split())


@pytest.mark.parametrize("form", ["json", "xml"])
async def test_summaries_are_listed_in_the_real_rms_shapes(sides, form):
    addresses = sides.real.web_address, sides.summaries.web_address
    theirs, ours = [listed_jobs(await answer(each, "GET /apps", form)) for each in addresses]
    assert ours.keys() == sides.real.reports.keys()
    for name in ours:
        assert_same_application(theirs[name], ours[name], f"{DESCRIBING} {TIMES}".split())
    theirs, ours = [parsed(await answer(each, "GET /apps?name=nobody", form)) for each in addresses]
    assert ours == theirs


@pytest.mark.parametrize("form", ["json", "xml"])
async def test_a_forgotten_application_is_recalled_in_the_real_rms_shapes(sides, rig, form):
    report = sides.real.reports["killed"]
    sighting = Sighting(rig.federation.by_id["east"], summaries.of_report(report))
    await rig.server.dispatcher.core.homes.adopt(ids.application_text(report.applicationId), sighting)
    equal_fields = f"{DESCRIBING} {TIMES} elapsedTime".split()
    await assert_same_pages(sides.real.web_address, rig.server.http, report, form, equal_fields)


@pytest.mark.parametrize("form", ["json", "xml"])
async def test_a_new_application_over_a_simulated_rm_is_the_real_ones(hadoop, rig, form):
    """The real east has the nodes that a simulated sub-cluster has by default."""
    addresses = hadoop["east"].active_rm().web_address, rig.server.http
    theirs, ours = [parsed(await answer(each, "POST /apps/new-application", form)) for each in addresses]
    assert re.sub(r"_\d+_\d+", "", str(ours)) == re.sub(r"_\d+_\d+", "", str(theirs))
