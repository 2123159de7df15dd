"""Counts, plain lists, and the lists that Hadoop uses as maps and sets."""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

from google.protobuf.message import Message

from router.core.calls import Call
from router.core.federation import Federation
from router.core.members.member import Member
from router.core.merges.parts import Merge, Parts, StandIn
from yarnproto import pb


async def concatenate(parts: Parts) -> bytes:
    return parts.joined()


async def cluster_metrics(parts: Parts) -> bytes:
    first, *others = map(pb.GetClusterMetricsResponseProto.FromString, parts.answers.values())
    add_fields(first.cluster_metrics, [other.cluster_metrics for other in others])
    return first.SerializeToString()


def add_fields(total: Message, others: list[Any]) -> None:
    """For messages that hold nothing but counts."""
    everyone = [total, *others]
    # A field that no member has set stays unset.
    union = type(total)()
    for each in everyone:
        union.MergeFrom(each)
    for field, _ in union.ListFields():
        setattr(total, field.name, sum(map(attrgetter(field.name), everyone)))


def per_key(entries_field: str, *key_fields: str) -> Merge:
    """One entry per key. Its repeated fields are united, and the first member's other fields stand."""
    key = attrgetter(*key_fields)

    async def merge(parts: Parts) -> bytes:
        response = parts.call.method.response_type.FromString(parts.joined())
        entries = getattr(response, entries_field)
        _unite_repeated_fields(response, skip=entries_field)
        merge_entries(entries, key, _unite_entries)
        return response.SerializePartialToString()

    return merge


def merge_entries(entries: Any, key: Callable[[Any], Hashable], fold: Callable[[list[Any]], None]) -> None:
    """Leaves the first entry of each key in a repeated field, after `fold` has put the others into it."""
    groups: dict[Hashable, list[Any]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    if len(groups) < len(entries):
        for group in groups.values():
            if len(group) > 1:
                fold(group)
        keep_only(entries, [group[0] for group in groups.values()])


def keep_only(entries: Any, kept: list[Any]) -> None:
    count = len(entries)
    entries.extend(kept)
    del entries[:count]


def _unite_entries(group: list[Any]) -> None:
    for other in group[1:]:
        for field, values in other.ListFields():
            if field.is_repeated:
                getattr(group[0], field.name).extend(values)
    _unite_repeated_fields(group[0])


def _unite_repeated_fields(message: Message, skip: str = "") -> None:
    for field, values in message.ListFields():
        if field.is_repeated and field.name != skip:
            distinct = {each.SerializePartialToString() if field.message_type else each: each for each in values}
            keep_only(values, list(distinct.values()))


def _choose_profile(name: str, sizes: list[pb.ResourceProto]) -> pb.ResourceProto:
    # A profile is the size of one container, so members' profiles do not add up.
    choose = min if name == "minimum" else max
    return choose(sizes, key=lambda size: (size.memory, size.virtual_cores))


async def resource_profiles(parts: Parts) -> bytes:
    def fold(group: list[pb.ResourceProfileEntry]) -> None:
        group[0].resources.CopyFrom(_choose_profile(group[0].name, [entry.resources for entry in group]))

    response = pb.GetAllResourceProfilesResponseProto.FromString(parts.joined())
    merge_entries(response.resource_profiles.resource_profiles_map, attrgetter("name"), fold)
    return response.SerializePartialToString()


async def resource_profile(parts: Parts[pb.GetResourceProfileRequestProto]) -> bytes:
    sizes = [pb.GetResourceProfileResponseProto.FromString(answer).resources for answer in parts.answers.values()]
    chosen = _choose_profile(parts.call.message.profile, sizes)
    return pb.GetResourceProfileResponseProto(resources=chosen).SerializePartialToString()


def last_known(fact: str) -> StandIn:
    async def stand_in(federation: Federation, call: Call, member: Member) -> bytes | None:
        return getattr(member.facts, fact) if member.facts.known else None

    return stand_in
