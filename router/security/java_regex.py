"""Java's regular expressions and replacements, as far as Python's engine gives exactly the same results.

Nothing passes through unread: each construct is either translated or refused with ValueError.
"""

import re
from typing import NamedTuple, NoReturn

# In a text with one of these, the two engines disagree about `.`, `$` or where a character begins.
_INEXACT = re.compile("[\n\r\x85\u2028\u2029\ud800-\udfff\U00010000-\U0010ffff]")

_QUOTE_OR_ESCAPE = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_ESCAPED = r"\\(?:[^A-Za-z0-9]|[tnrf]|x[0-9A-Fa-f]{2}|u(?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})"
_SHORTHAND = r"\\[dDsSwW]"
_ONE_CHARACTER = rf"{_ESCAPED}|{_SHORTHAND}|[^\\\[(){{|*+?^$]"
_SET_MEMBER = rf"(?:{_ESCAPED}|(?!&&)[^\\\[\]-])"
_REPEAT = r"(?:[*+?]|\{([0-9]{1,4})(?:,[0-9]{0,4})?\})([?+]?)"
_GROUP_NAME = "[A-Za-z][A-Za-z0-9]*"
_ANCHORS = {"^": r"\A", r"\A": r"\A", "$": r"\Z", r"\Z": r"\Z", r"\z": r"\Z"}
_IN_REPLACEMENT = re.compile(rf"\\(.)|\$\{{({_GROUP_NAME})\}}|\$([0-9]+)|([^\\$])|.", re.DOTALL)


def is_exact_for(text: str) -> bool:
    return not _INEXACT.search(text)


class _Fragment(NamedTuple):
    python: str
    may_be_empty: bool = False
    captures: bool = False


def _joined(separator: str, parts: list[_Fragment], may_be_empty: bool) -> _Fragment:
    return _Fragment(separator.join(part.python for part in parts), may_be_empty, any(part.captures for part in parts))


def _unquoted(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else "".join(f"\\u{ord(each):04x}" for each in found[1])


class _Translator:
    def __init__(self, java: str) -> None:
        self._rest = _QUOTE_OR_ESCAPE.sub(_unquoted, java)

    def whole(self) -> str:
        flags = "(?i)" if self._take(r"\(\?i\)") else ""
        translated = self._choice()
        if self._rest:
            self._refuse()
        return flags + translated.python

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.match(pattern, self._rest, re.DOTALL):
            self._rest = self._rest[found.end() :]
        return found

    def _refuse(self, what: str = "") -> NoReturn:
        what = what or (f"the expression from {self._rest[:12]!r} on" if self._rest else "an unfinished expression")
        raise ValueError(f"the router cannot match {what} exactly as Java does")

    def _choice(self) -> _Fragment:
        branches = [self._sequence()]
        while self._take(r"\|"):
            branches.append(self._sequence())
        return _joined("|", branches, any(branch.may_be_empty for branch in branches))

    def _sequence(self) -> _Fragment:
        parts = []
        while self._rest and self._rest[0] not in "|)":
            parts.append(self._term())
        return _joined("", parts, all(part.may_be_empty for part in parts))

    def _term(self) -> _Fragment:
        if anchor := self._take(r"[$^]|\\[AZz]"):
            return _Fragment(_ANCHORS[anchor[0]], may_be_empty=True)
        if look := self._take(r"\(\?<?[=!]"):
            inner = self._until_closed()
            if inner.captures:  # Java keeps what it captured, even after the match has gone another way.
                self._refuse("a capturing group in a look-ahead or look-behind")
            if "<" in look[0] and "(" in inner.python:  # Java cannot always tell how long that is.
                self._refuse("a group in a look-behind")
            return _Fragment(f"{look[0]}{inner.python})", may_be_empty=True)
        if opening := self._take(rf"\((?:\?:|\?<({_GROUP_NAME})>|(?!\?))"):
            return self._group(f"(?P<{opening[1]}>" if opening[1] else opening[0])
        if self._take(r"\["):
            return self._repeated(_Fragment(self._set()), self._take(_REPEAT))
        character = self._take(_ONE_CHARACTER) or self._refuse()
        return self._repeated(_Fragment(character[0]), self._take(_REPEAT))

    def _until_closed(self) -> _Fragment:
        inner = self._choice()
        return inner if self._take(r"\)") else self._refuse()

    def _group(self, opening: str) -> _Fragment:
        inner, repeat = self._until_closed(), self._take(_REPEAT)
        # The engines differ in when they stop such a loop, and in what its groups hold afterwards.
        if repeat and repeat[0] not in ("?", "??") and (inner.may_be_empty or inner.captures or repeat[2] == "+"):
            self._refuse("a repeated group that may be empty, holds a capturing group or is possessive")
        group = _Fragment(f"{opening}{inner.python})", inner.may_be_empty, inner.captures or opening != "(?:")
        return self._repeated(group, repeat)

    def _repeated(self, part: _Fragment, repeat: re.Match[str] | None) -> _Fragment:
        if repeat is None:
            return part
        is_optional = repeat[0][0] in "*?" or int(repeat[1] or 1) == 0
        return _Fragment(part.python + repeat[0], part.may_be_empty or is_optional, part.captures)

    def _set(self) -> str:
        start = "[^" if self._take(r"\^") else "["
        members = [r"\-"] if self._take("-(?!-)") else []
        while not (members and self._take(r"\]")):
            if span := self._take(f"({_SET_MEMBER})-({_SET_MEMBER})"):
                members.append(f"{_in_set(span[1])}-{_in_set(span[2])}")
            else:
                members.append(_in_set((self._take(rf"{_SHORTHAND}|{_SET_MEMBER}|-(?=\])") or self._refuse())[0]))
        return f"{start}{''.join(members)}]"


def _in_set(member: str) -> str:
    return member if len(member) > 1 else re.escape(member)


def compiled(java: str) -> re.Pattern[str]:
    """It agrees with Java's on each text that `is_exact_for` accepts."""
    if not is_exact_for(java):
        raise ValueError("an expression may hold no line break, and no character beyond U+FFFF")
    try:
        return re.compile(_Translator(java).whole(), re.ASCII)
    except re.error as error:
        raise ValueError(f"the router cannot match {java!r}: {error.msg}") from None
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None


class Substitution:
    """Java's Matcher.replaceFirst, or replaceAll if it `is_global`."""

    def __init__(self, search: str, replacement: str, is_global: bool) -> None:
        self._search = compiled(search)
        self._is_global = is_global
        # Texts, and numbers of groups.
        self._pieces = [piece for found in _IN_REPLACEMENT.finditer(replacement) for piece in self._read(found)]

    def _read(self, found: re.Match[str]) -> tuple[str | int, ...]:
        escaped, name, digits, plain = found.groups()
        if escaped or plain:
            return (escaped or plain,)
        if name in self._search.groupindex:
            return (self._search.groupindex[name],)
        # As many digits belong to the number as still name a group.
        for count in range(len(digits or ""), 0, -1):
            if int(digits[:count]) <= self._search.groups:
                return int(digits[:count]), digits[count:]
        raise ValueError(f"{found[0]!r} in the replacement names no group and escapes nothing")

    def apply(self, text: str) -> str:
        result, copied, start = "", 0, 0
        while start <= len(text) and (found := self._search.search(text, start)):
            result += text[copied : found.start()]
            result += "".join(piece if isinstance(piece, str) else found[piece] or "" for piece in self._pieces)
            # After an empty match Java moves on, where re.sub would try for a longer one in the same place.
            copied, start = found.end(), found.end() + (not found[0])
            if not self._is_global:
                break
        return result + text[copied:]
