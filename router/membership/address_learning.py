"""Keeps a member's learned addresses current: when to search for them, and what to keep of a search."""

import asyncio
from contextlib import suppress

import structlog
from msgspec.structs import replace

from router.core.federation import Federation
from router.core.members.facts import Facts
from router.core.members.member import Member
from router.membership.address_search import AddressSearch, Found, ReadConfiguration

log = structlog.get_logger()

# A search may list the nodes, which is dear on a large RM. So the pause doubles, up to one of these.
_FIRST_PAUSE_SECONDS = 1.0
_WITHOUT_SCHEDULER_SECONDS = 60.0
_INCOMPLETE_SECONDS = 600.0
_USUAL_SECONDS = 3600.0


def how_to_give(member: Member) -> str:
    return f"`subcluster update {member.id} --from-conf DIR`, or --scheduler, --admin and --web."


class AddressLearning:
    def __init__(self, federation: Federation, member: Member, read_configuration: ReadConfiguration) -> None:
        self._federation = federation
        self._member = member
        self._read_configuration = read_configuration
        self._wanted = asyncio.Event()
        self._searched_in: object = None
        self._pause = 0.0
        self._told = ""

    def _circumstances(self) -> object:
        """A restarted RM has a new timestamp, and perhaps new settings."""
        member = self._member
        given = (member.info.client_addresses, member.info.web_addresses)
        return given, member.facts.cluster_timestamp, member.active.address, member.active_nodes > 0

    def notice_changes(self) -> None:
        if self._circumstances() != self._searched_in:
            self._wanted.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause or _FIRST_PAUSE_SECONDS):
                    await self._wanted.wait()
            await self.learn()

    async def learn(self) -> None:
        member, clients = self._member, self._member.info.client_addresses
        self._wanted.clear()
        if (circumstances := self._circumstances()) != self._searched_in:
            self._searched_in, self._pause = circumstances, 0.0
        if member.is_unheard:
            self._pause = 0.0
            return
        if member.facts.addresses_for != clients:  # They are another RM's, or in another order.
            member.note_facts(_with(member.facts, Found()))
        search, active = AddressSearch(self._federation, member, self._read_configuration), member.active
        found = await search.run()
        # What the RM itself has said holds though it has fallen silent since. What was not found may yet be there.
        is_cut_short = member.silence is not None and not found.is_from_rm
        if member.info.client_addresses != clients or member.active is not active or is_cut_short:
            self._pause = 0.0
            return
        facts = _with(member.facts, found if found.is_from_rm else _added_to(member.facts, found))
        member.note_facts(replace(facts, addresses_for=clients, address_obstacles=search.obstacles))
        if found.is_from_rm and member.scheduler_addresses and member.admin_addresses and member.web_addresses:
            self._pause = _USUAL_SECONDS
        else:
            longest = _INCOMPLETE_SECONDS if member.scheduler_addresses else _WITHOUT_SCHEDULER_SECONDS
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), longest)
        self._tell_what_lacks()

    def _tell_what_lacks(self) -> None:
        member, reason = self._member, self._member.facts.address_obstacles
        kinds = {"scheduler": member.scheduler_addresses, "admin": member.admin_addresses, "web": member.web_addresses}
        lacking = ", ".join(kind for kind, addresses in kinds.items() if not addresses)
        if lacking and lacking + reason != self._told:
            fix = how_to_give(member)
            log.warning(
                "cannot learn a sub-cluster's addresses", sub_cluster=member.id, lacking=lacking, reason=reason, fix=fix
            )
        self._told = lacking + reason


def _with(facts: Facts, found: Found) -> Facts:
    return replace(
        facts,
        scheduler_addresses=found.scheduler,
        admin_addresses=found.admin,
        web_addresses=found.web,
        proxy_address=found.proxy,
    )


def _added_to(old: Facts, found: Found) -> Found:
    """The search has checked the old scheduler address. The others stand, since a standby may just be down."""
    return Found(
        found.scheduler,
        found.admin or old.admin_addresses,
        found.web or old.web_addresses,
        found.proxy or old.proxy_address,
    )
