"""The compiled form of the stored policy. A bad one never replaces a good one."""

import structlog

from policies.parsing import Catalog, PolicyError, parse
from policies.rules import RuleSet
from statestore.records import PolicyVersion

log = structlog.get_logger()


class PolicyInForce:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.version = 0
        # None only if the very first policy that this router saw was one that it cannot read.
        self.rules: RuleSet | None = RuleSet()
        self.problem = ""
        self._seen: PolicyVersion | None = None

    def follow(self, stored: PolicyVersion | None) -> None:
        if stored == self._seen:
            return
        self._seen = stored
        if stored is None:  # An operator has accepted a store from before the first policy.
            self.rules, self.version, self.problem = RuleSet(), 0, ""
            return
        try:
            self.rules = parse(stored.text, self.catalog, is_stored=True)
        except PolicyError as error:
            self.problem = f"version {stored.version}: {error}"
            log.error("cannot read the stored policy", reason=self.problem)
            if not self.version:
                self.rules = None
        else:
            self.version, self.problem = stored.version, ""
