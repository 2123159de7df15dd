"""The compiled form of the stored policy. A bad one never replaces a good one."""

import asyncio

import structlog

from policies.parsing import Catalog, PolicyError, parse
from policies.rules import RuleSet
from statestore.records import PolicyVersion

log = structlog.get_logger()

# A longer text is compiled in a thread, and the rules before it stay in force meanwhile.
_QUICK_CHARACTERS = 2000


class PolicyInForce:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.version = 0
        # None only if the very first policy that this router saw was one that it cannot read.
        self.rules: RuleSet | None = RuleSet()
        self.problem = ""
        self._seen: PolicyVersion | None = None
        self._compiling: asyncio.Task[None] | None = None

    def follow(self, stored: PolicyVersion | None) -> None:
        if stored == self._seen:
            return
        self._seen = stored
        if stored is None:  # An operator has accepted a store from before the first policy.
            self.rules, self.version, self.problem = RuleSet(), 0, ""
        elif len(stored.text) <= _QUICK_CHARACTERS:
            self._take(stored, self._compiled(stored))
        elif self._compiling is None or self._compiling.done():
            self._compiling = asyncio.create_task(self._compile_newest())

    async def caught_up(self) -> None:
        """Returns when the last policy that `follow` was given is in force, or has turned out to be unreadable."""
        if self._compiling is not None:
            await asyncio.shield(self._compiling)

    async def _compile_newest(self) -> None:
        while (stored := self._seen) is not None and len(stored.text) > _QUICK_CHARACTERS:
            outcome = await asyncio.to_thread(self._compiled, stored)
            if stored is self._seen:
                self._take(stored, outcome)
                return

    def _compiled(self, stored: PolicyVersion) -> RuleSet | PolicyError:
        try:
            return parse(stored.text, self.catalog, is_stored=True)
        except PolicyError as error:
            return error

    def _take(self, stored: PolicyVersion, outcome: RuleSet | PolicyError) -> None:
        if isinstance(outcome, RuleSet):
            self.rules, self.version, self.problem = outcome, stored.version, ""
            return
        self.problem = f"version {stored.version}: {outcome}"
        log.error("cannot read the stored policy", reason=self.problem)
        if not self.version:
            self.rules = None
