"""A frame is a four-byte length followed by protobuf messages, each behind its own varint length."""

import struct

MAGIC = b"hrpc"
VERSION = 9
AUTH_NONE = 0x00
AUTH_SASL = 0xDF

CONTEXT_CALL_ID = -3
PING_CALL_ID = -4
SASL_CALL_ID = -33

CLIENT_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
ADMIN_PROTOCOL = "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB"
HA_PROTOCOL = "org.apache.hadoop.ha.HAServiceProtocol"
PROTOCOL_VERSION = 1

# Hadoop's default, in both directions.
MAX_FRAME_BYTES = 128 * 1024 * 1024

_LENGTH = struct.Struct(">I")
pack_length = _LENGTH.pack
_unpack_length = _LENGTH.unpack_from
_SHORT_VARINTS = [
    bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80, value >> 7]) for value in range(0x4000)
]


class FramingError(ValueError):
    """The bytes are not Hadoop RPC."""


class FrameTooLarge(FramingError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a frame of {size:,} bytes is over the limit of {limit:,}")
        self.size = size


def varint(value: int) -> bytes:
    if value < 0x4000:
        return _SHORT_VARINTS[value]
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited(message: bytes) -> bytes:
    return varint(len(message)) + message


def take_delimited(data: bytes, position: int) -> tuple[bytes, int]:
    """The message that starts at `position`, and the position after it."""
    try:
        size = data[position]
        position += 1
        if size >= 0x80:
            byte, shift = data[position], 7
            size = size & 0x7F | (byte & 0x7F) << 7
            position += 1
            while byte >= 0x80:
                if (shift := shift + 7) > 28:
                    raise FramingError("a message's length is not a 32-bit varint")
                byte = data[position]
                size |= (byte & 0x7F) << shift
                position += 1
    except IndexError:
        raise FramingError("the frame ends where a message should start") from None
    end = position + size
    if end > len(data):
        raise FramingError("the frame ends inside a message")
    return data[position:end], end


def read_length(data: bytes | bytearray | memoryview, position: int) -> tuple[int, int]:
    """The varint at `position`, and the position after it. For a message that is too long to be copied."""
    size = 0
    for index, byte in enumerate(data[position : position + 5]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return size, position + index + 1
    raise FramingError("a message's length is not a 32-bit varint")


def frame(*messages: bytes) -> bytes:
    payload = b"".join(map(delimited, messages))
    return pack_length(len(payload)) + payload


class FrameReader:
    """Cuts a byte stream into frames, in time proportional to its length however it is split."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.partial = bytearray()
        self._needed = 0

    def feed(self, data: bytes) -> list[bytes]:
        if self.partial:
            self.partial += data
            if len(self.partial) < self._needed:
                return []
            if self._needed > 4:  # Its length is known. It may be huge, and is copied only once.
                with memoryview(self.partial) as whole:
                    frames, data = [bytes(whole[4 : self._needed])], bytes(whole[self._needed :])
            else:
                frames, data = [], bytes(self.partial)
            self.partial.clear()
        else:
            frames = []
        position, available = 0, len(data)
        while position < available:
            end = position + 4
            if end <= available:
                (size,) = _unpack_length(data, position)
                if size > self.max_bytes:
                    return frames + self._too_large(size, data[end:])
                end += size
            if end > available:
                self.partial += data[position:]
                self._needed = end - position
                break
            frames.append(data[position + 4 : end])
            position = end
        return frames

    def _too_large(self, size: int, rest: bytes) -> list[bytes]:
        """`rest` is what has come after the frame's length."""
        raise FrameTooLarge(size, self.max_bytes)
