"""The properties of a file and of those that it includes, each with the place where it is written.

Hadoop does not follow the XInclude standard, so no library reads these files as it does. It goes by the local names
of elements at any depth, and looks for every included file from the top directory, whichever file names it.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.parsers import expat

from router.hadoop_conf.xml_file import Span, XmlFile, value_element
from yarnproto.nesting import TOO_DEEP

_MOST_FILES = 500
_MOST_CHARACTERS = 16 * 2**20
_MOST_ELEMENTS = 200_000
_MOST_ENTITIES = 500  # expat follows a chain of them on the C stack
_MOST_LEVELS = 1000  # as in Hadoop's parser
_MOST_NESTED_FILES = 40
_TEXT_ELEMENTS = ("name", "value", "final", "source", "tag")
_NETWORK_SCHEMES = ("http", "https", "ftp", "jar")
_JAVA_BLANKS = "".join(map(chr, range(33)))


def trimmed(text: str) -> str:
    return text.strip(_JAVA_BLANKS)


@dataclass(frozen=True)
class Entry:
    name: str
    value: str | None
    is_final: bool
    is_read: bool
    """False in a fallback that was not needed."""
    file: XmlFile
    line: int
    span: Span | None
    """None if the property is the text of an entity."""
    value_span: Span | None
    """None unless the value is an element of this file."""
    level: int
    """1 for a child of the root."""

    @property
    def is_plain(self) -> bool:
        """Whether a tool that knows only the usual form of a property finds it in its file."""
        if self.span is None or self.level != 1 or not self.is_read:
            return False
        written = self.file.content[slice(*self.span)].decode()
        return f"<name>{self.name}</name>" in written and value_element(self.value or "") in written


@dataclass(frozen=True)
class Link:
    """An include, or an entity that names a file."""

    file: XmlFile
    include: Span | None
    href: str
    target: Path


@dataclass
class Resource:
    """A file such as yarn-site.xml, with all that it includes."""

    path: Path
    entries: list[Entry] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    files: dict[Path, XmlFile] = field(default_factory=dict)
    root: Span = field(default=Span(0, 0))

    @property
    def file(self) -> XmlFile:
        return self.files[self.path]


def read_resource(directory: Path, name: str) -> Resource:
    """Raises ValueError."""
    loader = _Loader(Resource(directory.resolve() / name))
    loader.resource.root = _Document(loader).read(loader.resource.path)
    return loader.resource


class _Loader:
    """Finds and opens the files of one resource, within bounds that they share."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.open_files: list[XmlFile] = []
        self._left = {
            "files": _MOST_FILES,
            "characters": _MOST_CHARACTERS,
            "elements": _MOST_ELEMENTS,
            "entities": _MOST_ENTITIES,
        }

    def count(self, what: str, amount: int = 1) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise ValueError(f"cannot read {self.resource.path}: with all that it includes, it has too many {what}")

    def locate(self, href: str, base: Path) -> Path:
        url = urlsplit(href)
        if url.scheme in _NETWORK_SCHEMES or (url.scheme == "file" and url.netloc.lower() not in ("", "localhost")):
            # Not the whole URL, which may hold a password.
            raise ValueError(
                f"{self.open_files[-1].path} includes a file by a URL of the scheme {url.scheme}, which is never"
                " fetched: save that file in the directory, and include it by name"
            )
        path = base / (unquote(url.path) if url.scheme == "file" else href)
        directory, tidy = self.resource.path.parent, Path(os.path.normpath(path))
        # A file of the directory has one name, by whichever link to the directory it was reached.
        for parent in reversed(tidy.parents):
            if Path(os.path.realpath(parent)) == directory:
                return directory / tidy.relative_to(parent)
        return Path(os.path.realpath(path.parent)) / path.name

    def parse(self, path: Path, parser: expat.XMLParserType) -> None:
        if any(path == file.path for file in self.open_files):
            raise ValueError(f"cannot read {self.resource.path}: recursive include of {path}")
        if len(self.open_files) >= _MOST_NESTED_FILES:
            raise ValueError(f"cannot read {self.resource.path}: {TOO_DEEP}")
        file = self.resource.files.get(path) or self._load(path)
        self.count("files")
        self.count("characters", len(file.content))
        self.open_files.append(file)
        parser.SetBase(str(path))
        try:
            parser.Parse(file.content, True)
        except expat.ExpatError as error:
            raise ValueError(f"{path} is not valid XML: {error}") from None
        self.open_files.pop()

    def _load(self, path: Path) -> XmlFile:
        try:
            if path.exists() and not path.is_file():  # a pipe would never end
                raise ValueError(f"cannot read {path}: it is not a regular file")
            with path.open("rb") as stream:
                written = stream.read(_MOST_CHARACTERS + 1)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        if len(written) > _MOST_CHARACTERS:
            raise ValueError(f"cannot read {path}: it is larger than {_MOST_CHARACTERS >> 20} MiB")
        self.resource.files[path] = XmlFile.decode(path, written)
        return self.resource.files[path]


@dataclass
class _Draft:
    name: str | None = None
    value: str | None = None
    final: str | None = None
    value_span: Span | None = None


class _Document:
    """The handlers for one file, and for the files that its entities name."""

    def __init__(self, loader: _Loader) -> None:
        self._loader = loader
        self._parsers: list[expat.XMLParserType] = []
        self._open_elements: list[tuple[int, int]] = []  # the offset and the line of each
        self._last_closed: Span | None = None
        self._draft = _Draft()
        self._text: list[str] = []
        self._missing: str | None = None  # the href of the open include, if there is no such file
        self._in_fallback = False

    def read(self, path: Path) -> Span:
        """Gives the place of the root."""
        parser = expat.ParserCreate("UTF-8", " ")
        parser.SetParamEntityParsing(expat.XML_PARAM_ENTITY_PARSING_ALWAYS)
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._characters
        parser.EntityDeclHandler = lambda *_: self._loader.count("entities")
        parser.ExternalEntityRefHandler = self._external_entity
        parser.SkippedEntityHandler = self._undeclared_entity
        self._parsers.append(parser)
        self._loader.parse(path, parser)
        assert self._last_closed is not None
        return self._last_closed

    @property
    def _file(self) -> XmlFile:
        return self._loader.open_files[-1]

    def _start(self, tag: str, qualified: dict[str, str]) -> None:
        self._loader.count("elements")
        self._loader.count("characters", sum(map(len, qualified.values())))
        if len(self._open_elements) >= _MOST_LEVELS:
            raise ValueError(f"cannot read {self._file.path}: {TOO_DEEP}")
        parser = self._parsers[-1]
        self._open_elements.append((parser.CurrentByteIndex, parser.CurrentLineNumber))
        kind, attributes = _local(tag), {_local(name): value for name, value in qualified.items()}
        if kind == "property":
            self._draft = _Draft(attributes.get("name"), attributes.get("value"), attributes.get("final"))
        elif kind in _TEXT_ELEMENTS:
            self._text = []
        elif kind == "fallback":
            self._in_fallback = True
        elif kind == "include" and "href" in attributes:
            self._include(attributes["href"], self._file.tag_at(parser.CurrentByteIndex))

    def _characters(self, text: str) -> None:
        self._loader.count("characters", len(text))
        self._text.append(text)

    def _end(self, tag: str) -> None:
        start, line = self._open_elements.pop()
        span = self._last_closed = self._file.element(start, self._parsers[-1].CurrentByteIndex)
        kind, draft = _local(tag), self._draft
        if kind == "name" and self._text:
            draft.name = trimmed(self._joined_text())
        elif kind == "value" and self._text:
            draft.value, draft.value_span = self._joined_text(), span
        elif kind == "final":
            draft.final = self._joined_text()
        elif kind == "include":
            if self._missing is not None and not self._in_fallback:
                raise ValueError(f"{self._file.path} includes {self._missing}, which is missing and has no fallback")
            self._missing, self._in_fallback = None, False
        elif kind == "property" and draft.name is not None:
            is_final, is_read = draft.final == "true", self._missing is not None or not self._in_fallback
            inside = span and draft.value_span and span.start < draft.value_span.start < span.end
            place = (self._file, line, span, draft.value_span if inside else None, len(self._open_elements))
            self._loader.resource.entries.append(Entry(draft.name, draft.value, is_final, is_read, *place))

    def _joined_text(self) -> str:
        text = "".join(self._text)
        self._loader.count("characters", len(text))  # nested elements each get the same text
        return text

    def _include(self, href: str, tag: Span | None) -> None:
        target = self._loader.locate(href, self._loader.resource.path.parent)
        self._loader.resource.links.append(Link(self._file, tag, href, target))
        if os.path.exists(target):  # noqa: PTH110 (Path.exists raises where Java says no)
            _Document(self._loader).read(target)
        else:
            self._missing = href

    def _external_entity(self, context: str | None, base: str | None, href: str | None, _: str | None) -> int:
        assert base is not None and href is not None
        target = self._loader.locate(href, Path(base).parent)
        self._loader.resource.links.append(Link(self._loader.resource.files[Path(base)], None, href, target))
        self._parsers.append(self._parsers[-1].ExternalEntityParserCreate(context, "UTF-8"))
        self._loader.parse(target, self._parsers[-1])
        self._parsers.pop()
        return 1

    def _undeclared_entity(self, name: str, is_parameter: bool) -> None:
        if not is_parameter:
            raise ValueError(f"{self._file.path} is not valid XML: the entity {name} is not declared")


def _local(qualified: str) -> str:
    return qualified.rpartition(" ")[2]
