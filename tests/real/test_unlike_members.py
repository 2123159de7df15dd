"""Merges and changes over two real RMs that differ in their scheduler, their features and whom they let in."""

import pytest
import requests

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from router.core.calls import Caller
from router.core.merges.empty_parts import has_none
from router.frontends.rest.adapter import MISSING_HEADER
from tests.real.helpers import at_once, succeeded, wait_for
from tests.rig import fails_with
from yarnproto import errors, pb

pytestmark = pytest.mark.real

FAIR_SCHEDULER = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"
MEMBERS = [
    SubClusterSpec(
        "east",
        yarn_site={
            "yarn.resourcemanager.reservation-system.enable": True,
            "yarn.resourcemanager.resource-profiles.enabled": True,
        },
        capacity_scheduler={"yarn.scheduler.capacity.root.batch.reservable": True},
        core_site={"hadoop.proxyuser.gateway.hosts": "*", "hadoop.proxyuser.gateway.users": "*"},
    ),
    SubClusterSpec(
        "west",
        yarn_site={"yarn.resourcemanager.scheduler.class": FAIR_SCHEDULER},
        core_site={"hadoop.security.authorization": True, "security.applicationclient.protocol.acl.blocked": "bob"},
    ),
]


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop"), MEMBERS) as federation:
        yield federation


@pytest.fixture(scope="module")
def router(hadoop, tmp_path_factory):
    settings = {"administrators": "olga"}
    with RouterProcess(tmp_path_factory.mktemp("router"), *hadoop.router_arguments, settings=settings) as process:
        wait_for(lambda: rest(process.addresses["http"], "GET /metrics").ok)
        yield process


def rest(address, name, user="olga", **options):
    verb, path = name.split()
    return requests.request(verb, f"http://{address}/ws/v1/cluster{path}", params={"user.name": user}, **options)


async def test_what_an_rm_has_none_of_is_an_empty_part(router):
    with Driver(router.rpc) as alice:
        assert (await alice.call("getResourceProfile", profile="default")).resources.memory == 128
        assert (await alice.call("getResourceProfiles")).resource_profiles.resource_profiles_map
        assert not (await alice.call("listReservations", queue="batch", start_time=-1, end_time=-1)).reservations
    for path in (
        "/apps?queue=elsewhere",
        "/reservation/list?queue=batch",
        "/scheduler/bulk-activities?activitiesCount=1",
    ):
        answer = rest(router.addresses["http"], f"GET {path}")
        assert (answer.status_code, answer.headers.get(MISSING_HEADER)) == (200, None), answer.text


async def test_each_of_an_rms_words_for_having_none_is_known(hadoop):
    with Driver(hadoop["east"].client_addresses[0]) as east:
        for method, fields in (("getResourceProfile", {"profile": "none"}), ("listReservations", {"queue": "default"})):
            with fails_with(errors.YARN) as caught:
                await east.call(method, **fields)
            assert has_none(caught.value)


async def test_a_denied_user_gets_the_rest_but_a_refused_proxy_gets_an_error(router):
    with Driver(router.rpc, "bob") as bob:
        assert (await bob.call("getClusterMetrics")).cluster_metrics.num_active_nms == 1
        with fails_with(errors.AUTHORIZATION, "west gave no part of the answer: User: gateway is not allowed"):
            await bob.acting_as(Caller("carol", "gateway")).call("getClusterMetrics")
    answer = rest(router.addresses["http"], "GET /metrics?doAs=carol", "gateway")
    assert (answer.status_code, answer.headers[MISSING_HEADER]) == (403, "west")
    queues = requests.get(f"http://{router.addresses['http']}/console/api/queues?user.name=bob").json()
    assert {part["member"] for queue in queues["queues"] for part in queue["parts"]} == {"east"}


async def test_an_rm_compares_the_whole_name_for_the_scope_own(hadoop):
    with Driver(hadoop["east"].client_addresses[0], "alice@CORP.TEST") as principal:
        application_id = await principal.submit(launch(["true"]))
        assert set(await principal.acting_as("alice").applications(scope=pb.OWN)) == {application_id}
        assert not await principal.applications(scope=pb.OWN)


async def test_a_label_is_removed_only_where_the_caller_says(hadoop, router):
    http, admin = router.addresses["http"], router.addresses["admin_rpc"]

    def labels():
        listed = (rest(each.active_rm().web_address, "GET /get-node-labels").json() for each in hadoop.sub_clusters)
        return ["".join(sorted(label["name"] for label in each.get("nodeLabelInfo", ()))) for each in listed]

    def remove(label, name, **options):
        arguments = ("rmadmin", "-removeFromClusterNodeLabels", label, "-subClusterId", name)
        return lambda: hadoop.yarn(*arguments, address=admin, user="olga", **options)

    assert rest(http, "POST /add-node-labels", json={"nodeLabelInfo": [{"name": name} for name in "abcde"]}).ok
    assert rest(http, "POST /add-node-labels", json={"nodeLabelInfo": [{"name": "f"}], "subClusterId": "east"}).ok
    assert rest(http, "POST /remove-node-labels?labels=d&subClusterId=west").ok
    assert rest(http, "POST /remove-node-labels?labels=e&subCluster=").status_code == 400
    dropped, named, everywhere = at_once(
        remove("a", "west", properties={"yarn.federation.enabled": False}), remove("b", "west"), remove("c", "all")
    )
    assert dropped.returncode and "yarn.federation.enabled=true" in dropped.stderr
    succeeded(named)
    succeeded(everywhere)
    assert labels() == ["abdef", "ae"]
