"""Between stored records and the admin service's messages, whose fields have the same names."""

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message


def as_message[Described: Message](record: msgspec.Struct, message: Described) -> Described:
    return json_format.Parse(msgspec.json.encode(record), message, ignore_unknown_fields=True)
