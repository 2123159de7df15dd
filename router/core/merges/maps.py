"""Counts, plain lists, and the lists that Hadoop uses as maps and sets."""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, cast

from google.protobuf.message import Message

from router.core.calls import Call
from router.core.federation import Federation
from router.core.members.member import Member
from router.core.merges.breaks import Breaks
from router.core.merges.parts import Merge, Parts, StandIn
from statestore.batching import in_turns
from yarnproto import pb

_DEARER_THAN_A_LIST = 20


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


class _Union:
    """Adds to a message's repeated fields the values that they lack."""

    __slots__ = ("_message", "_present")

    def __init__(self, message: Message) -> None:
        self._message = message
        self._present: dict[str, set[Hashable]] | None = None  # Most entries never meet another.

    def add(self, other: Message) -> None:
        self._present = self._present or {}
        for field, values in other.ListFields():
            if field.is_repeated:
                own = getattr(self._message, field.name)
                if field.name not in self._present:
                    self._present[field.name] = set(map(_identity, own))
                present = self._present[field.name]
                for each in values:
                    if (identity := _identity(each)) not in present:
                        present.add(identity)
                        own.append(each)


def _identity(value: Any) -> Hashable:
    return value.SerializePartialToString() if isinstance(value, Message) else cast(Hashable, value)


def per_key(entries_field: str, *key_fields: str) -> Merge:
    """One entry per key. Its repeated fields are united, and the first member's other fields stand."""
    key = attrgetter(*key_fields)

    async def merge(parts: Parts) -> bytes:
        merged, breaks = parts.call.method.response_type(), Breaks()
        entries, others = getattr(merged, entries_field), _Union(merged)
        unions: dict[Hashable, _Union] = {}
        for answer in parts.answers.values():
            await breaks.after(len(answer) * _DEARER_THAN_A_LIST)
            response = type(merged).FromString(answer)
            async for some in in_turns(getattr(response, entries_field)):
                for entry in some:
                    if (name := key(entry)) in unions:
                        unions[name].add(entry)
                    else:
                        entries.append(entry)
                        unions[name] = _Union(entries[-1])
            response.ClearField(entries_field)
            others.add(response)
        return merged.SerializePartialToString()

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
