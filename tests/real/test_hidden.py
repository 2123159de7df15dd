"""RMs that hide applications from the router's user: east has the capacity scheduler, and west the fair one."""

import asyncio

import pytest

from localhadoop import Federation, SubClusterSpec
from router.client import launch
from tests.rig import fails_with, until
from yarnproto import errors, pb

pytestmark = pytest.mark.real

HIDING = {"yarn.acl.enable": "true", "yarn.admin.acl": "admin", "yarn.webapp.filter-entity-list-by-user": "true"}
FAIR = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hadoop")
    allocations = directory / "allocations.xml"
    allocations.write_text(
        "<allocations><queue name='root'><aclAdministerApps>admin</aclAdministerApps>"
        "<aclSubmitApps>*</aclSubmitApps><queue name='default'/></queue></allocations>"
    )
    fair = {"yarn.resourcemanager.scheduler.class": FAIR, "yarn.scheduler.fair.allocation.file": str(allocations)}
    queues = {f"yarn.scheduler.capacity.{path}.acl_administer_queue": "admin" for path in ("root", "root.default")}
    specs = [
        SubClusterSpec("east", yarn_site=HIDING, capacity_scheduler=queues),
        SubClusterSpec("west", yarn_site=HIDING | fair),
    ]
    with Federation(directory, specs) as federation:
        yield federation


@pytest.fixture
async def rig(empty_rig, hadoop):
    empty_rig.members = {each.name: each.active_rm().client_address for each in hadoop.sub_clusters}
    await empty_rig.start_router(router_user="router", hold_seconds=30)
    return empty_rig


async def is_killed(driver, application_id):
    """An RM calls the kill of an unmanaged application complete before it is."""
    return (await driver.report(application_id)).yarn_application_state == pb.KILLED


async def accepted(driver, application_id=None):
    context = launch(["true"])
    context.unmanaged_am = True  # It stays ACCEPTED.
    application_id = await driver.submit(context, application_id)
    while (await driver.report(application_id)).yarn_application_state != pb.ACCEPTED:
        await asyncio.sleep(0.05)
    return application_id


@pytest.mark.parametrize("name", ["east", "west"])
async def test_a_drain_waits_for_an_application_that_the_router_may_not_list(rig, name):
    async def has_left(count):
        return (await rig.admin("listWork", id=name)).total == count

    alice = rig.driver(rig.members[name])
    application_id = await accepted(alice)
    assert not await alice.acting_as("router").applications()
    await until(lambda: has_left(1))
    with fails_with(errors.YARN, "still has 1 unfinished"):
        await rig.admin("setIntent", id=name, intent="removed", force=True)
    await alice.kill(application_id)
    await until(lambda: has_left(0))


async def test_one_id_on_both_rms(rig):
    alice, bob = rig.driver(rig.members["east"]), rig.driver(rig.members["west"], "bob")
    application_id = await accepted(bob, await accepted(alice))
    await rig.client.report(application_id)
    with fails_with(errors.YARN, "one of alice in east and one of bob in west"):
        await rig.client.acting_as("admin").kill(application_id)
    await rig.client.acting_as("bob").kill(application_id)
    await until(lambda: is_killed(bob, application_id))
    assert (await alice.report(application_id)).yarn_application_state == pb.ACCEPTED
    await rig.client.kill(application_id)
    await until(lambda: is_killed(alice, application_id))
