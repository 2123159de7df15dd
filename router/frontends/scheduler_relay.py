"""The scheduler port: it joins a master that cannot find its own RM to that RM, and then only copies bytes.

A master names its application in the second step of its SASL handshake. The relay plays the server up to that step,
and then replays the master's first step to the RM. The master starts again, and proves itself to the RM. So the relay
needs no secret, and the name that it reads, which is unproven, chooses only among the sub-clusters' scheduler ports.
"""

import asyncio
import secrets
import socket
from contextlib import suppress
from functools import partial
from typing import cast

import structlog
from google.protobuf.message import DecodeError

from router.core.calls import Unavailable
from router.core.context import Core
from router.core.homes.search import application_inquiry, search
from router.core.members.member import Member
from router.frontends.connection_limits import ConnectionLimiter
from router.frontends.rpc import hang_up
from router.frontends.splice import Splice
from router.security.sasl_transport import SaslTransport
from router.upstream.rpc import CONNECT_SECONDS
from statestore.backend import StoreUnavailable
from yarnproto import errors, ids, pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.rpc import digest, framing, sasl, server_codec
from yarnproto.rpc.framing import FramingError
from yarnproto.rpc.sasl import Protection, SaslError, Step
from yarnproto.rpc.server_codec import Hangup, sasl_refusal

log = structlog.get_logger()

_REDIAL_SECONDS = 0.25
# Without the store, finding a home costs a call to every RM, and anybody can ask for that.
_SECONDS_BETWEEN_SEARCHES = 0.02
# A master's call takes milliseconds. Its ping gets no answer, and must not keep the router from stopping.
_GRACE_SECONDS = 2.0
# The caller has proven nothing yet, so only the log has the reason.
_TRY_LATER = HadoopError(errors.STANDBY, "Try again later: the router cannot reach this master's RM. Its log says why.")


class SchedulerRelay:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._federation = core.federation
        self._counters = core.federation.counters
        self.limiter = ConnectionLimiter(core.federation.options.limits, core.federation.budget.backlog)
        self._splices: set[Splice] = set()
        self._searching = asyncio.Lock()
        self._listener: asyncio.Server | None = None

    async def start(self, listening: socket.socket) -> None:
        # Accepted sockets inherit it. A master whose node has died would otherwise hold its connection for ever.
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(partial(_Arrival, self), sock=listening, backlog=4096)

    async def finish(self) -> None:
        """Closes each connection between two calls. Masters connect again by themselves."""
        if self._listener is not None:
            self._listener.close()
        self.limiter.drop_strangers()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while self._splices:
                    for splice in list(self._splices):
                        splice.close_if_idle()
                    await asyncio.sleep(0.01)
        for splice in list(self._splices):
            splice.close()

    async def serve(self, master: SaslTransport) -> None:
        """The whole life of one connection."""
        try:
            opening, application_id = await _introduction(master)
            await self._relay(master.transport, opening, application_id)
            return
        except (SaslError, FramingError, DecodeError) as error:
            reason, hangup = "not_a_master", sasl_refusal(HadoopError(errors.ACCESS_CONTROL, str(error)))
        except Hangup as error:
            reason, hangup = "not_a_master", error
        except _CannotRelay as error:
            # On this exception a master fails over to its next address, and goes on trying.
            reason, hangup = error.reason, Hangup(str(error), sasl_refusal(_TRY_LATER).farewell)
        except EOFError:
            master.transport.abort()
            return
        self._counters.relay_failures[reason,] += 1
        hang_up(master.transport, hangup)

    async def _relay(self, master: asyncio.Transport, opening: bytes, application_id: str) -> None:
        member = await self._home_of(application_id)
        self.limiter.wait_longer(master)
        splice, position = await self._dial(member, master)

        def leave_old_rm(old_position: int) -> None:
            if old_position == position:  # A frozen RM would never close the connection itself.
                splice.close()

        self._splices.add(splice)
        self._counters.relayed[member.id,] += 1
        member.watch_failover(leave_old_rm)
        try:
            is_admitted = await splice.start(opening, self._federation.options.limits.handshake_seconds)
            # Otherwise a master could use up the connections of any application that it cared to name.
            if is_admitted and (not splice.proof or _application_in(splice.proof) == application_id):
                self.limiter.greet(master, application_id)
                await splice.closed.wait()
            else:
                self._counters.relay_failures["not_admitted",] += 1
        except HadoopError:
            self._counters.relay_failures["over_limit",] += 1
        finally:
            member.unwatch_failover(leave_old_rm)
            self._counters.relayed[member.id,] -= 1
            self._splices.discard(splice)
            splice.close()
            self.limiter.leave(master)

    async def _home_of(self, application_id: str) -> Member:
        federation, homes = self._federation, self._core.homes
        if (hint := homes.hints.get(application_id)) and not hint.member.is_removed:
            return hint.member
        try:
            try:
                home = await homes.get(application_id)
                member = await federation.home_of(home) if home else None
            except StoreUnavailable:
                home, member = None, await self._search(application_id)
        except (StoreUnavailable, Unavailable, HadoopError) as error:
            raise _CannotRelay("no_home", f"the home of {application_id} cannot be looked up ({error})") from None
        if member is None or member.is_removed:
            # One that went straight to an RM has a record after the next sweep.
            raise _CannotRelay("no_home", f"no sub-cluster is known to have {application_id}")
        if home is None or home.phase.was_accepted:
            homes.remember(application_id, member, home)
        return member

    async def _search(self, application_id: str) -> Member | None:
        federation = self._federation
        async with self._searching:
            await asyncio.sleep(_SECONDS_BETWEEN_SEARCHES)
        deadline = federation.now() + federation.options.limits.handshake_seconds
        found = await search(federation, application_inquiry(application_id), federation.router_caller, deadline)
        return found.member if found else None

    async def _dial(self, member: Member, master: asyncio.Transport) -> tuple[Splice, int]:
        """Waits out a failover, since a master that is turned away may sleep for 30 s. A standby refuses this port."""
        loop, give_up = asyncio.get_running_loop(), self._federation.now() + self._federation.options.hold_seconds
        problem = "the router does not know its scheduler address"
        while self._federation.now() < give_up:
            active = member.active_position
            for position, address in sorted(enumerate(member.scheduler_addresses), key=lambda each: each[0] != active):
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        _, splice = await loop.create_connection(
                            lambda: Splice(master, self.limiter), *Address.parse(address)
                        )
                    return splice, position
                except OSError as error:
                    problem = f"{address}: {error.strerror or 'no answer'}"
                except UnicodeError:
                    problem = f"{address}: that is no host name"
            await asyncio.sleep(_REDIAL_SECONDS)
        raise _CannotRelay("no_rm", f"sub-cluster {member.id} cannot be reached ({problem})")


class _CannotRelay(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason  # for the metric


class _Arrival(SaslTransport):
    """A master's connection, until a splice takes it over."""

    def __init__(self, relay: SchedulerRelay) -> None:
        super().__init__(server_codec.sasl_reply, 0)
        self._relay = relay

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._relay.limiter.enter(cast(asyncio.Transport, transport))
        self._serving = asyncio.create_task(self._relay.serve(self))

    def connection_lost(self, exc: Exception | None) -> None:
        self._serving.cancel()
        self._relay.limiter.leave(self.transport)


async def _introduction(master: SaslTransport) -> tuple[bytes, str]:
    """What the master would have sent an RM first, and the application that it claims to be."""
    preamble = await master.read(server_codec.PREAMBLE_BYTES)
    if not server_codec.wants_sasl(preamble):
        raise SaslError("This is the router's scheduler port. It serves only application masters, by their AMRM token.")
    first = await master.read_frame()
    if sasl.read_step(first).state != Step.NEGOTIATE:
        raise SaslError("NEGOTIATE was expected")
    offer = digest.DigestServer(list(Protection), secrets.token_bytes(30)).offer()
    master.send_step(Step(state=Step.NEGOTIATE, auths=[offer]))
    if not (application_id := _application_in((await master.expect(Step.INITIATE)).token)):
        raise SaslError("the token is no AMRM token")
    return preamble + framing.pack_length(len(first)) + first, application_id


def _application_in(response: bytes) -> str:
    """Empty unless this digest response is that of an AMRM token."""
    with suppress(SaslError, DecodeError):
        identifier = digest.DigestServer((), b"").identifier_in(response)
        application = pb.AMRMTokenIdentifierProto.FromString(identifier).appAttemptId.application_id
        if application.id > 0 and application.cluster_timestamp >= 0:
            return ids.application_text(application)
    return ""
