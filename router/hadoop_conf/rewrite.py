"""What must change in a site's configuration directory, so that its clients use the router and nothing else differs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from router.hadoop_conf import text_files
from router.hadoop_conf.configuration import Configuration
from router.hadoop_conf.references import References
from router.hadoop_conf.resources import Entry, Link
from router.hadoop_conf.rm_settings import PRINCIPAL, steers_clients
from router.hadoop_conf.site import YARN_SITE, Site
from router.hadoop_conf.text_files import SPARK_DEFAULTS, SPARK_PREFIX
from router.hadoop_conf.xml_file import Edit, Span, value_element


class Change(NamedTuple):
    sign: str
    """One of - ~ +"""
    name: str
    text: str
    """It never holds the value of a property that is not about the RM, since that may be a password."""


class NewFile(NamedTuple):
    content: bytes
    original: Path


@dataclass
class Rewrite:
    """Both by a file's name in the new directory."""

    files: dict[str, NewFile] = field(default_factory=dict)
    changes: dict[str, list[Change]] = field(default_factory=dict)


def tez_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Tez expands variables on its client. In a launcher's container, they would name the launcher's home."""
    without_variables = Configuration([], environment={})
    return {name: without_variables.expand(value) for name, value in properties.items() if "${" in value}


class Rewriter:
    def __init__(self, site: Site, properties: Mapping[str, str]) -> None:
        self._site = site
        self._properties = properties
        self._wanted = {YARN_SITE: properties, **dict.fromkeys(site.files_for_tez, tez_properties(properties))}
        self._old = {name: site.configuration(name) for name in {YARN_SITE, *site.resources}}
        self._files = {path: file for each in site.resources.values() for path, file in each.files.items()}
        self._edits: dict[Path, list[Edit]] = defaultdict(list)
        self._changes: dict[Path, list[Change]] = defaultdict(list)

    def rewrite(self) -> Rewrite:
        """Raises ValueError."""
        for name in self._site.resources:
            self._replace_properties(name)
        new_names = self._follow_includes()
        result = Rewrite()
        texts = {self._site.directory / name: self._new_text(name) for name in self._site.texts}
        for path, changes in sorted(self._changes.items()):
            name = new_names.get(path) or self._site.shown(path)
            content = text_files.as_bytes(texts[path]) if path in texts else self._files[path].edited(self._edits[path])
            result.files[name] = NewFile(content, path)
            result.changes[name] = list(dict.fromkeys(changes))
        return result

    def check(self, new: Site) -> None:
        """Reads the result as Hadoop will, in case a file is written in a way that the edits did not foresee."""
        for resource in self._site.resources:
            old, found = self._old[resource], new.configuration(resource)
            wanted = {**(self._properties if YARN_SITE in new.resources else {}), **self._wanted.get(resource, {})}
            for name in {*old.origins, *found.origins, *wanted}:
                if name in wanted:
                    is_right = found.unexpanded.get(name) == wanted[name]
                elif self._must_go(name, old.unexpanded.get(name)):
                    is_right = name not in found.origins or not self._must_go(name, found.unexpanded[name])
                else:
                    is_right = _resolved(old, name) in (None, _resolved(found, name))
                if not is_right:
                    raise ValueError(f"{name} would get a wrong value in {resource}: write that property plainly")

    def _must_go(self, name: str, value: str | None) -> bool:
        if name == f"{PRINCIPAL}.pattern" and PRINCIPAL in self._properties:
            # A client refuses a server whose principal does not match it.
            return value is not None and not fnmatchcase(self._properties[PRINCIPAL], value.strip())
        return name in self._properties or steers_clients(name, value)

    def _references(self, resource: str) -> References:
        old = self._old[resource]
        knows_rm = YARN_SITE in self._site.resources
        return References(
            old, lambda name: (knows_rm or name in old.origins) and self._must_go(name, old.unexpanded[name])
        )

    def _replace_properties(self, name: str) -> None:
        resource, missing = self._site.resources[name], dict(self._wanted.get(name, {}))
        removed: dict[str, str] = {}
        others = {each.path for each in self._site.resources.values() if each is not resource}
        for entry in resource.entries:
            if entry.file.path in others:  # Such a file has its own turn.
                continue
            is_own = entry.file is resource.file
            if not self._must_go(entry.name, entry.value):
                self._keep_meaning(entry, self._references(name))
            elif is_own and (entry.name, entry.value) in missing.items() and entry.is_plain and not entry.is_final:
                del missing[entry.name]
            else:
                self._edits[entry.file.path].append(entry.file.removal(self._span(entry)))
                old = (entry.value or "").strip() + " (final)" * entry.is_final
                if is_own and entry.name in missing and entry.name not in removed:
                    removed[entry.name] = old
                else:
                    self._changes[entry.file.path].append(Change("-", entry.name, old))
        for key, old in removed.items():
            # A later entry may have had the right value already.
            change = Change("~", key, f"{old} -> {missing[key]}") if key in missing else Change("-", key, old)
            self._changes[resource.path].append(change)
        if missing:
            self._edits[resource.path].append(resource.file.addition(resource.root, missing))
            self._changes[resource.path] += [Change("+", *each) for each in missing.items() if each[0] not in removed]

    def _keep_meaning(self, entry: Entry, references: References) -> None:
        value, names = references.written_out(entry.value or "")
        if names:
            if entry.value_span:
                edit = Edit(entry.value_span, value_element(value))
            else:
                edit = entry.file.new_attribute(self._span(entry), "value", value)
            self._edits[entry.file.path].append(edit)
            self._changes[entry.file.path].append(_written_out(entry.name, names))

    def _span(self, entry: Entry) -> Span:
        if entry.span is None:
            raise ValueError(f"{entry.file.path}, line {entry.line}: an entity holds {entry.name}: write it out there")
        return entry.span

    def _follow_includes(self) -> dict[Path, str]:
        """A file from outside the directory is copied into it if it must change. Gives the names of those copies."""
        links = [link for resource in self._site.resources.values() for link in resource.links]
        changed, copies = set[Path](), dict[Path, str]()
        # A new href changes the file that holds it, and so perhaps the href of that file.
        while True:
            hrefs = {link: href for link in links if (href := self._new_href(link, changed, copies))}
            if not (more := {*self._changes, *(link.file.path for link in hrefs)} - changed):
                break
            changed |= more
            for path in sorted(path for path in more if not self._is_inside(path)):
                # At the top, because Spark ships no subdirectory to its master.
                names = (f"included{number or ''}-{path.name}" for number in count())
                taken = {*copies.values(), *(each.name for each in self._site.directory.iterdir())}
                copies[path] = next(name for name in names if name not in taken)
        for link, href in hrefs.items():
            self._edits[link.file.path] += _href_edits(link, href)
            self._changes[link.file.path].append(Change("~", "include", f"{link.href} -> {href}"))
        return copies

    def _new_href(self, link: Link, changed: set[Path], copies: Mapping[Path, str]) -> str | None:
        """None if the old one still leads to the right file."""
        if link.target in copies:
            return copies[link.target]
        if re.match("(file:)?/", link.href, re.IGNORECASE):
            return self._site.shown(link.target) if link.target in changed else None
        if link.include:
            leaves_directory = os.path.normpath(link.href).startswith("..")
        else:  # Unlike an include's file, an entity's is looked for beside the file that names it.
            leaves_directory = self._is_inside(link.file.path) != self._is_inside(link.target)
            leaves_directory = leaves_directory or link.file.path in copies
        return self._site.shown(link.target) if leaves_directory else None

    def _is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self._site.directory)

    def _new_text(self, name: str) -> str:
        path, text = self._site.directory / name, self._site.texts[name]
        if name == SPARK_DEFAULTS:
            return "".join(self._new_spark_defaults(path, text))
        lines = text.split("\n")
        for found in text_files.overrides(text):
            if found.mended is not None and name.endswith(".sh"):
                lines[found.line - 1] = found.mended
                self._changes[path].append(Change("~", found.name, "an exported HADOOP_CONF_DIR now wins over it"))
        return "\n".join(lines)

    def _new_spark_defaults(self, path: Path, text: str) -> Iterator[str]:
        done = 0
        for each in text_files.spark_properties(text):
            yield text[done : each.start]
            done = each.end
            if each.name.startswith(SPARK_PREFIX) and self._must_go(each.name.removeprefix(SPARK_PREFIX), each.value):
                self._changes[path].append(Change("-", each.name, each.value))
                continue
            line, names = self._references(YARN_SITE).written_out(text[each.start : each.end])
            if names:
                self._changes[path].append(_written_out(each.name, names))
            yield line
        yield text[done:]


def _written_out(name: str, references: list[str]) -> Change:
    return Change("~", name, f"has the old value in place of its reference to {', '.join(references)}")


def _href_edits(link: Link, href: str) -> list[Edit]:
    file = link.file
    if link.include:
        return [file.new_attribute(link.include, "href", href)]
    literals = re.finditer(rb"""(["'])%s\1""" % re.escape(link.href.encode()), file.content)
    return [Edit(Span(*literal.span()), f'"{quote(href)}"') for literal in literals]


def _resolved(configuration: Configuration, name: str) -> str | None:
    """None if it refers to something that only a client's JVM or environment has."""
    with suppress(ValueError):
        value = configuration.get(name, "")
        return None if "${" in value else value
    return None
