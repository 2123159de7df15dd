"""Fields are counted by hand, so the count is held to what protobuf's own decoder finds in the same bytes."""

from random import Random

import pytest
from google.protobuf.message import DecodeError

from router.core import request_sizes
from router.core.limits import Limits
from router.core.methods import METHODS
from tests.rig import fails_with
from yarnproto import errors, pb

VARINT, FIXED_64, DELIMITED, GROUP, GROUP_END, FIXED_32 = range(6)
TYPES = [pb.SubmitApplicationRequestProto, pb.GetApplicationsRequestProto, pb.ReservationSubmissionRequestProto]


def varint(number, padding=0):
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)] + [0] * padding
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])


def encoded(random, described, depth=0):
    """Well formed, with what no usual encoder writes: padded numbers, groups, and known fields of the wrong kind."""

    def number(value):
        return varint(value, random.choice([0, 0, 0, 1, 2]))

    data = b""
    for _ in range(random.randrange(9 - depth)):
        field = random.choice(described.fields)
        key, part = field.number << 3, field.message_type
        if random.random() < 0.2:
            key, inside = random.choice([key, 9999 << 3]), encoded(random, described, depth + 2) if depth < 5 else b""
            data += random.choice(
                [
                    number(key | VARINT) + varint(random.getrandbits(64)),
                    number(key | FIXED_64) + random.randbytes(8),
                    number(key | FIXED_32) + random.randbytes(4),
                    number(key | GROUP) + inside + number(key | GROUP_END),
                ]
            )
            continue
        if part:
            body = encoded(random, part, depth + 1) if depth < 7 else b""
        else:
            body = b"\x01" * random.choice([0, 1, 127, 128, 300])  # a text, or a packed list
        data += number(key | DELIMITED) + number(len(body)) + body
    return data


def entries(message):
    found = 0
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        found += len(values) * field.is_repeated + (sum(map(entries, values)) if field.message_type else 0)
    return found


@pytest.mark.parametrize("kind", TYPES)
def test_no_entry_that_the_decoder_finds_goes_uncounted(kind):
    random, with_entries = Random(1), 0
    for _ in range(500):
        whole = encoded(random, kind.DESCRIPTOR)
        place = random.randrange(len(whole) + 1)
        for data in (whole, whole[:place], whole[:place] + random.randbytes(1) + whole[place + 1 :]):
            counted = request_sizes.count_fields(data, kind.DESCRIPTOR)
            assert counted <= len(data)
            try:
                found = entries(kind.FromString(data))
            except DecodeError:
                assert data != whole
            else:
                assert counted >= found
                with_entries += found > 0
    assert with_entries > 100


def test_a_packed_list_counts_by_its_entries():
    def check(length):
        states = varint(2 << 3 | DELIMITED) + varint(length) + bytes([pb.RUNNING]) * length
        assert len(pb.GetApplicationsRequestProto.FromString(states).application_states) == length
        request_sizes.refuse_excess(METHODS["getApplications"], states, Limits())

    check(request_sizes.MOST_FIELDS - 1)
    with fails_with(errors.YARN, "30,000 fields"):
        check(request_sizes.MOST_FIELDS + 1)


def test_the_fields_of_every_methods_request_can_be_counted():
    """A type that contained itself would be followed without end."""
    assert {request_sizes.count_fields(b"\x08\0", each.request_type.DESCRIPTOR) for each in METHODS.values()} == {1}
