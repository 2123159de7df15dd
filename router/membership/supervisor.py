"""Follows the membership in the store, and keeps each member's probes running."""

import asyncio
from contextlib import suppress

import structlog

from router.core.federation import Federation
from router.core.members.member import Member
from router.membership.address_learning import AddressLearning
from router.membership.address_search import ReadConfiguration
from router.membership.discovery import Discovery
from router.membership.limits_reader import LimitsReader
from router.membership.probe import Prober
from statestore.backend import StoreError, StoreUnavailable

log = structlog.get_logger()

_REFRESH_SECONDS = 0.5
# After this the router serves, and holds the calls that need a member which is slower.
_FIRST_LOOK_SECONDS = 3.0


class Supervisor:
    def __init__(self, federation: Federation, read_configuration: ReadConfiguration) -> None:
        self._federation = federation
        self._read_configuration = read_configuration
        self._tasks: dict[Member, asyncio.Task[None]] = {}
        self._first_looks: list[asyncio.Event] = []

    async def first_look(self) -> None:
        """Returns when each member has been heard from or found silent, so that the first answers are whole."""
        self._follow_members()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LOOK_SECONDS):
                for looked in self._first_looks:
                    await looked.wait()

    async def run(self) -> None:
        was_down = False
        try:
            while True:
                await asyncio.sleep(_REFRESH_SECONDS)
                try:
                    await self._federation.refresh()
                except (StoreUnavailable, StoreError) as error:
                    if not was_down:
                        log.error("cannot read the store", reason=str(error))
                    was_down = True
                else:
                    if was_down:
                        log.info("the store is answering again")
                    was_down = False
                self._follow_members()
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _follow_members(self) -> None:
        for member, task in list(self._tasks.items()):
            if member.is_removed:
                self._tasks.pop(member).cancel()
                member.disconnect()
            elif task.done():
                log.error(
                    "a sub-cluster's probe failed", sub_cluster=member.id, exc_info=self._tasks.pop(member).exception()
                )
        self._first_looks = []
        for member in self._federation.members:
            if member not in self._tasks:
                self._first_looks.append(looked := asyncio.Event())
                self._tasks[member] = asyncio.create_task(self._watch(member, looked))

    async def _watch(self, member: Member, looked: asyncio.Event) -> None:
        prober = Prober(self._federation, member)
        addresses = AddressLearning(self._federation, member, self._read_configuration)
        discovery = Discovery(self._federation, member, addresses.notice_changes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(prober.run())
            await prober.has_looked.wait()
            await discovery.learn()
            if not member.facts.known:
                await discovery.recall()
            tasks.create_task(discovery.run())
            await addresses.learn()
            tasks.create_task(addresses.run())
            limits = LimitsReader(self._federation, member)
            await limits.read()
            looked.set()
            await limits.run()
