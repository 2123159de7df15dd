"""Policies from other packages."""

from importlib.metadata import entry_points

import structlog

from policies.parsing import BUILT_IN, Catalog

log = structlog.get_logger()

GROUP = "yarn_router.policies"


def policy_catalog() -> Catalog:
    """A plug-in that is broken is left out, and none replaces a built-in policy."""
    catalog = dict(BUILT_IN)
    for entry in entry_points(group=GROUP):
        try:
            policy = entry.load()
            if not (hasattr(policy, "__dataclass_fields__") and hasattr(policy, "scores")):
                raise TypeError("it is not a dataclass with a method `scores`")
            if catalog.setdefault(entry.name.lower().replace("_", "-"), policy) is not policy:
                raise ValueError("another policy has that name")
        except Exception as error:
            log.error("a policy plug-in is left out", name=entry.name, reason=repr(error))
    return catalog
