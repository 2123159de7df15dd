"""Tokens as Hadoop writes them outside RPC: as text, and in an application's credentials. Readers raise ValueError."""

import base64
from collections.abc import Mapping

from google.protobuf.message import DecodeError

from yarnproto import pb
from yarnproto.rpc.framing import delimited, take_delimited

_CREDENTIALS = b"HDTS"
_MOST_TOKENS_READ = 5000


def _sized(data: bytes) -> bytes:
    """Hadoop's own variable-length integer: a small number itself, or a byte that says how many follow."""
    if len(data) < 128:
        return bytes([len(data)]) + data
    size = len(data).to_bytes((len(data).bit_length() + 7) // 8)
    return bytes([0x90 - len(size)]) + size + data


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def _take(self, count: int) -> bytes:
        self._position += count
        if self._position > len(self._data):
            raise ValueError("the token is cut short")
        return self._data[self._position - count : self._position]

    def count(self) -> int:
        (first,) = self._take(1)
        if first >= 128 and not 0x8C <= first < 0x90:
            raise ValueError("a length in the token is negative")
        return first if first < 128 else int.from_bytes(self._take(0x90 - first))

    def sized(self) -> bytes:
        return self._take(self.count())

    def token(self) -> pb.TokenProto:
        identifier, password, kind, service = (self.sized() for _ in range(4))
        return pb.TokenProto(identifier=identifier, password=password, kind=kind.decode(), service=service.decode())


def to_text(token: pb.TokenProto) -> str:
    parts = (token.identifier, token.password, token.kind.encode(), token.service.encode())
    return base64.urlsafe_b64encode(b"".join(map(_sized, parts))).decode().rstrip("=")


def from_text(text: str) -> pb.TokenProto:
    return _Reader(base64.urlsafe_b64decode(text.strip() + "==")).token()


def to_credentials(by_alias: Mapping[str, pb.TokenProto]) -> bytes:
    credentials = pb.CredentialsProto()
    for alias, token in by_alias.items():
        credentials.tokens.add(alias=alias, token=token)
    return _CREDENTIALS + b"\x01" + delimited(credentials.SerializeToString())


def in_credentials(credentials: bytes) -> list[pb.TokenProto]:
    """Only the first few thousand: a submission has room for a million."""
    if credentials.startswith(_CREDENTIALS + b"\x01"):
        try:
            named = pb.CredentialsProto.FromString(take_delimited(credentials, 5)[0]).tokens
            return [each.token for each in named[:_MOST_TOKENS_READ]]
        except DecodeError as error:
            raise ValueError(str(error)) from None
    if not credentials.startswith(_CREDENTIALS + b"\x00"):
        raise ValueError("these are not Hadoop's credentials")
    reader, tokens = _Reader(credentials[5:]), []
    for _ in range(min(reader.count(), _MOST_TOKENS_READ)):
        reader.sized()  # its alias
        tokens.append(reader.token())
    return tokens
