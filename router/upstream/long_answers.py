"""Takes in RMs' long answers without copying them."""

from io import BytesIO

from router.core.budget import Room


class LongAnswer:
    """It is counted in its room while it arrives. If there is no space, the rest is only counted."""

    def __init__(self, room: Room | None) -> None:
        self._room = room
        self._counted = 0
        self._buffer: BytesIO | None = BytesIO()

    @property
    def is_in_vain(self) -> bool:
        """Its call will fail, however much more comes."""
        return self._room is not None and self._room.is_over_limit

    def expect(self, byte_count: int) -> None:
        """Comes before the bytes themselves."""
        self._counted += byte_count
        if self._room is not None:
            self._room.take(byte_count)

    def add(self, piece: bytes | memoryview) -> None:
        if self._room is not None and not self._room.is_open:
            self._buffer = None
        if self._buffer is not None:
            self._buffer.write(piece)

    def end(self) -> bytes | None:
        """The answer, if it was kept. Whoever gets it counts it from here on."""
        buffer = self._buffer
        if buffer is None:
            self._counted = 0  # It stays in the room's count, which gives the size of the next room.
        self.drop()
        return None if buffer is None else buffer.getvalue()  # That hands over its own bytes, and no copy.

    def drop(self) -> None:
        """An answer that broke off may be asked for again, and must not count twice."""
        if self._room is not None:
            self._room.give_back(self._counted)
        self._buffer, self._counted = None, 0
