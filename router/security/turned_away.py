"""Callers whom a port turns away. They reach neither the core's counts nor the audit log, so they are noted here."""

from typing import Literal

import structlog

from router.core.counters import Counters
from yarnproto.errors import HadoopError

log = structlog.get_logger()

# Callers choose the names in a message.
_MAX_MESSAGE_LENGTH = 400

Port = Literal["rpc", "admin_rpc", "grpc", "http"]
Kind = Literal[
    "admin_token",
    "certificate",
    "cookie",
    "delegation_token",
    "host",
    "impersonation",
    "kerberos",
    "no_proof",
    "no_user",
    "origin",
    "tls",
]


class TurnedAway(HadoopError):
    """Its message is logged, so it must quote no proof."""

    def __init__(self, kind: Kind, class_name: str, message: str) -> None:
        super().__init__(class_name, message)
        self.kind = kind


def note_refusal(counters: Counters, port: Port, address: str, error: HadoopError) -> None:
    """Other errors, such as "try later", are no judgement of the caller."""
    if isinstance(error, TurnedAway):
        counters.refusals[port, error.kind] += 1
        reason = error.message[:_MAX_MESSAGE_LENGTH]
        log.warning("refused a caller", port=port, kind=error.kind, client=address, reason=reason)
