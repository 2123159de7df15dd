"""Delegation tokens. The router issues its own, which hold on every router and mean nothing to an RM."""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from google.protobuf.message import DecodeError
from msgspec import Struct
from msgspec.structs import replace

from router.core.calls import Call, Caller
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.retry import hold
from statestore.batching import in_turns
from statestore.store import CANCELLED_TOKENS, ONLY, Kind
from yarnproto import errors, ids, pb, token_formats
from yarnproto.errors import HadoopError

TOKEN_KIND = "RM_DELEGATION_TOKEN"
_DAY_MS = 24 * 3600 * 1000
RENEWAL_MS = _DAY_MS
_LIFE_MS = 7 * _DAY_MS
_TOKENS_PER_APPLICATION = 4
_CANCELLED_KEPT = 1000

Identifier = pb.YARNDelegationTokenIdentifierProto


class _Grant(Struct, frozen=True):
    identifier: bytes
    expires_ms: int
    # Kept here and not in the token. An RM would ask itself to renew a token that names a renewer, and fail the job.
    renewer: str
    # In stored grants that are older than CARRIED: some that were submitted with it.
    applications: tuple[str, ...] = ()


# A key's id is the day on which it signs, so keys roll with no router in charge.
SIGNING_KEYS = Kind("token-key", bytes)
COUNTERS = Kind("counter", int)
GRANTS = Kind("token", _Grant)
# For each application, until it ends: the keys of the grants that it was submitted with.
CARRIED = Kind("carried-tokens", list[str])


class InvalidToken(Exception):
    pass


class Tokens:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._store = federation.store

    def _refuse_token_holder(self, caller: Caller) -> None:
        """A token that could get or renew tokens would never end."""
        if self._federation.access.auth == "kerberos" and not caller.is_trusted:
            _deny("tokens are issued, renewed and cancelled only for callers with Kerberos or a certificate")

    async def issue(self, call: Call[pb.GetDelegationTokenRequestProto]) -> bytes:
        return pb.GetDelegationTokenResponseProto(
            token=await self.new_token(call, call.message.renewer)
        ).SerializeToString()

    async def new_token(self, call: Call, renewer: str) -> pb.TokenProto:
        self._refuse_token_holder(call.caller)
        renewer = text(renewer)
        renewing_user = self._federation.access.user_of(renewer) if renewer else ""
        if renewing_user is None:
            raise HadoopError(errors.YARN, f"No auth_to_local rule of the router gives a user for renewer {renewer!r}.")

        async def attempt() -> pb.TokenProto:
            now = self._federation.store.now_ms()
            key_id, key = await self.key_of_today()
            sequence = await self._store.update(COUNTERS, "tokens", lambda last: (last or 0) % ids.MAX_SEQUENCE + 1)
            identifier = Identifier(
                owner=call.caller.user,
                renewer="",
                realUser=call.caller.real_user or "",
                issueDate=now,
                maxDate=now + _LIFE_MS,
                sequenceNumber=sequence,
                masterKeyId=key_id,
            ).SerializeToString()
            grant = _Grant(identifier, now + RENEWAL_MS, renewing_user)
            await self._store.update(GRANTS, str(sequence), lambda _: grant)
            call.audit_as(f"token {sequence}")
            # The client fills in the service, which is the address that it dialled.
            return pb.TokenProto(identifier=identifier, password=_sign(key, identifier), kind=TOKEN_KIND, service="")

        return await hold(call, attempt)

    def key_id_of_today(self) -> int:
        return self._store.now_ms() // _DAY_MS

    async def key_of_today(self) -> tuple[int, bytes]:
        key_id = self.key_id_of_today()
        return key_id, await self._store.update(SIGNING_KEYS, str(key_id), lambda key: key or secrets.token_bytes(32))

    async def key(self, key_id: int) -> bytes | None:
        return await self._store.get(SIGNING_KEYS, str(key_id))

    async def renew(self, call: Call[pb.RenewDelegationTokenRequestProto]) -> bytes:
        expires_ms = await self.renew_token(call, call.message.token)
        return pb.RenewDelegationTokenResponseProto(newExpiryTime=expires_ms).SerializeToString()

    async def renew_token(self, call: Call, token: pb.TokenProto) -> int:
        identifier, grant = await self._shown(call, token)
        if grant.renewer != call.caller.short_name:
            _deny(f"{call.caller.user} is not the renewer of this token")
        return await hold(call, lambda: self._extend(identifier))

    async def _extend(self, identifier: Identifier) -> int:
        expires_ms = min(identifier.maxDate, self._store.now_ms() + RENEWAL_MS)

        def extend(grant: _Grant | None) -> _Grant:
            if grant is None:
                raise _invalid("it has just been cancelled")
            return replace(grant, expires_ms=expires_ms)

        await self._store.update(GRANTS, str(identifier.sequenceNumber), extend)
        return expires_ms

    async def cancel(self, call: Call[pb.CancelDelegationTokenRequestProto]) -> bytes:
        await self.cancel_token(call, call.message.token)
        return b""

    async def cancel_token(self, call: Call, token: pb.TokenProto) -> None:
        identifier, grant = await self._shown(call, token)
        if call.caller.user != identifier.owner and call.caller.short_name != grant.renewer:
            _deny(f"{call.caller.user} is neither the owner nor the renewer of this token")

        def note(cancelled: dict[str, int] | None) -> dict[str, int]:
            alive = [each for each in (cancelled or {}).items() if each[1] > self._store.now_ms()]
            return dict([*alive, (_digest(grant.identifier), identifier.maxDate)][-_CANCELLED_KEPT:])

        async def attempt() -> None:
            # Routers keep a copy of this list, so a store that goes back in time revives none of its tokens.
            await self._store.update(CANCELLED_TOKENS, ONLY, note)
            await self._store.remove(GRANTS, str(identifier.sequenceNumber))
            await self._federation.refresh()

        await hold(call, attempt)

    def note_submitted(
        self, application_id: str, context: pb.ApplicationSubmissionContextProto, is_start: bool
    ) -> None:
        if TOKEN_KIND.encode() in (credentials := context.am_container_spec.tokens):
            self._federation.in_background(self.note_carried(application_id, credentials, is_start))

    async def note_carried(self, application_id: str, credentials: bytes, has_started_it: bool) -> None:
        """For a submit that an RM has or may have taken.

        An RM renews the tokens of a new application at once, whoever submits it, and ignores those of a repeat. If
        this submit may be either, its tokens are renewed only later, and only if the application still runs.
        """
        renewable = await self._renewable_in(credentials)
        if keys := [str(identifier.sequenceNumber) for identifier in renewable]:
            await self._store.update(CARRIED, application_id, lambda first: keys if has_started_it else first or keys)
        for identifier in renewable if has_started_it else ():
            await self._extend(identifier)

    async def _renewable_in(self, credentials: bytes) -> list[Identifier]:
        renewable = []
        with suppress(ValueError):  # The RM has judged them.
            carried = [each for each in token_formats.in_credentials(credentials) if each.kind == TOKEN_KIND]
            for token in carried[:_TOKENS_PER_APPLICATION]:
                with suppress(InvalidToken):
                    identifier, grant = await self.verified(token)
                    if grant.renewer:
                        renewable.append(identifier)
        return renewable

    async def in_force(self, encoded_identifier: bytes) -> tuple[Identifier, _Grant, bytes]:
        """With the token's password. Raises InvalidToken."""
        try:
            identifier = Identifier.FromString(encoded_identifier)
        except DecodeError:
            raise InvalidToken("it cannot be decoded") from None
        grant = await self._store.get(GRANTS, str(identifier.sequenceNumber))
        key = await self.key(identifier.masterKeyId)
        is_cancelled = _digest(encoded_identifier) in self._federation.cancelled_tokens
        if grant is None or key is None or grant.identifier != encoded_identifier or is_cancelled:
            raise InvalidToken("it was cancelled, or no router issued it")
        if grant.expires_ms < self._store.now_ms():
            raise InvalidToken("it has expired")
        return identifier, grant, _sign(key, encoded_identifier)

    async def verified(self, token: pb.TokenProto) -> tuple[Identifier, _Grant]:
        """Raises InvalidToken."""
        identifier, grant, password = await self.in_force(token.identifier)
        if not hmac.compare_digest(password, token.password):
            raise InvalidToken("its password is wrong")
        return identifier, grant

    async def _shown(self, call: Call, token: pb.TokenProto) -> tuple[Identifier, _Grant]:
        self._refuse_token_holder(call.caller)
        try:
            identifier, grant = await hold(call, lambda: self.verified(token))
        except InvalidToken as error:
            raise _invalid(str(error)) from None
        call.audit_as(f"token {identifier.sequenceNumber}")
        return identifier, grant

    async def tend(self) -> None:
        """Forgets what has expired, and renews what running applications carry."""
        carried = {application_id: tokens async for application_id, tokens in self._store.each(CARRIED)}
        now = self._store.now_ms()
        running = await self._running(carried)
        in_use = {sequence for application_id in running for sequence in carried[application_id]}
        async for sequence, grant in self._store.each(GRANTS):
            is_due = grant.expires_ms < now + RENEWAL_MS // 2
            if grant.expires_ms < now:
                await self._store.remove(GRANTS, sequence)
            elif is_due and (sequence in in_use or await self._running(grant.applications)):
                with suppress(HadoopError):
                    await self._extend(Identifier.FromString(grant.identifier))
        for application_id in carried.keys() - running:
            await self._store.remove(CARRIED, application_id)
        for key_id in await self._store.all(SIGNING_KEYS):
            if (int(key_id) + 1) * _DAY_MS + _LIFE_MS < now:
                await self._store.remove(SIGNING_KEYS, key_id)

    async def _running(self, application_ids: Iterable[str]) -> set[str]:
        running = set[str]()
        async for some in in_turns(application_ids, 200):
            homes = await asyncio.gather(*map(self._store.get_home, some))
            running.update(home.id for home in homes if home and not home.phase.is_closed)
        return running


def _digest(identifier: bytes) -> str:
    return hashlib.sha256(identifier).hexdigest()[:16]


def _sign(key: bytes, identifier: bytes) -> bytes:
    return hmac.digest(key, identifier, "sha1")


# An RM wraps both failures in a plain YarnException that names the real class.
def _invalid(reason: str) -> HadoopError:
    return HadoopError(errors.YARN, f"{errors.INVALID_TOKEN}: The token is not valid: {reason}")


def _deny(reason: str) -> NoReturn:
    raise HadoopError(errors.YARN, f"{errors.ACCESS_CONTROL}: {reason}")
