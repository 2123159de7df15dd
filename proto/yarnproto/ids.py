"""Ids in their usual text form, which is also how the router keys its records."""

import re

from yarnproto import pb

MAX_SEQUENCE = 2**31 - 1

_APPLICATION = re.compile(r"application_(-?[0-9]{1,19})_(-?[0-9]{1,10})")
_RESERVATION = re.compile(r"reservation_(-?[0-9]{1,19})_(-?[0-9]{1,19})")


def application_text(proto: pb.ApplicationIdProto) -> str:
    return f"application_{proto.cluster_timestamp}_{proto.id:04d}"


def parse_application(text: str) -> pb.ApplicationIdProto:
    """Raises ValueError unless `text` is an application id."""
    match = _APPLICATION.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not an application id such as application_1700000040000_0001")
    return pb.ApplicationIdProto(cluster_timestamp=int(match[1]), id=int(match[2]))


def reservation_text(proto: pb.ReservationIdProto) -> str:
    return f"reservation_{proto.cluster_timestamp}_{proto.id:04d}"


def parse_reservation(text: str) -> pb.ReservationIdProto:
    """Raises ValueError unless `text` is a reservation id."""
    match = _RESERVATION.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a reservation id such as reservation_1700000040000_0001")
    return pb.ReservationIdProto(cluster_timestamp=int(match[1]), id=int(match[2]))


def as_text(proto: pb.ApplicationIdProto | pb.ReservationIdProto) -> str:
    return application_text(proto) if isinstance(proto, pb.ApplicationIdProto) else reservation_text(proto)


def application_of_container(text: str) -> str:
    """Raises ValueError unless `text` is a container id."""
    match = re.fullmatch(r"container_(?:e[0-9]+_)?([0-9]+_[0-9]+)_[0-9]+_[0-9]+", text)
    if match is None:
        raise ValueError(f"{text!r} is not a container id")
    return canonical(f"application_{match[1]}")


def is_reservation(text: str) -> bool:
    return _RESERVATION.fullmatch(text) is not None


def timestamp_of(text: str) -> int:
    """Of a valid application or reservation id."""
    return int(text.split("_")[1])


def sequence_of(text: str) -> int:
    return int(text.split("_")[2])


def canonical(text: str) -> str:
    """An application or reservation id as records are keyed. Raises ValueError."""
    return (
        reservation_text(parse_reservation(text)) if is_reservation(text) else application_text(parse_application(text))
    )
