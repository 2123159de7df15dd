"""One XML file of a Hadoop configuration, kept as it was written, so that an edit changes nothing else."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from xml.sax.saxutils import escape, quoteattr

# The longer marks come first, because one of them starts with a shorter one.
_UNICODE_FORMS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_DECLARED_ENCODING = re.compile(r"""<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)["']""", re.ASCII)
_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(rb"""(?:[^\s=:]+:)?([^\s=:]+)\s*=\s*("[^"]*"|'[^']*')""")
_REST_OF_LINE = re.compile(rb"[ \t]*(?:\r\n|\r|\n)")
_PROPERTY_INDENT = re.compile(rb"^([ \t]+)<property\b", re.MULTILINE)


class Span(NamedTuple):
    start: int
    end: int


class Edit(NamedTuple):
    span: Span
    text: str


@dataclass(frozen=True, eq=False)
class XmlFile:
    path: Path
    encoding: str
    mark: bytes
    """The byte order mark, if it has one."""
    content: bytes
    """In UTF-8, whatever the file's encoding. Spans count these bytes."""

    @classmethod
    def decode(cls, path: Path, written: bytes) -> Self:
        """Raises ValueError."""
        starts = ((form, start.encode(form)) for form in _UNICODE_FORMS for start in ("\ufeff", "<?"))
        form = next((form for form, start in starts if written.startswith(start)), "utf-8")
        body = written.removeprefix("\ufeff".encode(form))
        declared = _DECLARED_ENCODING.match(body[:1024].decode(form, "replace"))
        try:
            encoding = codecs.lookup(declared[1]).name if declared else form
            if form != "utf-8":
                if not form.startswith(encoding):
                    raise ValueError(f"{path} is saved as {form}, but its first line says {encoding}")
                encoding = form
            return cls(path, encoding, written[: len(written) - len(body)], body.decode(encoding).encode())
        except LookupError as error:
            raise ValueError(f"{path} is not valid XML: {str(error).partition(';')[0]}") from None
        except UnicodeError:
            raise ValueError(f"{path} is not {encoding} text: name its real encoding in its first line") from None

    def tag_at(self, start: int) -> Span | None:
        """None where an entity stands for the tag."""
        found = _TAG.match(self.content, start)
        return Span(*found.span()) if found else None

    def element(self, start: int, end_tag_start: int) -> Span | None:
        tag = self.tag_at(start)
        if tag is None or self.content.endswith(b"/>", *tag):
            return tag
        return Span(start, self.content.index(b">", end_tag_start) + 1)

    def removal(self, element: Span) -> Edit:
        """An element that has its lines to itself takes them along."""
        start = element.start
        while start and self.content[start - 1] in b" \t":
            start -= 1
        rest = _REST_OF_LINE.match(self.content, element.end)
        return Edit(Span(start, rest.end()) if rest and self.content[start - 1 : start] in b"\r\n" else element, "")

    def new_attribute(self, element: Span, name: str, value: str) -> Edit:
        tag = self.tag_at(element.start) or element
        *_, found = (each for each in _ATTRIBUTE.finditer(self.content, *tag) if each[1] == name.encode())
        return Edit(Span(*found.span(2)), quoteattr(value))

    def addition(self, root: Span, properties: Mapping[str, str]) -> Edit:
        """At the root's end, in the file's own indentation and line ends."""
        indent = _PROPERTY_INDENT.search(self.content)
        text = property_elements(properties, indent[1].decode() if indent else "  ")
        if self.tag_at(root.start) == root:
            name = re.split(rb"[\s/]", self.content[root.start + 1 : root.end])[0].decode()
            span, text = Span(root.end - 2, root.end), f">\n{text}</{name}>"
        else:
            end_tag = self.content.rindex(b"<", *root)
            before = self.content[:end_tag].rstrip(b" \t")
            span, text = Span(len(before), len(before)), "\n" * (not before.endswith((b"\n", b"\r"))) + text
        return Edit(span, text.replace("\n", "\r\n") if b"\r\n" in self.content else text)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        pieces, done = [], 0
        for span, text in sorted(set(edits)):
            if span.start >= done:  # or else it lies in an element that is gone
                pieces += [self.content[done : span.start].decode(), text]
                done = span.end
        return self.mark + "".join([*pieces, self.content[done:].decode()]).encode(self.encoding, "xmlcharrefreplace")


def value_element(value: str) -> str:
    return f"<value>{escape(value, {chr(13): '&#13;'})}</value>"


def property_elements(properties: Mapping[str, str], indent: str = "  ") -> str:
    return "".join(
        f"{indent}<property>\n{indent * 2}<name>{escape(name)}</name>\n"
        f"{indent * 2}{value_element(value)}\n{indent}</property>\n"
        for name, value in properties.items()
    )


def to_xml(properties: Mapping[str, str]) -> str:
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<configuration>\n{property_elements(properties)}</configuration>\n'
