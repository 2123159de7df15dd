"""Structured logs on standard error, and the audit log."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import structlog
from structlog.typing import EventDict

from router.runtime import redaction
from router.user_files import UserError


def configure(level: str, log_format: str) -> None:
    """Also for all that libraries log, for warnings, and for exceptions that nothing catches."""
    # Values are always quoted, so that a user's text cannot forge a line.
    text = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )
    structlog.configure(
        processors=[
            _without_secrets,
            structlog.processors.ExceptionRenderer(lambda exc_info: redaction.safe_traceback(exc_info[1])),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer() if log_format == "json" else text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    log = structlog.get_logger()
    redaction.take_over_stderr(lambda number, message, details: log.log(number, message, **details))


def _without_secrets(_: object, __: str, event: EventDict) -> EventDict:
    """A reason may pass on a library's words."""
    return {name: redaction.masked(value) if isinstance(value, str) else value for name, value in event.items()}


@contextmanager
def audit_log(destination: str) -> Iterator[Callable[[dict[str, object]], object] | None]:
    """Lines of JSON, whatever the log level. Each is one appending write, so workers can share a file."""
    if destination == "off":
        yield None
        return
    try:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        file = os.dup(2) if destination == "stderr" else os.open(Path(destination).expanduser(), flags, 0o600)
    except OSError as error:
        raise UserError(f"cannot open the audit log {destination}: {error.strerror}") from None

    def write(record: dict[str, object]) -> None:
        try:
            os.write(file, msgspec.json.encode({"timestamp": datetime.now(UTC), "event": "audit", **record}) + b"\n")
        except OSError as error:
            structlog.get_logger().error("cannot write the audit log", reason=error.strerror, **record)

    try:
        yield write
    finally:
        os.close(file)
