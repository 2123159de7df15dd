"""JSON and XML as one kind of tree: dicts, lists and scalars. In XML every scalar is text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, cast
from xml.parsers.expat import ExpatError

import msgspec
import xmltodict

from router.core.calls import Call
from router.core.merges.lists import PIECE_BYTES
from router.core.web_answers import web_answer
from yarnproto.nesting import TOO_DEEP, refuse_deep_nesting
from yarnproto.pb.web_pb2 import WebRequest

Tree = dict[str, Any]
Buffer = bytes | memoryview

_XML_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>'
# XML cannot hold these at all.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Code that walks a tree recurses. A scheduler's tree takes three levels for each level of queues.
_MOST_LEVELS = 128


def listed(value: Any) -> list[Any]:
    """XML, and the JSON of older RMs, write a list of one as that one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def content(tree: Tree, field: str) -> Tree:
    """The part that has `field`: XML always has a root element around it, and JSON only sometimes."""
    inner = next(iter(tree.values()), None)
    return inner if field not in tree and len(tree) == 1 and isinstance(inner, dict) else tree


class Format(Protocol):
    content_type: str
    separator: bytes

    def __hash__(self) -> int: ...

    def load(self, body: Buffer) -> Tree:
        """Raises ValueError."""

    def dump(self, tree: Tree, xml_root: str = "") -> bytes:
        """`xml_root` is for the answers that have a root in XML alone."""

    def items(self, body: Buffer, outer: str, inner: str) -> Iterable[Buffer]:
        """A list's items, not decoded. A long one is taken apart as they are needed."""

    def item_id(self, item: Buffer) -> bytes: ...

    def load_item(self, item: Buffer) -> Tree: ...

    def dump_item(self, tree: Tree, inner: str) -> bytes: ...

    def enclosed(self, items: Sequence[Buffer], outer: str, inner: str) -> list[Buffer]:
        """The pieces of a list. Each item may be several, with the separator between them."""


def _cut(body: Buffer, boundary: re.Pattern[bytes]) -> Iterator[Buffer]:
    """Each piece but the first begins with the boundary."""
    start = 0
    while found := boundary.search(body, start + PIECE_BYTES):
        yield body[start : found.start()]
        start = found.start()
    yield body[start:]


def _with_repeats(pairs: list[tuple[str, Any]]) -> Tree:
    """Older RMs write a map's entries under one repeated key."""
    tree = dict(pairs)
    if len(tree) < len(pairs):
        grouped: dict[str, list[Any]] = {}
        for key, value in pairs:
            grouped.setdefault(key, []).append(value)
        tree = {key: values if len(values) > 1 else values[0] for key, values in grouped.items()}
    return tree


class _Json:
    content_type = "application/json"
    separator = b","
    # Quotes in text are escaped, and nothing within an application begins like this.
    _next_application = re.compile(rb',\{"id":"application_')
    _lists = msgspec.json.Decoder(dict[str, dict[str, list[msgspec.Raw]] | None])
    _id = re.compile(rb'"id" ?: ?"([^"]*)')

    def load(self, body: Buffer) -> Tree:
        try:
            tree = json.loads(bytes(body), object_pairs_hook=_with_repeats)
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        if not isinstance(tree, dict):
            raise ValueError("it is not a JSON object")
        refuse_deep_nesting(tree, _MOST_LEVELS)
        return tree

    def dump(self, tree: Tree, xml_root: str = "") -> bytes:
        return json.dumps(tree, separators=(",", ":")).encode()

    def items(self, body: Buffer, outer: str, inner: str) -> Iterable[Buffer]:
        opening, _, closing = self.enclosed([b""], outer, inner)
        end = 0
        for piece in _cut(body, self._next_application):
            begun = (opening, piece[len(self.separator) :]) if end else (piece,)
            end += len(piece)
            yield from self._items_in(b"".join((*begun, closing if end < len(body) else b"")), outer, inner)

    def _items_in(self, body: bytes, outer: str, inner: str) -> Sequence[Buffer]:
        try:
            lists = self._lists.decode(body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None
        return cast(Sequence[Buffer], (lists.get(outer) or {}).get(inner, ()))  # Raw is a buffer.

    def item_id(self, item: Buffer) -> bytes:
        return found[1] if (found := self._id.search(item)) else b""

    def load_item(self, item: Buffer) -> Tree:
        return self.load(item)

    def dump_item(self, tree: Tree, inner: str) -> bytes:
        return self.dump(tree)

    def enclosed(self, items: Sequence[Buffer], outer: str, inner: str) -> list[Buffer]:
        if not items:
            return [self.dump({outer: {}})]
        separated = [piece for item in items for piece in (self.separator, item)]
        return [b'{"%b":{"%b":[' % (outer.encode(), inner.encode()), *separated[1:], b"]}}"]


class _Xml:
    content_type = "application/xml"
    separator = b""
    _id = re.compile(rb"<id>([^<]*)")

    def load(self, body: Buffer) -> Tree:
        try:
            # Text is kept as it is, since a command or an ACL may be all spaces.
            tree: Tree = xmltodict.parse(bytes(body), strip_whitespace=False)
        except (ExpatError, LookupError) as error:
            raise ValueError(str(error)) from None
        refuse_deep_nesting(tree, _MOST_LEVELS)
        return tree

    def dump(self, tree: Tree, xml_root: str = "") -> bytes:
        return _XML_DECLARATION + self._written({xml_root: tree} if xml_root else tree)

    def _written(self, tree: Tree) -> bytes:
        return _NOT_XML.sub("\ufffd", xmltodict.unparse(tree, full_document=False)).encode()

    def items(self, body: Buffer, outer: str, inner: str) -> Iterable[Buffer]:
        # An item holds no element of its own name, and "<" in text is escaped.
        start, end = b"<%b>" % inner.encode(), b"</%b>" % inner.encode()
        for piece in _cut(body, re.compile(start)):
            yield from [start + item[: item.rindex(end) + len(end)] for item in bytes(piece).split(start)[1:]]

    def item_id(self, item: Buffer) -> bytes:
        return found[1] if (found := self._id.search(item)) else b""

    def load_item(self, item: Buffer) -> Tree:
        return content(self.load(item), "id")

    def dump_item(self, tree: Tree, inner: str) -> bytes:
        return self._written({inner: tree})

    def enclosed(self, items: Sequence[Buffer], outer: str, inner: str) -> list[Buffer]:
        return [b"%b<%b>" % (_XML_DECLARATION, outer.encode()), *items, b"</%b>" % outer.encode()]


JSON: Format = _Json()
XML: Format = _Xml()


def format_for(is_xml: bool) -> Format:
    return XML if is_xml else JSON


def answer_with(call: Call[WebRequest], tree: Tree, xml_root: str = "") -> bytes:
    return web_answer(format_for(call.message.wants_xml).dump(tree, xml_root))
