"""What callers and operators can send, as large as the limits allow and in the shapes that cost the most."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from random import Random

from google.protobuf.message import Message

from policies.parsing import MAX_CHARACTERS, MAX_RULES
from router.client import launch
from router.core.limits import Limits
from router.core.request_sizes import MOST_FIELDS
from yarnproto import pb
from yarnproto.rpc.framing import varint

# Room for what surrounds the large part.
SUBMISSION_BYTES = Limits().submission_bytes - 2000
FRAME_BYTES = Limits().frame_bytes - 2000
BODY_BYTES = Limits().body_bytes - 2000
ENTRIES = MOST_FIELDS - 100


def _as_many_as_fit(rules: Iterable[str]) -> str:
    tables, size = [], 0
    for rule in islice(rules, MAX_RULES):
        if (size := size + len(table := f"[[rule]]\n{rule}\n")) > MAX_CHARACTERS:
            break
        tables.append(table)
    return "".join(tables)


def policies(members: list[str]) -> dict[str, str]:
    weights = ",".join(f"{each}=1" for each in members)

    def listed(form: str, number: int, length: int) -> str:
        return json.dumps([form.format(f"{number}-{each}") for each in range(length)], separators=(",", ":"))

    shapes: dict[str, Callable[[int], str]] = {
        "5,000 rules with `*`": lambda n: (
            f"name = 'team {n}'\nmatch = {{ queue = 'root.team{n}.*', name = '*job{n}-*', tags = '*project{n}*' }}\n"
            f"targets = [['{members[n % len(members)]}'], ['*']]"
        ),
        "5,000 rules with `?` and `[]`": lambda n: f"match = {{ name = '[a-c]?job{n}-*', user = 'svc-?{n}' }}",
        "5,000 rules by size": lambda n: f"match.min_size.memory = {10**6 - n}",
        "5,000 lists of patterns": lambda n: f"match.user = {listed('*{}*', n, 13)}",
        "One list of 90,000 users": lambda n: f"match.user = {listed('u{}', n, 90_000)}",
        "A tier for each sub-cluster": lambda n: f"match.user = 'u{n}'\ntargets = {[[each] for each in members]}",
        "Weights for all sub-clusters": lambda n: f"match.queue = 'q{n}'\npolicy = 'weighted'\nweights = {{{weights}}}",
    }
    return {name: _as_many_as_fit(map(rule, count())) for name, rule in shapes.items()}


def _empty_entries(field: str, size: int, message: type[Message]) -> bytes:
    """The densest form of a list."""
    entry = varint(message.DESCRIPTOR.fields_by_name[field].number << 3 | 2) + b"\0"
    return entry * (size // len(entry))


def submissions() -> Iterator[tuple[str, pb.ApplicationSubmissionContextProto]]:
    for field in ("applicationTags", "am_container_resource_request"):
        (job := launch(["x"])).MergeFromString(_empty_entries(field, SUBMISSION_BYTES, type(job)))
        yield f"4 MB of empty `{field}`", job
    spec = (job := launch(["x"])).am_container_spec
    spec.MergeFromString(_empty_entries("environment", SUBMISSION_BYTES, type(spec)))
    yield "4 MB of empty environment entries", job
    yield "100 tags of 1,000 characters", launch(["x"], tags=[_digits(n, 1000) for n in range(100)])
    yield f"{ENTRIES:,} tags", launch(["x"], tags=[_digits(n, 130) for n in range(ENTRIES)])
    job = launch(["x"])
    for number in range(ENTRIES // 4):
        job.resource.resource_value_map.add(key=f"r{number}", units="m", value=1)
    yield f"{ENTRIES // 4:,} resource types", job
    job = launch(["x"])
    for number in range(ENTRIES // 5):
        job.am_container_resource_request.add(resource_name=f"host-{number}", capability=job.resource)
    yield f"{ENTRIES // 5:,} resource requests", job
    yield "A name of 4 MB", launch(["x"], name=_digits(0, SUBMISSION_BYTES))
    yield "A queue path of 4 MB", launch(["x"], queue="a." * (SUBMISSION_BYTES // 2))
    job = launch(["x"])
    job.am_container_spec.tokens = b"HDTS\0\x8d\x0b\x00\x00" + bytes(5 * 0x0B0000) + b"RM_DELEGATION_TOKEN"
    yield "700,000 tokens", job


def _digits(seed: int, length: int) -> str:
    return "".join(Random(seed).choices("0123456789-", k=length))


def dense_filters(size: int) -> bytes:
    return _empty_entries("queues", size, pb.GetApplicationsRequestProto)


def rest_submissions() -> Iterator[tuple[str, str, str]]:
    """Each with its content type. ID stands for the application's id."""
    size = SUBMISSION_BYTES
    json_parts = {
        "4 MB of objects": "[" + "{}," * (size // 3) + "0]",
        "4 MB of numbers": "[" + "0," * (size // 2) + "0]",
        "4 MB of escapes": '"' + "\\n" * (size // 2) + '"',
        "4 MB of nesting": "[" * size,
        "4 MB of long numbers": "[" + f"{'9' * 640}," * (size // 641) + "0]",
        "49,000 objects": "[" + "{}," * 49_000 + "0]",
        "9,900 values": "[" + '"a",' * 9900 + "0]",
    }
    for name, part in json_parts.items():
        yield f"JSON, {name}", "application/json", f'{{"application-id":"ID","x":{part}}}'
    xml_parts = {
        "4 MB of elements": "<a/>" * (size // 4),
        "4 MB of attributes": f"<a {' '.join(f'a{n}={chr(34) * 2}' for n in range(size // 11))}/>",
        "4 MB of escapes": "<a>" + "&lt;" * (size // 4) + "</a>",
        "4 MB to be escaped": "<a>" + ">" * size + "</a>",
        "4 MB of nesting": "<a>" * (size // 3),
        "19,900 elements": "<a/>" * 19_900,
        "13,000 attributes": f"<a {' '.join(f'a{n}={chr(34) * 2}' for n in range(13_000))}/>",
        "4 MB of text": "<a>" + "a" * size + "</a>",
    }
    for name, part in xml_parts.items():
        yield f"XML, {name}", "application/xml", f"<s><application-id>ID</application-id>{part}</s>"
