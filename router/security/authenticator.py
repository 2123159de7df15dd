"""From a proof of identity to a caller, on every port. Refusals are HadoopErrors."""

import base64
import hmac
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import parse_qsl, quote

from cachetools import TTLCache

from router.core.calls import ANONYMOUS, Caller
from router.core.context import Core
from router.core.tokens import Identifier, InvalidToken
from router.security.certificate_expiry import valid_until_ms
from router.security.kerberos import Kerberos
from router.security.threads import Threads
from router.security.turned_away import TurnedAway
from router.security.user_names import NameRules, ProxyRule, groups_of
from statestore.backend import StoreError, StoreUnavailable
from yarnproto import errors, token_formats
from yarnproto.errors import HadoopError
from yarnproto.rpc.sasl import SaslError

_MAX_NAME_LENGTH = 256
_GROUPS_SECONDS = 300
_COOKIE_MS = 3600 * 1000
_KEY_SECONDS = 60


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (InvalidToken, ValueError) as error:
        raise TurnedAway("delegation_token", errors.INVALID_TOKEN, f"The token is not valid: {error}") from None
    except StoreUnavailable, StoreError:
        raise HadoopError(errors.STANDBY, "Try again later: the state store is not answering.") from None


class Authenticator:
    def __init__(
        self,
        kerberos: Kerberos,
        names: NameRules,
        proxies: Mapping[str, ProxyRule],
        client_ca: Callable[[], bytes],
        core: Core,
    ) -> None:
        self.kerberos = kerberos
        self.counters = core.federation.counters
        self._client_ca = client_ca
        self._names = names
        self._proxies = proxies
        self._tokens = core.tokens
        self._store = core.federation.store
        self._groups: TTLCache[str, frozenset[str]] = TTLCache(100_000, _GROUPS_SECONDS)
        self._group_look_ups = Threads(32)  # They may wait for LDAP.
        self._cookie_keys: TTLCache[int, bytes] = TTLCache(8, _KEY_SECONDS)

    def user_of(self, principal: str) -> str | None:
        short = self._names.short_name(principal, self.kerberos.realm)
        return None if short == ANONYMOUS else short

    def _short_name(self, name: str) -> str:
        if (short := self.user_of(name)) is None:
            message = f"No auth_to_local rule of the router gives a user for {name!r}."
            raise TurnedAway("no_user", errors.ACCESS_CONTROL, message)
        return short

    async def _groups_of(self, user: str) -> frozenset[str]:
        if (groups := self._groups.get(user)) is None:
            groups = self._groups[user] = await self._group_look_ups.run(lambda: groups_of(user))
        return groups

    async def proven(self, principal: str, acting_as: str | None, address: str) -> Caller:
        """For a principal that Kerberos or a certificate has proven."""
        real = self._short_name(principal)
        user = self._short_name(acting_as) if acting_as else real
        rule = self._proxies.get(real) if len(user) <= _MAX_NAME_LENGTH else None
        groups = await self._groups_of(user) if user == real or rule else frozenset()
        if user != real and (rule is None or not await rule.allows(user, groups, address)):
            message = f"The router's proxy_users do not let {real} act as {user} from {address}."
            raise TurnedAway("impersonation", errors.AUTHORIZATION, message)
        return Caller(user, real if user != real else None, address, is_trusted=True, groups=groups)

    def check_unexpired(self, name: str, certificate: bytes, chain: bytes) -> None:
        try:
            if valid_until_ms(certificate, chain + b"\n" + self._client_ca()) >= self._store.now_ms():
                return
            fault = "has expired"
        except ValueError:
            fault = "cannot be read"
        raise TurnedAway(
            "certificate", errors.ACCESS_CONTROL, f"The certificate of {name}, or an authority's, {fault}."
        )

    async def token_password(self, identifier: bytes) -> tuple[Identifier, bytes]:
        with _refusals():
            decoded, _, password = await self._tokens.in_force(identifier)
        return decoded, password

    def token_holder(self, identifier: Identifier, acting_as: str | None, address: str) -> Caller:
        if acting_as and self._short_name(acting_as) != identifier.owner:
            message = f"A token of {identifier.owner} cannot act as another user."
            raise TurnedAway("impersonation", errors.ACCESS_CONTROL, message)
        return Caller(identifier.owner, identifier.realUser or None, address)

    async def by_token_text(self, text: str, acting_as: str | None, address: str) -> Caller:
        with _refusals():
            identifier, _ = await self._tokens.verified(token_formats.from_text(text))
        return self.token_holder(identifier, acting_as, address)

    async def by_negotiation(self, text: str) -> tuple[str, str]:
        """The principal behind an HTTP Negotiate header, and the reply that proves the router to it."""
        try:
            exchange = await self.kerberos.accept()
            reply = await exchange.step(base64.b64decode(text))
            if not exchange.is_complete:
                raise SaslError("only Kerberos is negotiated here")
            return exchange.initiator, base64.b64encode(reply).decode()
        except (SaslError, ValueError) as error:
            raise TurnedAway("kerberos", errors.SASL, str(error)) from None

    async def cookie_for(self, principal: str) -> str | None:
        """In the form that Hadoop's clients parse. It holds on every router, and spares a negotiation per call."""
        try:
            key_id = self._tokens.key_id_of_today()
            if (key := self._cookie_keys.get(key_id)) is None:
                key_id, key = await self._tokens.key_of_today()
                self._cookie_keys[key_id] = key
        except StoreUnavailable, StoreError:
            return None
        name, expires_ms = quote(principal, safe=""), self._store.now_ms() + _COOKIE_MS
        text = f"u={quote(self._short_name(principal), safe='')}&p={name}&t=kerberos&e={expires_ms}&k={key_id}"
        return f"{text}&s={_signature(key, text)}"

    async def principal_in(self, cookie: str) -> str | None:
        """None for a cookie that has expired or is not the router's, as an RM's on the same host is not."""
        text, _, signature = cookie.rpartition("&s=")
        fields = dict(parse_qsl(text))
        try:
            key_id, expires_ms = int(fields.get("k", "")[:9]), int(fields.get("e", "")[:19])
            key = self._cookie_keys.get(key_id) or await self._tokens.key(key_id)
        except ValueError, StoreUnavailable, StoreError:
            return None
        if key is None:
            return None
        if not cookie.isascii() or not hmac.compare_digest(_signature(key, text), signature):
            raise TurnedAway("cookie", errors.SASL, "The cookie's signature is wrong.")
        self._cookie_keys.setdefault(key_id, key)
        return fields["p"] if expires_ms > self._store.now_ms() else None


def _signature(key: bytes, text: str) -> str:
    return hmac.digest(key, f"cookie {text}".encode(), "sha256").hex()
