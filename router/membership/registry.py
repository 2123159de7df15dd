"""Checks on members' records, and registration from the command line of `serve`."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from statestore.records import CHANGES_KEPT, Change, Intent, SubClusterInfo
from statestore.store import MEMBERS, StateStore
from yarnproto.addresses import Address
from yarnproto.master_variables import MAX_RMS

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9_.-]{0,64}")
_WEB_SCHEMES = ("http://", "https://")
_MOST_LABELS = 64
_MOST_CAPABILITY = 6000


def checked_id(text: str) -> str:
    if not _ID.fullmatch(text):
        raise ValueError(f"{text!r} is not a sub-cluster id: use up to 64 letters, digits, '-', '_' and '.'")
    return text


def _checked_addresses(texts: Iterable[str], schemes: Sequence[str] = ("",)) -> tuple[str, ...]:
    """An address without a scheme gets the first."""
    addresses: dict[str, None] = {}
    for text in map(str.strip, texts):
        scheme = max((each for each in ("", *schemes) if text.lower().startswith(each)), key=len)
        addresses[f"{scheme or schemes[0]}{Address.parse(text[len(scheme) :])}"] = None
    if len(addresses) > MAX_RMS:
        raise ValueError(f"a sub-cluster may have {MAX_RMS} RMs")
    return tuple(addresses)


def checked_client_addresses(texts: Iterable[str]) -> tuple[str, ...]:
    if addresses := _checked_addresses(texts, ("", "grpc://")):
        return addresses
    raise ValueError("a sub-cluster needs the client address of at least one RM")


def parse_member(text: str) -> SubClusterInfo:
    member_id, equals, addresses = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not ID=HOST:PORT[,HOST:PORT]")
    return SubClusterInfo(checked_id(member_id.strip()), checked_client_addresses(addresses.split(",")))


def checked(info: SubClusterInfo) -> SubClusterInfo:
    """With its addresses in their usual form. Raises ValueError."""
    for name, value in info.labels.items():
        if not _ID.fullmatch(name) or not _LABEL_VALUE.fullmatch(value):
            raise ValueError(f"label {name!r} = {value!r}: use up to 64 letters, digits, '-', '_' and '.' for each")
    if len(info.labels) > _MOST_LABELS or len(info.capability) > _MOST_CAPABILITY:
        raise ValueError(
            f"a sub-cluster may have {_MOST_LABELS} labels, and a capability of {_MOST_CAPABILITY} characters"
        )
    return replace(
        info,
        id=checked_id(info.id),
        client_addresses=checked_client_addresses(info.client_addresses),
        scheduler_addresses=_checked_addresses(info.scheduler_addresses),
        admin_addresses=_checked_addresses(info.admin_addresses),
        web_addresses=_checked_addresses((each.strip().rstrip("/") for each in info.web_addresses), _WEB_SCHEMES),
    )


def with_change(info: SubClusterInfo, change: Change) -> SubClusterInfo:
    return replace(info, changes=(*info.changes, change)[-CHANGES_KEPT:])


async def register_if_new(store: StateStore, info: SubClusterInfo) -> SubClusterInfo:
    """Gives the member as stored: a restart undoes nothing that an operator has changed since."""
    members = await store.all(MEMBERS)
    if info.id not in members:
        refuse_shared_address(info, members.values())
    return await store.update(MEMBERS, info.id, lambda stored: stored or info)


def refuse_shared_address(info: SubClusterInfo, members: Iterable[SubClusterInfo]) -> None:
    for other in members:
        shared = set(info.client_addresses) & set(other.client_addresses)
        if shared and other.id != info.id and other.intent != Intent.REMOVED:
            raise ValueError(f"{min(shared)} already belongs to sub-cluster {other.id}, so it cannot be {info.id}")
