"""Settings come from flags, then YARN_ROUTER_* variables, then the TOML file."""

import getpass
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from router.core.limits import Limits
from router.membership.registry import parse_member
from router.security import admin_token
from router.security.user_names import NameRules, ProxyRule
from router.user_files import UserError, default_state_dir, read_toml
from statestore.records import SubClusterInfo
from yarnproto.addresses import Address
from yarnproto.rpc.sasl import Protection
from yarnproto.spelling import suggestion

LISTENERS = {
    "rpc": "Hadoop RPC",
    "grpc": "gRPC",
    "admin_rpc": "Hadoop admin RPC",
    "http": "HTTP",
    "scheduler": "the scheduler relay",
}
PORT_NAMES = LISTENERS | {"grpc_mutual": "gRPC with client certificates"}


def _words(value: object) -> object:
    return value.split() if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _protections(value: object) -> list[Protection]:
    names = value if isinstance(value, list) else str(value).replace(",", " ").split()
    try:
        return [each if isinstance(each, Protection) else Protection[str(each).lower()] for each in names]
    except KeyError as error:
        raise ValueError(f"{error} is not one of {', '.join(Protection.__members__)}") from None


def _host_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_.-]+", text):
        raise ValueError(f"{text!r} is not a host name: give it without a scheme, a port or a wildcard")
    return text


def _name_rules(text: str) -> str:
    NameRules(text)
    return text


_File = Annotated[Path, AfterValidator(Path.expanduser)]
_Address = Annotated[Address, NoDecode, PlainValidator(lambda value: Address.parse(str(value)))]
_Member = Annotated[SubClusterInfo, PlainValidator(lambda value: parse_member(str(value)))]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="YARN_ROUTER_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    state_dir: Path = Field(default_factory=default_state_dir)
    store: str = Field("", repr=False)
    sub_cluster: Annotated[list[_Member], NoDecode, BeforeValidator(_words)] = []
    rpc: _Address = Address("127.0.0.1", 8050)
    grpc: _Address = Address("127.0.0.1", 8051)
    grpc_mutual: Annotated[_Address | None, NoDecode] = None
    admin_rpc: _Address = Address("127.0.0.1", 8052)
    http: _Address = Address("127.0.0.1", 8089)
    # Start-up makes it None if this default is taken.
    scheduler: Annotated[_Address | None, NoDecode] = Address("127.0.0.1", 8053)
    host_names: Annotated[list[Annotated[str, AfterValidator(_host_name)]], NoDecode, BeforeValidator(_words)] = []
    auth: Annotated[Literal["simple", "kerberos"] | None, BeforeValidator(_lower)] = None
    administrators: Annotated[list[str], NoDecode, BeforeValidator(_words)] = []
    administrator_groups: Annotated[list[str], NoDecode, BeforeValidator(_words)] = []
    keytab: _File | None = None
    principal: str = ""
    rm_principal: Annotated[list[str], NoDecode, BeforeValidator(_words)] = []
    protection: Annotated[list[Protection], NoDecode, BeforeValidator(_protections), Field(min_length=1)] = list(
        Protection
    )
    auth_to_local: Annotated[str, AfterValidator(_name_rules)] = "DEFAULT"
    proxy_users: dict[str, ProxyRule] = {}
    tls_certificate: _File | None = None
    tls_key: _File | None = None
    tls_client_ca: _File | None = None
    tls_trusted_ca: _File | None = None
    plain_http_to_members: bool = False
    limits: Limits = Limits()
    router_user: str = Field(default_factory=getpass.getuser, min_length=1)
    workers: int = Field(1, gt=0, le=256)
    hold_seconds: _Seconds = 30
    sweep_seconds: _Seconds = 10
    # A recent id is placed without asking the members, so its record must outlast that hour.
    retention_days: float = Field(7, ge=0.1, allow_inf_nan=False)
    cached_homes: int = Field(100_000, gt=0)
    audit_log: str = Field("stderr", min_length=1)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = "info"
    log_format: Annotated[Literal["text", "json"], BeforeValidator(_lower)] = "text"

    @property
    def store_url(self) -> str:
        return self.store or f"sqlite:///{self.state_dir.expanduser() / 'state.db'}"

    @property
    def token_file(self) -> Path:
        return self.state_dir.expanduser() / admin_token.FILE_NAME

    @property
    def listeners(self) -> dict[str, Address]:
        return {name: address for name in PORT_NAMES if (address := getattr(self, name)) is not None}

    def _check_security(self) -> None:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("tls_certificate and tls_key go together")
        if self.grpc_mutual and not (self.auth == "kerberos" and self.tls_certificate and self.tls_client_ca):
            raise ValueError("grpc_mutual needs auth = kerberos, tls_certificate and tls_client_ca")
        if self.auth != "kerberos":
            if self.keytab or self.principal or self.proxy_users:
                raise ValueError("keytab, principal and proxy_users do nothing without auth = kerberos")
            return
        is_whole = [re.fullmatch("[^/@]+/[^/@]+@[^/@]+", each) for each in (self.principal, *self.rm_principal)]
        if self.keytab is None or not self.rm_principal or not all(is_whole):
            raise ValueError("auth = kerberos needs keytab, and principal and rm_principal as SERVICE/_HOST@REALM")
        if self.tls_certificate is None and not (self.grpc.is_loopback and self.http.is_loopback):
            raise ValueError("grpc and http carry tokens and cookies, so beyond loopback they need tls_certificate")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        self._check_security()
        for name, address in self.listeners.items():
            if self.auth is None and not address.is_loopback:
                raise ValueError(
                    f"{name} = {address} is not loopback, and whoever reaches it can run code on every "
                    "sub-cluster: choose an authentication mode with --auth"
                )
        names = [member.id for member in self.sub_cluster]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"sub-cluster {min(repeated)} is named twice: list an HA set as ID=HOST:PORT,HOST:PORT")
        return self


def load(config: Path | None = None, **flags: Any) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    from_file = read_toml(config) if config else {}
    for name in from_file.keys() - Settings.model_fields.keys():
        raise UserError(f"{config}: unknown setting {name!r}{suggestion(name, Settings.model_fields)}")
    try:
        return Settings(**{**from_file, **EnvSettingsSource(Settings)(), **given})
    except (SettingsError, RecursionError) as error:
        raise UserError(f"a YARN_ROUTER_* variable does not hold usable JSON: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = f"setting {'.'.join(map(str, problem['loc']))}: " if problem["loc"] else ""
        is_shown = problem["type"] != "value_error" and problem["loc"][:1] != ("store",)
        given_value = f", not {problem['input']!a}" if is_shown else ""
        raise UserError(where + problem["msg"].removeprefix("Value error, ") + given_value) from None
