"""Resource arithmetic. Members may count one resource in different units, so amounts have none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from yarnproto import pb

MEMORY = "memory-mb"
VCORES = "vcores"

# Resource name -> amount: memory in MiB, everything else in its unit-less base (1 Ki is 1024).
Amounts = Mapping[str, int | Fraction]

_UNIT_SIZES: dict[str, int | Fraction] = {
    "": 1,
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate("munp", start=1)},
    **{unit: 1000**power for power, unit in enumerate("kMGTP", start=1)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGTP", start=1)},
}
_MAX_INT32 = 2**31 - 1
_MAX_INT64 = 2**63 - 1


def amounts(resource: pb.ResourceProto, entries: Iterable[pb.ResourceInformationProto] | None = None) -> Amounts:
    """With `entries`, only those of its map."""
    # Hadoop reads memory and cores from their own fields, whatever the map says.
    found: dict[str, int | Fraction] = {MEMORY: resource.memory, VCORES: resource.virtual_cores}
    for entry in resource.resource_value_map if entries is None else entries:
        if entry.key not in (MEMORY, VCORES):
            found[entry.key] = entry.value * _UNIT_SIZES.get(entry.units, 1)
    return found


def excess(request: Amounts, limit: Amounts) -> str | None:
    """The first resource of which `request` wants more than `limit` has."""
    for name, amount in request.items():
        if amount > limit.get(name, 0):
            return name
    return None


def total(resources: Sequence[pb.ResourceProto]) -> pb.ResourceProto:
    return _combine(resources, sum)


def largest(resources: Sequence[pb.ResourceProto]) -> pb.ResourceProto:
    """The smallest resource that covers each of `resources`."""
    return _combine(resources, max)


def _combine(resources: Sequence[pb.ResourceProto], fold: Callable[[Iterable[int]], int]) -> pb.ResourceProto:
    result = pb.ResourceProto(
        memory=min(fold(each.memory for each in resources), _MAX_INT64),
        virtual_cores=min(fold(each.virtual_cores for each in resources), _MAX_INT32),
    )
    by_name: dict[str, list[pb.ResourceInformationProto]] = {}
    for resource in resources:
        for entry in resource.resource_value_map:
            by_name.setdefault(entry.key, []).append(entry)
    for entries in by_name.values():
        # The finest unit loses the least.
        finest = min(entries, key=lambda entry: _UNIT_SIZES.get(entry.units, 1))
        unit = _UNIT_SIZES.get(finest.units, 1)
        combined = result.resource_value_map.add()
        combined.CopyFrom(finest)
        # Hadoop writes "no limit" as the largest int64, which must not overflow.
        combined.value = min(
            fold(entry.value * _UNIT_SIZES.get(entry.units, 1) // unit for entry in entries), _MAX_INT64
        )
    return result
