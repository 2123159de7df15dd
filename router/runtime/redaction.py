"""Keeps secrets out of logs and messages.

A library may quote any part of a request or a statement, and no pattern knows every secret. So of what libraries
and exceptions say, the fixed words are kept and the values left out. Patterns only back that up.
"""

import logging
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import ip_address

_HIDDEN = "***"
_SECRETS = re.compile(
    r"""(?P<label>(?:Bearer|Negotiate)\ (?=\S{16})|hadoop\.auth=\\*"?|(?i:delegation=|delegation-token:\ ))[^\s"']+
    | (?P<user>://[^\s:/@]*:)[^\s/@]+(?=@)
    | (?<![\w-])(?:(?=[\w-]*[a-z])(?=[\w-]*[A-Z])[\w-]{43,}|[0-9a-f]{48,})  # a token by itself""",
    re.VERBOSE | re.ASCII,
)
# Where a message that was formatted before it was logged starts to quote something.
_QUOTATION = re.compile(r"""[\r\n{<]|(?<=\w)\(|(?<!\w)b?['"]""")

# Takes a level of `logging`, a message and its details.
Writer = Callable[[int, str, Mapping[str, str]], object]


def masked(text: str) -> str:
    """Without whatever looks like a token, a cookie or a URL's password."""
    return _SECRETS.sub(lambda found: (found["label"] or found["user"] or "") + _HIDDEN, text)


def safe_traceback(error: BaseException) -> str:
    """The class and the stack of an exception and of its causes, without their messages."""
    texts: dict[int, str] = {}
    waiting = [error]
    while waiting:
        if id(each := waiting.pop()) not in texts:
            stack = "".join(traceback.format_tb(each.__traceback__))
            number = f" (errno {each.errno})" if isinstance(each, OSError) and isinstance(each.errno, int) else ""
            name = f"{type(each).__module__}.{type(each).__qualname__}".removeprefix("builtins.")
            texts[id(each)] = f"Traceback (most recent call last):\n{stack}{name}{number}"
            if cause := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
                waiting.append(cause)
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return "\nIt came from:\n".join(texts.values())


def _fixed_words(message: object) -> str:
    words, *quoted = _QUOTATION.split(message if isinstance(message, str) else type(message).__name__, maxsplit=1)
    return masked(f"{words.rstrip()} ..." if quoted else words)


def _if_harmless(value: object) -> object:
    with suppress(ValueError):
        return value if isinstance(value, int | float) else str(ip_address(value if isinstance(value, str) else ""))
    return _HIDDEN


class _Handler(logging.Handler):
    def __init__(self, write: Writer) -> None:
        super().__init__(logging.WARNING)  # Below this, libraries trace whole statements and requests.
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        message = record.msg
        if isinstance(message, str) and isinstance(record.args, tuple) and record.args:
            with suppress(TypeError, ValueError):
                message = message.replace("%r", "%s") % tuple(map(_if_harmless, record.args))
        details = {"logger": record.name, "at": f"{record.filename}:{record.lineno}"}
        if record.exc_info and record.exc_info[1]:
            details["exception"] = safe_traceback(record.exc_info[1])
        standard_level = min(record.levelno // 10 * 10, logging.CRITICAL)
        self._write(standard_level, _fixed_words(message), details)


def take_over_stderr(write: Writer) -> None:
    """Gives `write` all that Python and its libraries would print there by themselves."""
    logging.basicConfig(handlers=[_Handler(write)], force=True)

    def uncaught(error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit):
            write(logging.CRITICAL, "an exception was not caught", {"exception": safe_traceback(error)})

    def warned(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
        write(logging.WARNING, _fixed_words(str(message)), {"logger": category.__name__, "at": f"{filename}:{lineno}"})

    sys.excepthook = lambda _, error, __: uncaught(error)
    sys.unraisablehook = lambda failure: uncaught(failure.exc_value)
    threading.excepthook = lambda failure: uncaught(failure.exc_value)
    warnings.showwarning = warned  # type: ignore[assignment]
