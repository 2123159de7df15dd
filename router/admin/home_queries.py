"""Looking up homes."""

from router.admin.sub_clusters import named
from router.core.calls import Call
from router.core.context import Core
from statestore.batching import in_turns
from statestore.records import Home, Placement
from yarnproto import errors, ids
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api

_MOST_LISTED = 10_000


def describe_placement(sub_cluster: str, placement: Placement) -> api.Placement:
    return api.Placement(
        sub_cluster=sub_cluster,
        reason=placement.reason,
        rule=placement.rule,
        policy=placement.policy,
        policy_version=placement.policy_version,
        scores=placement.scores,
        rejected=placement.rejected,
    )


def describe_home(home: Home) -> api.Home:
    return api.Home(
        id=home.id,
        sub_cluster=home.sub_cluster,
        phase=home.phase.name.lower(),
        user=home.summary.user,
        queue=home.summary.queue,
        name=home.summary.name,
        start_ms=home.summary.start_ms,
        placement=describe_placement(home.sub_cluster, home.placement),
    )


async def get_home(core: Core, call: Call[api.HomeQuery]) -> api.Home:
    home_id = ids.canonical(call.message.id)
    home = await core.homes.get(home_id)
    if home is None:
        raise HadoopError(errors.APPLICATION_NOT_FOUND, f"The router has no record of {home_id}.")
    if not core.federation.access.may_see_summary(call.caller, home.summary.user):
        raise HadoopError(errors.ACCESS_CONTROL, f"Only its owner and administrators may see the record of {home_id}.")
    return describe_home(home)


async def list_homes(core: Core, call: Call[api.HomesQuery]) -> api.Homes:
    query = call.message
    member = await named(core.federation, call, query.sub_cluster, even_removed=True)
    limit = min(query.limit or 1000, _MOST_LISTED)
    homes = await core.federation.store.list_homes(member.id, closed=query.closed, limit=limit)
    listed = api.Homes()
    async for some in in_turns(homes, 50):
        listed.homes.extend(map(describe_home, some))
    return listed
