"""Shell patterns by the thousand: which of them fit a text, without trying each."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping

# As fnmatch reads them. A bracket that is never closed stands for itself.
_WILDCARD = re.compile(r"[*?]|\[!?+\]?+[^\]]*+\]")
_CLUE_LENGTH = 4


def _fits_around_stars(pattern: str, text: str) -> bool:
    """Nearly all patterns have only stars, and a regular expression takes a hundred times longer to compile."""
    start, *inner, end = pattern.split("*")
    position, limit = len(start), len(text) - len(end)
    if position > limit or not text.startswith(start) or not text.endswith(end):
        return False
    for piece in inner:
        if (position := text.find(piece, position, limit)) < 0:
            return False
        position += len(piece)
    return True


def _stretches(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


class Globs:
    """Each pattern has a set of rules, as the bits of an integer.

    A pattern with wildcards is filed under one clue that every fitting text has: its literal start, its literal end,
    or a few characters from anywhere. It gets the clue that the fewest other patterns have.
    """

    def __init__(self, rules_by_pattern: Mapping[str, int]) -> None:
        self._rules = rules_by_pattern
        self._literal: dict[str, int] = {}
        self._expressions: dict[str, Callable[[str], object]] = {}
        self._by_start: dict[str, list[str]] = {}
        self._by_end: dict[str, list[str]] = {}
        self._by_stretch: dict[str, list[str]] = {}
        for pattern, rules in rules_by_pattern.items():
            if len(pieces := _WILDCARD.split(pattern)) == 1:
                self._literal[pattern] = rules
                continue
            self._file(pattern, pieces)
            if "?" in pattern or "[" in pattern:
                self._expressions[pattern] = re.compile(fnmatch.translate(pattern)).match
        self._start_lengths, self._end_lengths, self._stretch_lengths = (
            set(map(len, clues)) for clues in (self._by_start, self._by_end, self._by_stretch)
        )

    def _file(self, pattern: str, pieces: list[str]) -> None:
        shelf, clue, fewest = self._by_start, "", len(self._rules)  # Every text starts with "".
        for each_shelf, each_clue in self._clues(pieces):
            if each_clue and (others := len(each_shelf.get(each_clue, ()))) < fewest:
                shelf, clue, fewest = each_shelf, each_clue, others
                if not others:
                    break
        shelf.setdefault(clue, []).append(pattern)

    def _clues(self, pieces: list[str]) -> Iterator[tuple[dict[str, list[str]], str]]:
        yield self._by_start, pieces[0]
        yield self._by_end, pieces[-1]
        for piece in pieces:
            for stretch in _stretches(piece, min(len(piece), _CLUE_LENGTH)):
                yield self._by_stretch, stretch

    def _candidates(self, text: str) -> Iterator[str]:
        for length in self._start_lengths:
            yield from self._by_start.get(text[:length], ())
        for length in self._end_lengths:
            yield from self._by_end.get(text[-length:], ())
        for length in self._stretch_lengths:
            for stretch in self._by_stretch.keys() & _stretches(text, length):
                yield from self._by_stretch[stretch]

    def fitting(self, text: str) -> int:
        """The rules with a pattern that fits it."""
        rules = self._literal.get(text, 0)
        for pattern in self._candidates(text):
            expression = self._expressions.get(pattern)
            if expression(text) if expression else _fits_around_stars(pattern, text):
                rules |= self._rules[pattern]
        return rules

    def covering(self, other: str) -> int:
        """The rules with a pattern that surely fits every text that the other pattern fits. It may miss some."""
        start = _WILDCARD.split(other, maxsplit=1)[0]
        if start == other:
            return self.fitting(other)
        rules = self._rules.get(other, 0)
        for pattern in self._candidates(start):
            if pattern.endswith("*") and pattern not in self._expressions and _fits_around_stars(pattern, start):
                rules |= self._rules[pattern]
        return rules
