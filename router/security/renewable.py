"""Something that is made from files, and made again when they are replaced."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog

from router.security.threads import Threads
from router.user_files import UserError, read_text

log = structlog.get_logger()


LOOK_SECONDS = 1.0


class Renewable[T]:
    """It goes by the files' contents, so it does not matter whether they are rewritten, renamed or linked anew."""

    def __init__(
        self, setting: str, paths: Sequence[Path], make: Callable[..., T], check: Callable[[T], None] = lambda _: None
    ) -> None:
        """`make` gets the contents, and `check` judges a successor. Both raise UserError, and so does this."""
        self._setting, self._paths, self._make, self._check = setting, paths, make, check
        self._thread = Threads(1)  # A mounted volume may hang.
        self._in_use = self._last_seen = self._read()
        self.current = make(*self._in_use)
        self.problem: str | None = None  # why the files as they are now are not in use

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await self.look()

    async def look(self) -> None:
        try:
            contents = await self._thread.run(self._read)
            # A chain that is cut off between two certificates looks whole, so the files must first hold still.
            is_settled, self._last_seen = contents == self._last_seen, contents
            if contents == self._in_use:
                self.problem = None
            elif is_settled:
                self.current = await self._thread.run(lambda: self._successor(contents))
                self._in_use, self.problem = contents, None
                log.info("loaded renewed TLS files", setting=self._setting)
        except Exception as error:  # Neither an odd file nor a lack of threads may stop the router.
            if str(error) != self.problem:
                log.warning("the old TLS files stay in use", setting=self._setting, reason=str(error))
            self.problem = str(error)

    def _read(self) -> list[bytes]:
        return [read_text(path).encode() for path in self._paths]

    def _successor(self, contents: list[bytes]) -> T:
        made = self._make(*contents)
        self._check(made)
        if self._read() != contents:  # The ssl module reads the files by itself.
            raise UserError("they changed while they were being loaded")
        return made
