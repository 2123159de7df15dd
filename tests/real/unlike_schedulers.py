"""Three sub-clusters that disagree about most jobs. One gives its queues weights, and one absolute sizes."""

from contextlib import contextmanager

from localhadoop import Federation, SubClusterSpec
from localhadoop.confdir import prefixed
from tests.real.helpers import succeeded

FAIR = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"
ACLS = {"yarn.acl.enable": True, "yarn.admin.acl": "admin,router"}
ADMINISTRATORS = "admin,router"
_OPEN = ("default", "batch", "mapped", "small", "limited", "team", "users", "closed", "tiny", "idle", "few")

CAPACITY_QUEUES = {
    "root.queues": ",".join((*_OPEN, "private")),
    **{f"root.{name}.capacity": "1w" for name in (*_OPEN, "private")},
    **{f"root.{name}.user-limit-factor": 100 for name in (*_OPEN, "private")},
    **{f"root.{name}.acl_submit_applications": "*" for name in _OPEN},
    "maximum-am-resource-percent": 1,
    "root.acl_submit_applications": " ",
    "root.acl_administer_queue": ADMINISTRATORS,
    "root.private.acl_submit_applications": "bob",
    "root.default.state": "STOPPED",
    "root.closed.state": "STOPPED",
    "root.small.maximum-allocation-mb": 512,
    "root.limited.maximum-applications": 1,
    "root.few.maximum-am-resource-percent": 0.01,
    "root.team.queues": "etl",
    "root.team.etl.capacity": "1w",
    "root.team.etl.user-limit-factor": 100,
    "root.users.auto-queue-creation-v2.enabled": True,
    "root.batch.accessible-node-labels": "gpu",
    "queue-mappings": "u:mia:mapped",
}
FAIR_QUEUES = f"""<allocations>
  <queueMaxAMShareDefault>-1</queueMaxAMShareDefault>
  <queue name="root">
    <aclSubmitApps>alice,carol,mia</aclSubmitApps><aclAdministerApps>{ADMINISTRATORS}</aclAdministerApps>
    <queue name="private"/>
    <queue name="tiny"><maxResources>512 mb, 4 vcores</maxResources></queue>
    <queue name="idle"><maxRunningApps>0</maxRunningApps></queue>
    <queue name="zero"><maxResources>0 mb, 0 vcores</maxResources></queue>
    <queue name="closed" type="parent"/>
    <queue name="users" type="parent"/>
    <queue name="small"/><queue name="limited"/><queue name="team"/><queue name="batch"/><queue name="few"/>
  </queue>
</allocations>"""
GPU_QUEUES = {
    **{f"root.{name}.capacity": "[memory=0,vcores=0]" for name in ("default", "batch")},
    "root.batch.accessible-node-labels": "gpu",
    "root.batch.accessible-node-labels.gpu.capacity": "[memory=8192,vcores=8]",
    "root.accessible-node-labels.gpu.capacity": 100,
    **{f"root.{name}.maximum-applications": 100 for name in ("default", "batch")},
    "root.default.accessible-node-labels": " ",
    "root.acl_administer_queue": ADMINISTRATORS,
}


@contextmanager
def unlike_schedulers(directory):
    """`capacity` defines the label gpu and has no such node. The only node of `gpu` has that label."""
    (allocations := directory / "allocations.xml").write_text(FAIR_QUEUES)
    fair = {"yarn.resourcemanager.scheduler.class": FAIR, "yarn.scheduler.fair.allocation.file": str(allocations)}
    fair["yarn.scheduler.increment-allocation-mb"] = 64
    specs = [
        SubClusterSpec(
            "capacity",
            node_vcores=32,
            yarn_site=ACLS,
            capacity_scheduler=prefixed("yarn.scheduler.capacity", CAPACITY_QUEUES),
        ),
        SubClusterSpec("fair", node_memory_mb=4096, node_vcores=32, yarn_site=ACLS | fair),
        SubClusterSpec("gpu", yarn_site=ACLS, capacity_scheduler=prefixed("yarn.scheduler.capacity", GPU_QUEUES)),
    ]
    with Federation(directory / "hadoop", specs) as hadoop:

        def rmadmin(name, *arguments):
            succeeded(hadoop.yarn("rmadmin", *arguments, address=hadoop[name].admin_addresses[0], user="admin"))

        for name in ("capacity", "gpu"):
            rmadmin(name, "-addToClusterNodeLabels", "gpu")
        rmadmin("gpu", "-replaceLabelsOnNode", "127.0.0.1=gpu localhost=gpu")
        yield hadoop
