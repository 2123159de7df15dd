"""`yarn routeradmin`: Hadoop's commands for members, queue policies and records."""

import asyncio
import math
from collections.abc import Sequence
from datetime import UTC, datetime

from policies.parsing import MAX_CHARACTERS, Catalog, parse
from router.admin import policy_versions, routeradmin_rules
from router.admin.intents import record_intent
from router.admin.refusals import refused
from router.admin.routeradmin_rules import POLICY_OF_MANAGER, QueuePolicy
from router.admin.sub_clusters import named
from router.core.calls import Call
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes.new_ids import may_be_trusted
from router.core.members.member import Member
from statestore.records import Intent, SubClusterState
from statestore.store import Swap
from yarnproto import ids
from yarnproto.pb import admin_pb2 as api
from yarnproto.pb import rm_admin_pb2 as hadoop


def _state(member: Member) -> str:
    """The nearest of Hadoop's states."""
    if member.silence is not None:
        return SubClusterState.LOST
    if member.info.intent != Intent.ACTIVE:
        return SubClusterState.DECOMMISSIONING
    return SubClusterState.UNHEALTHY if member.sickness else member.info.state


def _last_heard(federation: Federation, member: Member) -> str:
    moment_ms = federation.store.now_ms() if member.silence is None else member.info.last_heartbeat_ms
    return datetime.fromtimestamp(moment_ms // 1000, UTC).isoformat() if moment_ms else "-"


async def list_sub_clusters(core: Core, call: Call) -> hadoop.GetSubClustersResponseProto:
    response = hadoop.GetSubClustersResponseProto()
    for member in core.federation.members:
        heard = _last_heard(core.federation, member)
        response.subClusters.add(subClusterId=member.id, subClusterState=_state(member), lastHeartBeatTime=heard)
    return response


async def deregister_sub_cluster(
    core: Core, call: Call[hadoop.DeregisterSubClusterRequestProto]
) -> hadoop.DeregisterSubClusterResponseProto:
    """As in Hadoop, it touches only members that have gone quiet."""
    federation, wanted = core.federation, call.message.subClusterId
    response = hadoop.DeregisterSubClusterResponseProto()
    for member in [await named(federation, call, wanted)] if wanted else federation.members:
        is_lost = member.silence is not None
        if is_lost and member.info.intent == Intent.ACTIVE:
            await record_intent(federation, call, member, Intent.CORDONED)
        response.deregisterSubClusters.add(
            subClusterId=member.id,
            deregisterState="SUCCESS" if is_lost else "FAILED",
            lastHeartBeatTime=_last_heard(federation, member),
            information="Cordoned until `yarn-router subcluster uncordon`." if is_lost else "Its RM is answering.",
            subClusterState=_state(member),
        )
    return response


def _queue_policy(queue: str, weights: str, manager: str) -> QueuePolicy:
    policy = POLICY_OF_MANAGER.get(manager.rpartition(".")[2] or "WeightedHomePolicyManager")
    if policy is None or not queue.strip():
        raise ValueError(f"give a queue, and one of the policy managers {', '.join(POLICY_OF_MANAGER)}")
    try:
        shares = {name.strip(): float(share) for name, share in (pair.split(":") for pair in weights.split(","))}
    except ValueError:
        raise ValueError(f"{weights!r} is not a list of weights such as east:0.7,west:0.3") from None
    # The command sends the uniform manager unless it is configured, but whoever gave weights wants them used.
    return QueuePolicy(queue.strip(), "weighted" if policy == "uniform" else policy, shares)


async def _change(core: Core, call: Call, given: Sequence[tuple[str, str, str]], delete: Sequence[str] = ()) -> str:
    """Each that is given has the arguments of `_queue_policy`."""
    federation = core.federation
    if sum(len(queue) + len(weights) for queue, weights, _ in given) + sum(map(len, delete)) > MAX_CHARACTERS:
        raise ValueError(f"a policy may have {MAX_CHARACTERS:,} characters")
    save = await asyncio.to_thread(lambda: [_queue_policy(*each) for each in given])
    old = await policy_versions.current(federation)
    text = await asyncio.to_thread(routeradmin_rules.edited, old.text, federation.policy.catalog, save, delete)
    comment = f"yarn routeradmin: {', '.join([*(each.queue for each in save), *delete])}"
    change = api.PolicyChange(text=text, comment=comment, expected_version=old.version)
    changed = await policy_versions.apply(federation, call, change)
    return f"Policy version {changed.new_version} is in force{'' if changed.diff else ', unchanged'}."


async def save_policy(
    core: Core, call: Call[hadoop.SaveFederationQueuePolicyRequestProto]
) -> hadoop.SaveFederationQueuePolicyResponseProto:
    request = call.message
    saved = request.queue, request.federationQueueWeight.routerWeight, request.policyManagerClassName
    return hadoop.SaveFederationQueuePolicyResponseProto(message=await _change(core, call, [saved]))


async def save_policies(
    core: Core, call: Call[hadoop.BatchSaveFederationQueuePoliciesRequestProto]
) -> hadoop.BatchSaveFederationQueuePoliciesResponseProto:
    given = call.message.federationQueueWeights
    saved = [(each.queue, each.routerWeight, each.policyManagerClassName) for each in given]
    return hadoop.BatchSaveFederationQueuePoliciesResponseProto(message=await _change(core, call, saved))


async def delete_policies(
    core: Core, call: Call[hadoop.DeleteFederationQueuePoliciesRequestProto]
) -> hadoop.DeleteFederationQueuePoliciesResponseProto:
    message = await _change(core, call, [], call.message.queues)
    return hadoop.DeleteFederationQueuePoliciesResponseProto(message=message)


async def list_policies(
    core: Core, call: Call[hadoop.QueryFederationQueuePoliciesRequestProto]
) -> hadoop.QueryFederationQueuePoliciesResponseProto:
    """The rules that give weights for a queue."""
    stored = await policy_versions.current(core.federation)
    return await asyncio.to_thread(_page_of_weights, stored.text, core.federation.policy.catalog, call.message)


def _page_of_weights(
    text: str, catalog: Catalog, query: hadoop.QueryFederationQueuePoliciesRequestProto
) -> hadoop.QueryFederationQueuePoliciesResponseProto:
    wanted = {routeradmin_rules.pattern_for(queue) for queue in (query.queue, *query.queues) if queue}
    found = [
        hadoop.FederationQueueWeightProto(
            queue=queue, routerWeight=",".join(f"{name}:{share:g}" for name, share in weights.items()), amrmWeight="-"
        )
        for rule in parse(text, catalog, is_stored=True).rules
        if (queue := routeradmin_rules.queue_of(rule)) and (weights := rule.weights)
        if not wanted or queue in wanted
    ]
    size, page = max(query.pageSize, 1), max(query.currentPage, 1)
    return hadoop.QueryFederationQueuePoliciesResponseProto(
        totalSize=len(found),
        totalPage=math.ceil(len(found) / size),
        currentPage=page,
        pageSize=size,
        federationQueueWeights=found[(page - 1) * size : page * size],
    )


async def delete_application(
    core: Core, call: Call[hadoop.DeleteFederationApplicationRequestProto]
) -> hadoop.DeleteFederationApplicationResponseProto:
    call.is_about(ids.canonical(call.message.application.strip()))
    home = await core.homes.get(call.key)
    if home is None:
        raise refused(f"The router has no record of {call.key}.")
    # Without its record, a repeated submit could start it again in another sub-cluster.
    if may_be_trusted(call.key, core.federation.store.now_ms()):
        raise refused(f"{call.key} is less than an hour old, so a client may still send it again.")
    if not home.phase.is_closed or await core.federation.store.swap_home(Swap(home.id, home.nonce, None)):
        raise refused(f"{call.key} has not been seen to end. Kill it first.")
    return hadoop.DeleteFederationApplicationResponseProto(message=f"The record of {call.key} is deleted.")
