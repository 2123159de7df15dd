"""The server's side of DIGEST-MD5 (RFC 2831), by which a client proves that it holds a delegation token."""

import base64
import hmac
import re
from collections.abc import Collection
from hashlib import md5

from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, TOKEN, Layer, Protection, SaslError, Step

MECHANISM = "DIGEST-MD5"
REALM = "default"

_QOPS = {Protection.authentication: b"auth", Protection.integrity: b"auth-int", Protection.privacy: b"auth-conf"}
_DIRECTIVE = re.compile(rb'[ ,]*([a-z-]+)=(?:"((?:[^"\\]|\\.)*)"|([^",]*))')
_MAX_RESPONSE_BYTES = 4096  # as the RFC says
_MAC_BYTES = 10


def _hash(*parts: bytes) -> bytes:
    return md5(b":".join(parts)).digest()


def _hex(*parts: bytes) -> bytes:
    return _hash(*parts).hex().encode()


def _directives(response: bytes) -> dict[str, bytes]:
    if len(response) > _MAX_RESPONSE_BYTES:
        raise SaslError("the digest response is too long")
    found: dict[str, bytes] = {}
    position = 0
    while position < len(response):
        match = _DIRECTIVE.match(response, position)
        if match is None or match[1].decode() in found:
            raise SaslError("the digest response cannot be read")
        found[match[1].decode()] = re.sub(rb"\\(.)", rb"\1", match[2]) if match[2] else match[3] or b""
        position = match.end()
    return found


class DigestServer:
    def __init__(self, protections: Collection[Protection], nonce: bytes) -> None:
        self._qops = [_QOPS[each] for each in sorted(protections)]
        self._nonce = base64.b64encode(nonce)
        self._given: dict[str, bytes] = {}

    def challenge(self) -> bytes:
        cipher = b',cipher="rc4"' if b"auth-conf" in self._qops else b""
        start = b'realm="%b",nonce="%b",qop="%b"' % (REALM.encode(), self._nonce, b",".join(self._qops))
        return start + cipher + b",charset=utf-8,algorithm=md5-sess"

    def offer(self) -> Step.SaslAuth:
        return Step.SaslAuth(method=TOKEN, mechanism=MECHANISM, protocol="", serverId=REALM, challenge=self.challenge())

    def identifier_in(self, response: bytes) -> bytes:
        """The token's identifier, as yet unproven. Raises SaslError."""
        self._given = _directives(response)
        try:
            return base64.b64decode(self._given.get("username", b""), validate=True)
        except ValueError:
            raise SaslError("the digest's user name is not a token") from None

    def verify(self, password: bytes) -> tuple[bytes, Layer | None]:
        """Our own proof, and the protection agreed on. Raises SaslError."""
        given = self._given
        user, cnonce, uri, count = (given.get(name, b"") for name in ("username", "cnonce", "digest-uri", "nc"))
        qop, most = given.get("qop", b"auth"), given.get("maxbuf", b"%d" % MAX_WRAPPED_BYTES)
        if qop not in self._qops or (qop == b"auth-conf" and given.get("cipher") != b"rc4"):
            raise SaslError("the client chose a protection that was not offered")
        if count != b"00000001" or not cnonce or "authzid" in given or not (most.isdigit() and len(most) < 9):
            raise SaslError("the digest response is not that of a first sign-in")
        session_key = _hash(_hash(user, REALM.encode(), base64.b64encode(password)), self._nonce, cnonce)

        def proof(verb: bytes) -> bytes:
            subject = _hex(verb, uri) if qop == b"auth" else _hex(verb, uri, b"0" * 32)
            return _hex(session_key.hex().encode(), self._nonce, count, cnonce, qop, subject)

        if not hmac.compare_digest(proof(b"AUTHENTICATE"), given.get("response", b"")):
            raise SaslError("the token's password is wrong")
        layer = None if qop == b"auth" else _DigestLayer(session_key, qop == b"auth-conf", int(most))
        return b"rspauth=" + proof(b""), layer


class _Direction:
    def __init__(self, session_key: bytes, name: bytes, seals: bool) -> None:
        # These come with the extra for Kerberos. The scheduler relay, which stops before this, works without it.
        from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
        from cryptography.hazmat.primitives.ciphers import Cipher

        self._signing_key = _hash(session_key + b"Digest session key to %b signing key magic constant" % name)
        sealing_key = _hash(session_key + b"Digest H(A1) to %b sealing key magic constant" % name)
        # RC4 is its own inverse.
        self.crypt = Cipher(ARC4(sealing_key), None).encryptor().update if seals else bytes
        self._count = 0

    def next_mac_and_trailer(self, message: bytes) -> tuple[bytes, bytes]:
        number = (self._count & 0xFFFFFFFF).to_bytes(4)
        self._count += 1
        return hmac.digest(self._signing_key, number + message, "md5")[:_MAC_BYTES], b"\x00\x01" + number


class _DigestLayer:
    def __init__(self, session_key: bytes, seals: bool, peer_max_bytes: int) -> None:
        self.peer_max_bytes = peer_max_bytes
        self._incoming = _Direction(session_key, b"client-to-server", seals)
        self._outgoing = _Direction(session_key, b"server-to-client", seals)

    def wrap(self, data: bytes) -> bytes:
        mac, trailer = self._outgoing.next_mac_and_trailer(data)
        return self._outgoing.crypt(data + mac) + trailer

    def unwrap(self, token: bytes) -> bytes:
        signed = self._incoming.crypt(token[:-6])
        message = signed[:-_MAC_BYTES]
        if not hmac.compare_digest(
            b"".join(self._incoming.next_mac_and_trailer(message)), signed[-_MAC_BYTES:] + token[-6:]
        ):
            raise SaslError("a frame's signature is wrong")
        return message
