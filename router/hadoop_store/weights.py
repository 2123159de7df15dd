"""The router weights in a Hadoop policy's parameters, which come in two shapes of JSON."""

import json
from typing import Any

_HEAVIEST = 1e12


def router_weights(parameters: bytes) -> dict[str, float]:
    """Raises ValueError."""
    try:
        weights = {name: float(weight) for name, weight in _pairs(json.loads(parameters)["routerPolicyWeights"])}
    except ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError:
        raise ValueError("its parameters have no router weights in either of Hadoop's JSON shapes") from None
    if not all(weight <= _HEAVIEST for weight in weights.values()):
        raise ValueError("one of its weights is too large, or not a number")
    # Hadoop never picks a member with a negative weight.
    return {name: max(weight, 0.0) for name, weight in weights.items()}


def _pairs(weights: Any) -> list[tuple[str, Any]]:
    entries = weights.get("entry")
    if not isinstance(entries, list | dict):  # 3.5 has a plain map, in which "entry" could be a member.
        return list(weights.items())
    # Up to 3.4, where a lone entry may stand without its list.
    return [(str(each["key"]["id"]), each["value"]) for each in (entries if isinstance(entries, list) else [entries])]
