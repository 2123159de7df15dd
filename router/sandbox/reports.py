"""A simulated sub-cluster's state in the messages of a real RM."""

from collections.abc import Collection

from router.sandbox.scheduler import Scheduler, SimulatedApplication, SimulatedQueue
from yarnproto import pb, resources, states

_FINAL_STATUS = {pb.FINISHED: pb.APP_SUCCEEDED, pb.FAILED: pb.APP_FAILED, pb.KILLED: pb.APP_KILLED}


def resource(memory: int, vcores: int) -> pb.ResourceProto:
    size = pb.ResourceProto(memory=memory, virtual_cores=vcores)
    size.resource_value_map.add(key=resources.MEMORY, value=memory, units="Mi", type=pb.COUNTABLE)
    size.resource_value_map.add(key=resources.VCORES, value=vcores, units="", type=pb.COUNTABLE)
    return size


def application_report(application: SimulatedApplication, cluster_name: str, now_ms: int) -> pb.ApplicationReportProto:
    context, is_running = application.context, application.state == pb.RUNNING
    used = resource(application.memory, application.vcores) if is_running else resource(0, 0)
    ran_ms = (application.finish_ms or now_ms) - application.launch_ms if application.launch_ms else 0
    attempt = -1 if application.state == pb.FAILED and not application.launch_ms else 1
    return pb.ApplicationReportProto(
        applicationId=context.application_id,
        currentApplicationAttemptId=pb.ApplicationAttemptIdProto(
            application_id=context.application_id, attemptId=attempt
        ),
        user=application.user,
        queue=application.queue,
        name=context.application_name,
        applicationType=context.applicationType,
        applicationTags=sorted(context.applicationTags),
        unmanaged_application=context.unmanaged_am,
        priority=pb.PriorityProto(priority=context.priority.priority),
        yarn_application_state=application.state,
        final_application_status=_FINAL_STATUS.get(application.state, pb.APP_UNDEFINED),
        diagnostics=f"{application.diagnostics} Simulated on {cluster_name}; no command was run.".lstrip(),
        host=f"{cluster_name}-0.simulated" if is_running else "N/A",
        rpc_port=-1,
        trackingUrl="N/A",
        originalTrackingUrl="N/A",
        rmClusterId=cluster_name,
        startTime=application.start_ms,
        submitTime=application.start_ms,
        launchTime=application.launch_ms,
        finishTime=application.finish_ms,
        progress=1.0 if application.state in states.FINAL else ran_ms / max(application.run_ms, 1),
        log_aggregation_status=pb.LOG_DISABLED,
        app_resource_Usage=pb.ApplicationResourceUsageReportProto(
            num_used_containers=int(is_running),
            num_reserved_containers=0,
            used_resources=used,
            reserved_resources=resource(0, 0),
            needed_resources=used,
            memory_seconds=application.memory * ran_ms // 1000,
            vcore_seconds=application.vcores * ran_ms // 1000,
        ),
    )


def queue_info(scheduler: Scheduler, path: str, vcores: int, leaves: Collection[SimulatedQueue]) -> pb.QueueInfoProto:
    """For the root or one leaf, without children. `vcores` is the whole cluster's."""
    share = 1.0 if path == "root" else scheduler.queues[path].share
    running, memory, cores = (sum(leaf.allocated[column] for leaf in leaves) for column in range(3))
    waiting, pending_memory, pending_cores = (sum(leaf.pending[column] for leaf in leaves) for column in range(3))
    guaranteed = int(scheduler.memory * share)
    return pb.QueueInfoProto(
        queueName=path.rpartition(".")[2],
        queuePath=path,
        schedulerType="CapacityScheduler",
        capacity=share,
        maximumCapacity=1.0,
        currentCapacity=memory / guaranteed if guaranteed else 0.0,
        state=pb.Q_RUNNING if path == "root" or scheduler.queues[path].is_running else pb.Q_STOPPED,
        accessibleNodeLabels=["*"],
        queueStatistics=pb.QueueStatisticsProto(
            numAppsSubmitted=sum(leaf.submitted for leaf in leaves),
            numAppsRunning=running,
            numAppsPending=waiting,
            allocatedContainers=running,
            allocatedMemoryMB=memory,
            allocatedVCores=cores,
            pendingContainers=waiting,
            pendingMemoryMB=pending_memory,
            pendingVCores=pending_cores,
            availableMemoryMB=max(guaranteed - memory, 0),
            availableVCores=max(int(vcores * share) - cores, 0),
            reservedMemoryMB=0,
            reservedVCores=0,
        ),
    )
