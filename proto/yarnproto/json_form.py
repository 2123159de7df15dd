"""Admin messages as JSON. Protobuf's own form would quote 64-bit numbers and leave out empty fields."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message


def to_dict(message: Message) -> dict[str, Any]:
    """An optional number that is not set is null."""
    return {
        field.name: None if _is_unknown(message, field) else _plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
    }


def _is_unknown(message: Message, field: Any) -> bool:
    return field.has_presence and not field.message_type and not message.HasField(field.name)


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return to_dict(value)
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    return value if isinstance(value, str | int | float) else [_plain(each) for each in value]
