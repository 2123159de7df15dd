"""Options that several commands share."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from google.protobuf.message import Message

from router.user_files import UserError, default_state_dir, read_text
lazy from router.client import RouterUnreachable, Tls, YarnClient
lazy from router.security import admin_token
lazy from yarnproto import errors

Positive = Annotated[int, Parameter(validator=validators.Number(gt=0, lt=2**31))]
Yes = Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask for confirmation.")]
Seconds = Annotated[float, Parameter(validator=validators.Number(gt=0))]
Reason = Annotated[str, Parameter(help="Why. It is recorded with the change.")]
Force = Annotated[bool, Parameter(help="Even if it strands a rule or a queue.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RouterOptions:
    router: Annotated[str, Parameter(env_var="YARN_ROUTER_ADDRESS")] = "127.0.0.1:8051"
    """The router's gRPC address."""
    user: Annotated[str | None, Parameter(env_var="HADOOP_USER_NAME")] = None
    """Who is calling. The default is your login name."""
    tls: Annotated[bool, Parameter(env_var="YARN_ROUTER_CLIENT_TLS")] = False
    """Use TLS. Each of the next three implies it."""
    ca: Annotated[Path | None, Parameter(env_var="YARN_ROUTER_CLIENT_CA")] = None
    """The authority of the router's certificate."""
    certificate: Annotated[Path | None, Parameter(env_var="YARN_ROUTER_CLIENT_CERTIFICATE")] = None
    """Your own certificate, for the router's grpc_mutual port."""
    key: Annotated[Path | None, Parameter(env_var="YARN_ROUTER_CLIENT_KEY")] = None
    """Its key, if that is in a file of its own."""
    delegation_token_file: Annotated[Path | None, Parameter(env_var="YARN_ROUTER_DELEGATION_TOKEN_FILE")] = None
    """A file with a delegation token as text."""

    def _admin_token(self) -> str | None:
        return None

    def call[Response: Message](self, method: str, request: Message, response_type: type[Response]) -> Response:
        """For a command that makes one call."""
        with self.client() as client:
            return client.call(method, request, response_type)

    @contextmanager
    def client(self) -> Iterator[YarnClient]:
        if self.key and not self.certificate:
            raise UserError("--key goes with --certificate")
        files = Tls(self.ca, self.certificate, self.key or self.certificate)
        for path in filter(None, files):
            read_text(path)
        token = read_text(self.delegation_token_file).strip() if self.delegation_token_file else None
        tls = files if self.tls or any(files) else None
        try:
            with YarnClient(self.router, self.user, 10, self._admin_token(), delegation_token=token, tls=tls) as client:
                yield client
        except errors.HadoopError as error:
            is_plain = error.class_name in (errors.YARN, errors.ILLEGAL_ARGUMENT)
            raise UserError(error.headline if is_plain else str(error)) from None
        except (RouterUnreachable, ValueError) as error:
            raise UserError(str(error)) from None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AdminOptions(RouterOptions):
    token_file: Annotated[Path | None, Parameter(env_var="YARN_ROUTER_TOKEN_FILE")] = None
    """The file with the admin token. The default is the one in your state directory."""

    def _admin_token(self) -> str | None:
        default = (
            Path(os.environ.get("YARN_ROUTER_STATE_DIR") or default_state_dir()).expanduser() / admin_token.FILE_NAME
        )
        return admin_token.read(self.token_file or default) if self.token_file or default.exists() else None


DEFAULT_CONNECTION = RouterOptions()
DEFAULT_ADMIN = AdminOptions()


def confirm(question: str, yes: bool) -> None:
    """Asks only at a terminal."""
    if not yes and sys.stdin.isatty() and input(f"{question} [y/N] ").strip().lower() not in ("y", "yes"):
        raise UserError("nothing was changed")


def pairs(texts: Iterable[str], flag: str) -> dict[str, str]:
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise UserError(f"{flag} takes NAME=VALUE, not {text!r}")
        found[name] = value
    return found
