"""A typed client of the router's gRPC service.

with YarnClient("127.0.0.1:8051") as yarn:
    application_id = yarn.submit(launch(["java", "-jar", "/opt/master.jar"], name="nightly"))
    report = yarn.wait(application_id)
"""

import getpass
import re
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from yarnproto import grpc_mapping, ids, pb, states
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.services import REPEATABLE

DEFAULT_ADDRESS = "127.0.0.1:8051"
_POLL_SECONDS = 0.2
_CALL_SECONDS = 120.0


class RouterUnreachable(Exception):
    pass


class Tls(NamedTuple):
    """PEM files. Without `ca`, the public authorities are trusted."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None


def launch(
    command: Sequence[str],
    *,
    name: str = "",
    queue: str = "default",
    memory_mb: int = 512,
    vcores: int = 1,
    environment: Mapping[str, str] | None = None,
    tags: Iterable[str] = (),
    application_type: str = "YARN",
    node_label: str | None = None,
) -> pb.ApplicationSubmissionContextProto:
    """An application whose master is `command`. Arguments and variables reach it exactly as given."""
    context = pb.ApplicationSubmissionContextProto(
        application_name=name or command[0],
        queue=queue,
        resource=pb.ResourceProto(memory=memory_mb, virtual_cores=vcores),
        applicationTags=[tag.lower() for tag in tags],
        applicationType=application_type,
        node_label_expression=node_label,
        maxAppAttempts=1,
    )
    context.am_container_spec.command.append(f"{_literal(shlex.join(command))} 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr")
    for variable, value in (environment or {}).items():
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", variable):
            raise ValueError(f"{variable!r} is not the name of an environment variable")
        context.am_container_spec.environment.add(key=variable, value=_literal(value))
    return context


def _literal(text: str) -> str:
    """A node replaces {{X}} and <X>, and then writes the text between double quotes into a shell script."""
    return re.sub("([{}<])", r'\1""', re.sub(r'([\\"$`])', r"\\\1", text))


def _sendable(token: str) -> str:
    """Without the line end of its file. gRPC would refuse it with an exception that quotes the token."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token is one line of printable ASCII")
    return token


class YarnClient:
    """Methods raise HadoopError or RouterUnreachable, after trying again for `patience_seconds`."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        user: str | None = None,
        patience_seconds: float = 60,
        admin_token: str | None = None,
        *,
        delegation_token: str | None = None,
        tls: Tls | None = None,
    ) -> None:
        """With a certificate or a delegation token, give `user` only to act for somebody else."""
        self.address = address
        # The members that had no part, or only an old one, in the last answer.
        self.missing: list[str] = []
        self.patience_seconds = patience_seconds
        if (admin_token or delegation_token) and tls is None and not Address.parse(address).is_loopback:
            raise ValueError(f"a token is not sent to {address} in the clear: use TLS")
        is_proven = delegation_token or (tls and tls.certificate)
        metadata = {
            grpc_mapping.USER: quote(user or ("" if is_proven else getpass.getuser())),
            grpc_mapping.AUTHORIZATION: admin_token and f"Bearer {_sendable(admin_token)}",
            grpc_mapping.DELEGATION_TOKEN: delegation_token and _sendable(delegation_token),
        }
        self._metadata = tuple((key, value) for key, value in metadata.items() if value)
        if tls is None:
            self._channel = grpc.insecure_channel(address, grpc_mapping.CHANNEL_OPTIONS)
        else:
            files = (path.read_bytes() if path else None for path in (tls.ca, tls.key, tls.certificate))
            self._channel = grpc.secure_channel(
                address, grpc.ssl_channel_credentials(*files), grpc_mapping.CHANNEL_OPTIONS
            )
        self._has_connected = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def submit(self, context: pb.ApplicationSubmissionContextProto) -> str:
        """Gives the application's id once its RM has stored it."""
        request = pb.SubmitApplicationRequestProto(application_submission_context=context)
        proto_id = request.application_submission_context.application_id
        if not context.HasField("application_id"):
            new = self.call("getNewApplication", pb.GetNewApplicationRequestProto(), pb.GetNewApplicationResponseProto)
            proto_id.CopyFrom(new.application_id)
        application_id = ids.application_text(proto_id)
        while True:
            self.call("submitApplication", request, pb.SubmitApplicationResponseProto)
            try:
                while self.report(application_id).yarn_application_state in states.ARRIVING:
                    time.sleep(_POLL_SECONDS)
                return application_id
            except HadoopError as error:
                # An RM acknowledges before it stores, so a failover can lose a fresh submit.
                if not error.is_not_found:
                    raise
                time.sleep(_POLL_SECONDS)

    def report(self, application_id: str) -> pb.ApplicationReportProto:
        request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id))
        return self.call("getApplicationReport", request, pb.GetApplicationReportResponseProto).application_report

    def wait(self, application_id: str, timeout_seconds: float = float("inf")) -> pb.ApplicationReportProto:
        """The final report. Raises TimeoutError."""
        deadline = time.monotonic() + timeout_seconds
        while (report := self.report(application_id)).yarn_application_state not in states.FINAL:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{application_id} has not ended after {timeout_seconds:g} s")
            time.sleep(_POLL_SECONDS)
        return report

    def applications(
        self, filters: pb.GetApplicationsRequestProto | None = None
    ) -> Sequence[pb.ApplicationReportProto]:
        request = filters or pb.GetApplicationsRequestProto()
        return self.call("getApplications", request, pb.GetApplicationsResponseProto).applications

    def kill(self, application_id: str, reason: str | None = None) -> None:
        """Returns when the application has ended."""
        request = pb.KillApplicationRequestProto(
            application_id=ids.parse_application(application_id), diagnostics=reason
        )
        while not self.call("forceKillApplication", request, pb.KillApplicationResponseProto).is_kill_completed:
            time.sleep(_POLL_SECONDS)

    def call[Response: Message](self, method: str, request: Message, response_type: type[Response]) -> Response:
        """Any method of the client protocol or the admin service, by name."""
        is_admin = request.DESCRIPTOR.file.package == "yarnrouter"
        service = grpc_mapping.ADMIN_SERVICE if is_admin else grpc_mapping.SERVICE
        stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(f"/{service}/{method}")
        give_up = time.monotonic() + self.patience_seconds
        while True:
            try:
                response, call = stub.with_call(request.SerializeToString(), _CALL_SECONDS, self._metadata)
            except grpc.RpcError as failure:
                error = grpc_mapping.error_from(failure.details(), failure.trailing_metadata())  # type: ignore[arg-type]
                self._has_connected |= error is not None
                # A router that never answered is more likely a wrong address than a restart.
                is_restart = self._has_connected and f"{service}.{method}" in REPEATABLE
                may_retry = (
                    error.is_try_later if error else is_restart and failure.code() == grpc.StatusCode.UNAVAILABLE
                )
                if not may_retry or time.monotonic() >= give_up:
                    raise error or RouterUnreachable(
                        f"no router answers at {self.address}: {failure.details()}"
                    ) from None
                time.sleep(_POLL_SECONDS)
            else:
                self._has_connected = True
                trailers = dict(call.trailing_metadata() or ())
                self.missing = [name for name in str(trailers.get(grpc_mapping.MISSING, "")).split(",") if name]
                return response_type.FromString(response)
