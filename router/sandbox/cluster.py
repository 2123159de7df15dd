"""A simulated sub-cluster's answers to the client protocol."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count, islice
from typing import Any

from google.protobuf.message import Message

from router.core.calls import Answer, Caller
from router.core.homes import summaries
from router.core.methods import METHODS
from router.sandbox import reports
from router.sandbox.scheduler import Scheduler, SimulatedApplication
from yarnproto import errors, ids, pb, resources, states
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.queue_paths import full_path

_MAX_TAGS = 10


class RMStatus:
    """What a cluster and its web pages know of one of its RMs."""

    cluster: SimulatedCluster
    address = admin_address = web_address = Address("127.0.0.1", 0)  # Any port, until it has started.
    is_active = False


class SimulatedCluster:
    def __init__(
        self,
        name: str,
        *,
        nodes: int = 4,
        node_memory: int = 8192,
        node_vcores: int = 8,
        queues: Mapping[str, float] | None = None,
        node_labels: Sequence[str] = (),
        keep_finished: int = 1000,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.name = name
        self.nodes = nodes
        self.resource_managers: list[RMStatus] = []
        self.node_size = reports.resource(node_memory, node_vcores)
        self.node_labels = node_labels
        self.scheduler = Scheduler(nodes * node_memory, queues or {"default": 1.0}, clock, keep_finished)
        self.applications = self.scheduler.applications
        # How often each id was taken on. Unlike `applications`, this forgets nothing.
        self.starts: Counter[str] = Counter()
        self.timestamp = self.scheduler.now_ms
        self._sequence = count(1)
        self.handlers: dict[str, Callable[[Caller, Any], Message | bytes]] = {
            "getNewApplication": self._new_application,
            "submitApplication": self._submit,
            "getApplicationReport": self._report,
            "forceKillApplication": self._kill,
            "getApplications": self._list,
            "getClusterMetrics": self._metrics,
            "getClusterNodes": self._nodes,
            "getQueueInfo": self._queue_info,
            "getQueueUserAcls": self._queue_acls,
            "getClusterNodeLabels": self._labels,
            "getResourceTypeInfo": self._resource_types,
            "getResourceProfiles": self._profiles,
            "getResourceProfile": self._profiles,
        }

    def answer(self, method: str, caller: Caller, request: bytes) -> Answer:
        if method not in self.handlers:
            return HadoopError(errors.YARN, f"A simulated ResourceManager does not offer {method}.")
        self.scheduler.advance()
        try:
            response = self.handlers[method](caller, METHODS[method].request_type.FromString(request))
        except HadoopError as error:
            return error
        return response if isinstance(response, bytes) else response.SerializeToString()

    def report(self, application: SimulatedApplication) -> pb.ApplicationReportProto:
        return reports.application_report(application, self.name, self.scheduler.now_ms)

    def _new_application(self, caller: Caller, request: Message) -> Message:
        new_id = pb.ApplicationIdProto(cluster_timestamp=self.timestamp, id=next(self._sequence))
        return pb.GetNewApplicationResponseProto(application_id=new_id, maximumCapability=self.node_size)

    def _submit(self, caller: Caller, request: pb.SubmitApplicationRequestProto) -> bytes:
        context = request.application_submission_context
        if ids.application_text(context.application_id) in self.applications:
            return b""
        if len(context.applicationTags) > _MAX_TAGS:
            raise HadoopError(errors.YARN, f"An application may have at most {_MAX_TAGS} tags.")
        size = next((each.capability for each in context.am_container_resource_request), context.resource)
        if context.unmanaged_am:
            size = pb.ResourceProto()
        elif name := resources.excess(resources.amounts(size), resources.amounts(self.node_size)):
            raise HadoopError(errors.INVALID_RESOURCE_REQUEST, f"The master asks for more {name} than a node has.")
        elif context.node_label_expression not in ("", *self.node_labels):
            raise HadoopError(errors.INVALID_LABEL_REQUEST, f"No label {context.node_label_expression!r} exists.")
        queue = path if (path := full_path(context.queue or "default")) in self.scheduler.queues else context.queue
        application = SimulatedApplication(
            context, caller.short_name, queue, size.memory, size.virtual_cores, self.scheduler.now_ms
        )
        self.starts[application.id] += 1
        self.scheduler.add(application)
        return b""

    def _find(self, proto_id: pb.ApplicationIdProto) -> SimulatedApplication:
        application_id = ids.application_text(proto_id)
        if application_id not in self.applications:
            raise HadoopError(
                errors.APPLICATION_NOT_FOUND, f"Simulated sub-cluster {self.name} has no {application_id}."
            )
        return self.applications[application_id]

    def _report(self, caller: Caller, request: pb.GetApplicationReportRequestProto) -> Message:
        return pb.GetApplicationReportResponseProto(application_report=self.report(self._find(request.application_id)))

    def _kill(self, caller: Caller, request: pb.KillApplicationRequestProto) -> Message:
        application = self._find(request.application_id)
        was_over = application.state in states.FINAL
        self.scheduler.end(application, pb.KILLED, f"Killed by {caller.user}. {request.diagnostics}".rstrip())
        return pb.KillApplicationResponseProto(is_kill_completed=was_over or application.context.unmanaged_am)

    def _list(self, caller: Caller, request: pb.GetApplicationsRequestProto) -> Message:
        passes, wanted = summaries.list_filter(request, caller.user), set(request.application_states)
        starts = summaries.start_range(request)
        candidates = (each for each in self.applications.values() if starts[0] <= each.start_ms <= starts[1])
        every = (self.report(each) for each in candidates if not wanted or each.state in wanted)
        limit = max(request.limit, 0) if request.HasField("limit") else None
        listed = islice((report for report in every if passes(summaries.of_report(report))), limit)
        return pb.GetApplicationsResponseProto(applications=listed)

    def _metrics(self, caller: Caller, request: Message) -> Message:
        counts = dict.fromkeys(pb.YarnClusterMetricsProto.DESCRIPTOR.fields_by_name, 0)
        counts |= {"num_node_managers": self.nodes, "num_active_nms": self.nodes}
        return pb.GetClusterMetricsResponseProto(cluster_metrics=pb.YarnClusterMetricsProto(**counts))

    def _nodes(self, caller: Caller, request: pb.GetClusterNodesRequestProto) -> pb.GetClusterNodesResponseProto:
        response = pb.GetClusterNodesResponseProto()
        if self.nodes and (not request.nodeStates or pb.NS_RUNNING in request.nodeStates):
            totals = self._describe_queue("root").queueStatistics
            used = reports.resource(totals.allocatedMemoryMB // self.nodes, totals.allocatedVCores // self.nodes)
            for number in range(self.nodes):
                response.nodeReports.add(
                    nodeId=pb.NodeIdProto(host=f"{self.name}-{number}.simulated", port=8041),
                    # A node's settings are read from there.
                    httpAddress=str(self.resource_managers[0].web_address) if self.resource_managers else None,
                    rackName="/default-rack",
                    node_state=pb.NS_RUNNING,
                    capability=self.node_size,
                    used=used,
                    numContainers=totals.allocatedContainers // self.nodes,
                    last_health_report_time=self.scheduler.now_ms,
                )
        return response

    def _describe_queue(self, path: str) -> pb.QueueInfoProto:
        leaves = [queue for queue in self.scheduler.queues.values() if path == "root"] or [self.scheduler.queues[path]]
        return reports.queue_info(self.scheduler, path, self.nodes * self.node_size.virtual_cores, leaves)

    def _queue_info(self, caller: Caller, request: pb.GetQueueInfoRequestProto) -> Message:
        path = full_path(request.queueName)
        if path != "root" and path not in self.scheduler.queues:
            return pb.GetQueueInfoResponseProto()
        queue = self._describe_queue(path)
        if path == "root" and request.includeChildQueues:
            queue.childQueues.extend(map(self._describe_queue, self.scheduler.queues))
        if request.includeApplications:
            unfinished = (each for each in self.applications.values() if each.state not in states.FINAL)
            queue.applications.extend(self.report(each) for each in unfinished if path in ("root", each.queue))
        return pb.GetQueueInfoResponseProto(queueInfo=queue)

    def _queue_acls(self, caller: Caller, request: Message) -> Message:
        response = pb.GetQueueUserAclsInfoResponseProto()
        for path in ("root", *self.scheduler.queues):
            response.queueUserAcls.add(queueName=path, userAcls=[pb.QACL_SUBMIT_APPLICATIONS, pb.QACL_ADMINISTER_QUEUE])
        return response

    def _labels(self, caller: Caller, request: Message) -> Message:
        labels = [pb.NodeLabelProto(name=name, isExclusive=True) for name in self.node_labels]
        return pb.GetClusterNodeLabelsResponseProto(deprecatedNodeLabels=self.node_labels, nodeLabels=labels)

    def _resource_types(self, caller: Caller, request: Message) -> Message:
        response = pb.GetAllResourceTypeInfoResponseProto()
        for entry in self.node_size.resource_value_map:
            response.resource_type_info.add(name=entry.key, units=entry.units, type=entry.type)
        return response

    def _profiles(self, caller: Caller, request: Message) -> Message:
        raise HadoopError(errors.FEATURE_NOT_ENABLED, "A simulated ResourceManager has no resource profiles.")
