"""The bodies of callers' requests. A parser cannot be interrupted, so its work is bounded beforehand."""

from router.frontends.rest.formats import Tree, format_for
from yarnproto.pb.web_pb2 import WebRequest

# By whether it is XML: the characters that begin a value or must be escaped, and how many of them a body may have.
_MARKS = {False: (",[{", 100_000), True: ('<>&="', 40_000)}


def read_body(body: bytes, is_xml: bool) -> Tree:
    """Raises ValueError."""
    marks, most = _MARKS[is_xml]
    try:
        if len(body) - len(body.translate(None, marks.encode())) > most:
            raise ValueError(f"it has more than {most:,} of the characters {' '.join(marks)}")
        return format_for(is_xml).load(body)
    except ValueError as error:
        raise ValueError(f"The body cannot be read: {error}") from None


def body_of(request: WebRequest) -> Tree:
    return read_body(request.body, request.body_is_xml)
