"""Every kind of record that `store import` takes, and what routers rely on in each beyond its types."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from msgspec.structs import asdict

from policies import parsing
from router.admin.forms import as_message
from router.admin.home_queries import describe_home
from router.core import tokens
from router.core.homes import summaries
from router.core.homes.lessons import LESSONS
from router.core.members.facts import LAST_KNOWN_FACTS, Facts
from router.membership import registry
from statestore import store
from statestore.backend import Document
from statestore.records import Drill, Home, IssuedIds, PolicyVersion, SubClusterInfo
from statestore.store import ONLY, Kind
from yarnproto import ids, pb
from yarnproto.addresses import Address
from yarnproto.pb import admin_pb2 as api
from yarnproto.spelling import suggestion


@dataclass(frozen=True)
class KindCheck[Record]:
    kind: Kind[Record]
    # From a record and the key that it came with: the key under which routers look for it. May raise ValueError.
    key: Callable[[Record, str], object]
    # Raises ValueError, or one of protobuf's errors, where a router would fail on the record.
    check: Callable[[Record], object] = lambda _: None


def _only(record: object, key: str) -> str:
    return ONLY


def _require(is_met: object, problem: str) -> None:
    if not is_met:
        raise ValueError(problem)


def _check_member(info: SubClusterInfo) -> None:
    for name, usual in asdict(registry.checked(info)).items():
        _require(getattr(info, name) == usual, f"{name} must be written as {usual}")
    as_message(info, api.SubCluster())


def _check_facts(facts: Facts) -> None:
    for address in (*facts.scheduler_addresses, *filter(None, [facts.proxy_address]), *facts.admin_addresses):
        Address.parse(address)
    for url in facts.web_addresses:
        _require(url.startswith(("http://", "https://")), f"{url!r} is not a URL")
        Address.parse(url.partition("://")[2])
    _ = facts.largest_container, facts.label_names, facts.queue_shares  # They are decoded on first use.
    pb.GetAllResourceTypeInfoResponseProto.FromString(facts.resource_types)


def _check_older_policy(policy: PolicyVersion) -> None:
    as_message(policy, api.PolicyVersion())


def _check_policy(policy: PolicyVersion) -> None:
    _check_older_policy(policy)
    parsing.parse(policy.text, parsing.BUILT_IN, is_stored=True)


def _check_drill(drill: Drill) -> None:
    as_message(drill, api.Drill())


def _check_sequence(number: int) -> None:
    _require(0 <= number <= ids.MAX_SEQUENCE, f"{number} is not a sequence number")


def _check_issued_ids(issued: IssuedIds) -> None:
    _check_sequence(issued.last)


def _check_digest(digest: str) -> None:
    _require(re.fullmatch("[0-9a-f]{64}", digest), "it is not a SHA-256 digest")


def _check_signing_key(secret: bytes) -> None:
    _require(len(secret) >= 32, "it is shorter than 32 bytes")


# A new kind of document gets a row here. Leases have none, since they are never exported.
KIND_CHECKS: tuple[KindCheck[Any], ...] = (
    KindCheck(store.MEMBERS, lambda info, _: info.id, _check_member),
    KindCheck(LAST_KNOWN_FACTS, lambda _, key: registry.checked_id(key), _check_facts),
    KindCheck(store.POLICY, _only, _check_policy),
    KindCheck(store.POLICY_HISTORY, lambda policy, _: policy.version, _check_older_policy),
    KindCheck(store.DRILL, _only, _check_drill),
    KindCheck(store.DRILL_HISTORY, lambda drill, _: drill.number, _check_drill),
    KindCheck(store.ISSUED_IDS, _only, _check_issued_ids),
    KindCheck(store.ADMIN_TOKEN, _only, _check_digest),
    KindCheck(tokens.SIGNING_KEYS, lambda _, key: int(key), _check_signing_key),
    KindCheck(tokens.COUNTERS, lambda _, key: key, _check_sequence),
    KindCheck(tokens.GRANTS, lambda grant, _: tokens.Identifier.FromString(grant.identifier).sequenceNumber),
    KindCheck(tokens.CARRIED, lambda _, key: ids.canonical(key)),
    KindCheck(LESSONS, lambda _, key: key),
    KindCheck(store.CANCELLED_TOKENS, _only),
    KindCheck(store.SHARED_TIMESTAMPS, _only),
    KindCheck(store.PULSE, _only),
)
_BY_NAME = {each.kind.name: each for each in KIND_CHECKS}


def check_record(record: Document | Home) -> None:
    """Raises ValueError or StoreError unless routers can use it."""
    try:
        if isinstance(record, Home):
            _check_home(record)
        else:
            _check_document(record)
    except (DecodeError, json_format.ParseError) as error:
        raise ValueError(str(error)) from None


def _check_document(document: Document) -> None:
    if (stored := _BY_NAME.get(document.kind)) is None:
        raise ValueError(f"this release imports no such kind of record{suggestion(document.kind, _BY_NAME)}")
    record = stored.kind.decode(document)
    key = str(stored.key(record, document.key))
    _require(key == document.key, f"its key must be {key!r}")
    stored.check(record)


def _check_home(home: Home) -> None:
    usual_id = ids.canonical(home.id)
    _require(home.id == usual_id, f"its id must be written as {usual_id}")
    registry.checked_id(home.sub_cluster)
    describe_home(home)
    # Any id will do, so a reservation's summary is held to the same.
    summaries.as_report("application_0_0000", home.summary, "")
