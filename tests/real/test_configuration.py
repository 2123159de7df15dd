"""The reading and the rewriting of configuration directories, held to Hadoop's own YarnConfiguration."""

import re
from random import Random
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape, quoteattr

import pytest

from router.cli.client_config_command import client_config
from router.hadoop_conf.configuration import Configuration, uses_https
from router.hadoop_conf.rm_settings import PRINCIPAL, steers_clients
from router.membership.yarn_site import read_conf_dir
from router.user_files import UserError
from tests.conf_files import RM, conf, final, include, prop, write_files
from tests.real.helpers import run_java

pytestmark = pytest.mark.real

OWN_NAMES = list("abcde")
ADDRESS_KEYS = ["address", "scheduler.address", "admin.address", "webapp.address", "webapp.https.address"]
NAMES = [*OWN_NAMES, *(RM + key for key in ["hostname", "ha.enabled", "ha.rm-ids", *ADDRESS_KEYS]), "yarn.http.policy"]
ENVIRONMENT = {"SET": "127.0.0.9", "EMPTY": "", "REFERS": "${a}"}
HOST = prop(f"{RM}hostname", "127.0.0.2")
HA = prop(f"{RM}ha.enabled", "true") + prop(f"{RM}ha.rm-ids", "x,y")
CLIENTS = prop(f"{RM}address.x", "127.0.0.2:1") + prop(f"{RM}address.y", "127.0.0.3:2")


def site(*parts, prolog="", **others):
    return {"yarn-site.xml": conf(*parts, prolog=prolog), **{f"{name}.xml": text for name, text in others.items()}}


def saved_as(encoding, declared, value="Zoë"):
    prolog = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    return {"yarn-site.xml": conf(prop("a", value), prolog=prolog).encode(encoding)}


def chain(length):
    links = (prop(f"n{number}", f"${{n{number + 1}}}") for number in range(1, length))
    return site(prop("a", "${n1}"), *links, prop(f"n{length}", "end"))


BY_HAND = [
    site(HA, CLIENTS),
    site(HA, CLIENTS, *(prop(f"{RM}webapp.address.{each}", "0.0.0.0:8088") for each in "xy")),
    site(HA, HOST),
    site(**{"core-site": conf(HOST, final(f"{RM}admin.address", "127.0.0.3:1"), final(f"{RM}ha.enabled", ""))}),
    site(prop(f"{RM}address", "http://127.0.0.2:9/path"), prop(f"{RM}admin.address", "127.0.0.3")),
    *(chain(length) for length in (18, 19, 20, 21)),
    site(prop("a", "${user.name} ${user.home}"), prop("user.name", "nobody")),
    site(prop("a", "${\tb}"), prop("b", "${env.}"), prop("env.", "${env.NONE}"), prop("env.NONE", "own")),
    site(prop("a", "x<!-- c -->y<?pi?>z<b>w</b>&#13;&#x1F600;\r\n")),
    site("<property><value>1</value><name>a</name><description>2<name>b</name></description></property>"),
    site('<x:property xmlns:x="urn:x" x:name="a" x:value="1\n2"/><property name=" b" value="2"/>'),
    site("<name>a</name><value>1</value><property><name>b</name><property/></property>"),
    site(include("sub/one.xml")) | {"sub/one.xml": conf(include("two.xml")), "sub/two.xml": conf(HOST)},
    site(include("sub/one.xml"), two=conf(HOST)) | {"sub/one.xml": conf(include("two.xml"))},
    site(include("one.xml", include("two.xml")), one=conf(prop("a", "1")), two=conf(prop("b", "2"))),
    site(include("no.xml", include("no.xml", prop("a", "1")) + prop("b", "2")), prop("c", "3")),
    site(f"<fallback/>{prop('a', '1')}<include/>{prop('b', '2')}"),
    site(include("hdfs://nameservice/x.xml", HOST)),
    site(include("one two.xml"), include("file:HERE/one%20two.xml"), **{"one two": prop("a", "1")}),
    site(include("file://localhost" + "HERE/one.xml"), one=conf(HOST)),
    site(include("")),
    site(include("sub")) | {"sub/file": ""},
    site(include("yarn-site.xml")),
    site(include("one.xml", ""), one="<configuration>"),
    site(prop("a", "&x;"), prolog='<!DOCTYPE configuration [<!ENTITY y "1"><!ENTITY x "&y;&amp;&y;">]>'),
    site("&x;", prolog=f"<!DOCTYPE configuration [<!ENTITY x '{prop('a', '1')}'>]>"),
    site("&x;", prolog='<!DOCTYPE configuration [<!ENTITY x SYSTEM "one.xml">]>', one=HOST + prop("a", "é")),
    site("&x;", prolog='<!DOCTYPE configuration [<!ENTITY x SYSTEM "no.xml">]>'),
    site(HOST, prolog='<!DOCTYPE configuration [<!ENTITY unused SYSTEM "no.xml">]>'),
    site(prop("a", "&x;"), prolog='<!DOCTYPE configuration SYSTEM "dtd.xml">', dtd='<!ENTITY x "1">'),
    site(prop("a", "&y;"), prolog='<!DOCTYPE configuration SYSTEM "dtd.xml">', dtd='<!ENTITY x "1">'),
    site(prop("a", "&x;"), prolog='<!DOCTYPE c [<!ENTITY % p SYSTEM "dtd.xml"> %p;]>', dtd='<!ENTITY x "1">'),
    site(include("sub/one.xml"))
    | {"sub/one.xml": conf("&x;", prolog='<!DOCTYPE c [<!ENTITY x SYSTEM "two.xml">]>'), "sub/two.xml": HOST},
    site(HOST, prolog='<!DOCTYPE configuration SYSTEM "no.dtd">'),
    site(HOST, prolog="<!DOCTYPE configuration>"),
    site(prop("a", "1"), prop("a", "2"), prolog='<!DOCTYPE configuration [<!ATTLIST property final CDATA "true">]>'),
    site(prop("a", "&nbsp;")),
    site(HOST, prolog='\n<?xml version="1.0"?>'),
    site(HOST, prolog='<?xml version="1.1"?><?xml-stylesheet type="text/xsl" href="configuration.xsl"?>'),
    {"yarn-site.xml": '<configuration><xi:include href="core-site.xml"/></configuration>', "core-site.xml": conf()},
    *({"yarn-site.xml": text} for text in ("", conf() + conf(), conf() + "\0", f"<other>{HOST}</other>")),
    *(saved_as(each, None) for each in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1")),
    *(saved_as(each, "UTF-8") for each in ("utf-8-sig", "utf-16", "latin-1")),
    *(saved_as(each, "UTF-16") for each in ("utf-8", "utf-16", "utf-16-le", "utf-16-be")),
    *(saved_as(each, "ISO-8859-1") for each in ("latin-1", "utf-8", "utf-8-sig", "utf-16")),
    *(saved_as("utf-8", each) for each in ("utf8", "US-ASCII", "ANSI", "hex")),
    saved_as("utf-32-be", "UTF-32"),
    saved_as("cp1252", "windows-1252", "€"),
    saved_as("shift_jis", "Shift_JIS", "表"),
    saved_as("gbk", "GBK", "表"),
]


class Generator(Random):
    """Hosts are numbers, so that Hadoop looks up no name."""

    def directory(self):
        self.files = {}
        for name in ["yarn-site.xml", *self.sample(["core-site.xml", "resource-types.xml"], self.randint(0, 2))]:
            self.add_file(name, depth=2, start=self.choice(["", HOST, HOST, HA + CLIENTS]))
        return self.files

    def add_file(self, name, depth, start=""):
        encoding = self.choice(["UTF-8"] * 5 + ["UTF-16", "ISO-8859-1"])
        prolog = f'<?xml version="1.0" encoding="{encoding}"?>\n<!DOCTYPE configuration [<!ENTITY one "1">]>\n'
        self.files[name] = b""
        text = conf(start, self.body(depth), prolog=prolog).replace("\n", self.choice(["\n", "\r\n"]))
        self.files[name] = text.encode(encoding)

    def body(self, depth):
        return "".join(self.part(depth) for _ in range(self.randint(0, 5)))

    def part(self, depth):
        roll = self.random()
        if roll < 0.06 and depth:
            return f"<configuration>{self.body(depth - 1)}</configuration>"
        if roll < 0.2 and depth:
            name = f"{self.choice(['', 'sub/', '../beside/'])}{self.getrandbits(40):x}.xml"
            exists = self.random() < 0.7
            if exists:
                self.add_file(name, depth - 1)
            href = self.choice(["", "", "./", "HERE/", "file:HERE/", "file://HERE/"]) + name
            return include(href, self.body(depth - 1) if self.random() < (0.3 if exists else 0.95) else None)
        return self.property(*(self.own_setting() if roll < 0.55 else self.rm_setting()))

    def own_setting(self):
        return self.choice(OWN_NAMES), "".join(self.piece(2) for _ in range(self.randint(0, 3)))

    def piece(self, depth):
        inner = self.piece(depth - 1) if depth else "z"
        variable = (
            f"env.{self.choice([*ENVIRONMENT, 'UNSET'])}{self.choice(['', f':-{inner}', f'-{inner}', ':-', ':'])}"
        )
        references = [*OWN_NAMES, "unset", variable, variable, inner, f"{RM}hostname", f"{RM}webapp.address"]
        texts = [*OWN_NAMES, *" \n$}{é<&-", "${", "${}"]
        return f"${{{self.choice(references)}}}" if self.random() < 0.5 else self.choice(texts)

    def rm_setting(self):
        host = self.choice(["127.0.0.4", "127.0.0.5", "0.0.0.0", "${env.SET}", "${env.EMPTY:-127.0.0.6}"])
        address = self.choice([host, f"${{{RM}hostname}}"]) + self.choice([":7", ":8", ":9", ""])
        suffix, blank = self.choice(["", ".x", ".y"]), self.choice(["", "", " ", "\n  "])
        return self.choice(
            [
                *[(RM + self.choice(ADDRESS_KEYS) + suffix, blank + address + blank)] * 3,
                *[(f"{RM}hostname{suffix}", host)] * 3,
                (f"{RM}ha.enabled", blank + self.choice(["true", "TRUE", "false", "yes", ""])),
                (f"{RM}ha.rm-ids", self.choice(["x,y", "y, x", "x", "x,,y,", ""])),
                ("yarn.http.policy", blank + self.choice(["HTTPS_ONLY", "https_only", "HTTP_ONLY"])),
            ]
        )

    def property(self, name, value):
        is_final = self.choice([None] * 12 + ["true", "true", "false", "TRUE", " true"])
        if self.random() < 0.2:
            return f"<property name='{name}' value={quoteattr(value)}{f' final={is_final!r}' * bool(is_final)}/>"
        written = self.choice([escape(value), escape(value).replace("1", "&one;"), f"<![CDATA[{value}]]>"])
        children = [
            f"<name>{self.choice([name, f' {name} '])}</name>",
            *[f"<value>{written}</value>"] * (self.random() < 0.95),
            *[f"<final>{is_final}</final>"] * bool(is_final),
            self.choice(["", "<!-- é -->", "<description>d</description>", "<source>s</source><tag>t</tag>"]),
        ]
        self.shuffle(children)
        return f"  <property>{self.choice(['', chr(10)]).join(children)}</property>\n"


def written(directory, files):
    def placed(content):
        if isinstance(content, str):
            return content.replace("HERE", str(directory))
        for encoding in ("utf-8", "utf-16-le"):
            content = content.replace("HERE".encode(encoding), str(directory).encode(encoding))
        return content

    directory.mkdir()
    return write_files(directory, {name: placed(content) for name, content in files.items()})


def in_hadoop(directories, home):
    """The deprecated keys, and for each directory None, or its values and its addresses."""
    (home / "cases").write_text("".join(f"{each} {' '.join(NAMES)}\n" for each in directories))
    deprecated, *lines = run_java("ReadConfiguration", home / "cases").stdout.splitlines()
    answers = [[unquote_plus(word) for word in line.split()] for line in lines]
    found = [None if each == ["invalid"] else (dict(zip(NAMES, each, strict=False)), each[-4:]) for each in answers]
    return deprecated.split(), dict(zip(directories, found, strict=True))


def values_in_router(directory):
    def value(name):
        try:
            return f"={configuration[name]}" if name in configuration.unexpanded else "none"
        except ValueError:
            return "invalid"

    try:
        configuration = Configuration.of_directory(directory)
    except ValueError:
        return None
    return {name: value(name) for name in NAMES}


def assert_same_addresses(directory, wanted):
    """The router goes beyond Hadoop only in giving 0.0.0.0 the host of its own RM."""
    clients, *_ = kinds = [() if word == "invalid" else word[1:].split(",") for word in wanted]
    if not clients or any(each.startswith("0.0.0.0") for each in clients):
        with pytest.raises(ValueError):
            read_conf_dir(directory)
        return
    hosts = [each.partition(":")[0] for each in clients]
    kinds = [[each.replace("0.0.0.0", host) for each, host in zip(kind, hosts, strict=False)] for kind in kinds]
    scheme = "https://" if uses_https(Configuration.of_directory(directory)) else "http://"
    try:
        found = read_conf_dir(directory)
    except ValueError as error:  # Hadoop fails on an unresolved reference only when it needs that address.
        assert "invalid" in wanted and "${" in str(error), directory
        return
    assert list(map(list, found)) == [*kinds[:3], [scheme + each for each in kinds[3]]], directory


@pytest.mark.parametrize(("seed", "count"), [(0, 150), pytest.param(1, 2000, marks=pytest.mark.full)])
def test_directories_are_read_and_rewritten_as_hadoop_reads_them(tmp_path, monkeypatch, seed, count):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    # Hadoop looks for an include that is not on the class path from its working directory.
    monkeypatch.chdir(written(tmp_path / "work", {}))
    generator = Generator(seed)
    cases = [*BY_HAND, *(generator.directory() for _ in range(count))]
    sources = [written(tmp_path / str(number), files) for number, files in enumerate(cases)]
    copies, refusals = {}, {}
    for source in sources:
        try:
            client_config("127.0.0.7:8050", from_conf=source, output=tmp_path / f"copies/{source.name}")
            copies[source] = tmp_path / f"copies/{source.name}"
        except UserError as error:
            refusals[source] = str(error)
    deprecated, hadoop = in_hadoop([*sources, *copies.values()], tmp_path)

    # So the router needs no table of them.
    assert "fs.default.name" in deprecated
    assert not [key for key in deprecated if steers_clients(key, "x") or key in (*NAMES, PRINCIPAL)]
    for source in sources:
        values, addresses = hadoop[source] or (None, None)
        assert values_in_router(source) == values, source
        if values is not None:
            assert_same_addresses(source, addresses)
    for source, copy in copies.items():
        (old, _), (new, addresses) = hadoop[source], hadoop[copy]
        resolved = [name for name in [*OWN_NAMES, "yarn.http.policy"] if not re.search(r"\$\{|^invalid", old[name])]
        assert all(new[name] == old[name] for name in resolved), source
        assert [set(each[1:].split(",")) for each in addresses] == [
            {f"127.0.0.7:{port}"} for port in (8050, 8053, 8052, 8089)
        ]
    assert len(copies) > 0.9 * count, refusals
