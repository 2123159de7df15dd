import os
import socket

import pytest

from router.hadoop_conf.xml_file import to_xml
from router.membership.yarn_site import read_conf_dir
from tests.conf_files import RM, conf, include, prop, write_files


def test_ha_ids_references_includes_and_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE", "eu")
    final = (
        "<property><name>domain</name><value>${env.SITE}.${env.UNSET:-example}</value><final>true</final></property>"
    )
    (tmp_path / "core-site.xml").write_text(f"<configuration>{final}</configuration>")
    (tmp_path / "hosts.xml").write_text(
        to_xml({f"{RM}hostname.a": "one.${domain}", f"{RM}hostname.b": " two.${domain}\n"})
    )
    site = {f"{RM}ha.enabled": "TRUE", f"{RM}ha.rm-ids": "a, b", "domain": "ignored", "yarn.loop": "${yarn.loop}"}
    site[f"{RM}address.b"] = "${yarn.resourcemanager.hostname.a}:9032"
    include = '<include xmlns="http://www.w3.org/2001/XInclude" href="hosts.xml"/></configuration>'
    text = to_xml(site).replace("</configuration>", include)
    (tmp_path / "yarn-site.xml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    found = read_conf_dir(tmp_path)
    assert found.client == ("one.eu.example:8032", "one.eu.example:9032")
    assert found.web == ("http://one.eu.example:8088", "http://two.eu.example:8088")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read .*yarn-site.xml"),
        ("<configuration>", "not valid XML.*line 1"),
        (to_xml({}), "names no RM host"),
        (to_xml({f"{RM}hostname": "${master}"}), r"\$\{master\}"),
    ],
)
def test_a_bad_directory_names_the_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "yarn-site.xml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_conf_dir(tmp_path)


def test_an_ha_client_file_with_few_addresses_and_wildcards(tmp_path):
    site = {f"{RM}ha.enabled": "true", f"{RM}ha.rm-ids": "a,b", f"{RM}address.a": "one:1", f"{RM}address.b": "two"}
    site |= {f"{RM}webapp.address.{each}": "0.0.0.0:80" for each in "ab"}
    files = {"yarn-site.xml": conf(include("gone.xml", fallback=include("rm.xml"))), "rm.xml": to_xml(site)}
    found = read_conf_dir(write_files(tmp_path, files))
    assert found == (("one:1", "two:8032"), (), (), ("http://one:80", "http://two:80"))


def doctype(*declarations):
    return f"<!DOCTYPE configuration [{''.join(declarations)}]>"


@pytest.mark.parametrize("scheme", ["http", "HTTPS", "ftp", "jar:http"])
@pytest.mark.parametrize("by", ["include", "entity", "doctype"])
def test_nothing_is_fetched(tmp_path, scheme, by):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://me:hunter2@127.0.0.1:{server.getsockname()[1]}/x.xml"
        text = {
            "include": conf(include(url, fallback=prop(f"{RM}hostname", "other"))),
            "entity": conf("&x;", prolog=doctype(f'<!ENTITY x SYSTEM "{url}">')),
            "doctype": conf(prolog=f'<!DOCTYPE configuration SYSTEM "{url}">'),
        }[by]
        with pytest.raises(ValueError, match="never fetched") as caught:
            read_conf_dir(write_files(tmp_path, {"yarn-site.xml": text}))
        assert "hunter2" not in str(caught.value)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def growing(last, levels, times):
    entities = (f'<!ENTITY e{level} "{f"&e{level + 1};" * times}">' for level in range(levels))
    return doctype(*entities, f'<!ENTITY e{levels} "{last}">')


BOMBS = {
    "text": {"yarn-site.xml": conf(prop("a", "&e0;"), prolog=growing("x" * 1000, 12, 10))},
    "attribute": {"yarn-site.xml": conf('<property name="&e0;"/>', prolog=growing("x" * 1000, 12, 10))},
    "elements": {"yarn-site.xml": conf("&e0;", prolog=growing("<a/>", 12, 10))},
    "chain": {"yarn-site.xml": conf("&e0;", prolog=growing("x", 50_000, 1))},
    "includes": {"yarn-site.xml": conf(include("0")), "30": conf()}
    | {str(level): conf(include(level + 1) * 2) for level in range(30)},
    "nested includes": {"yarn-site.xml": conf(include("0"))} | {str(n): conf(include(n + 1)) for n in range(400)},
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused(tmp_path, bomb):
    with pytest.raises(ValueError, match=r"too many|amplification|nested too deeply"):
        read_conf_dir(write_files(tmp_path, BOMBS[bomb]))


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(write_files(tmp_path, {"yarn-site.xml": conf(include("pipe"))}) / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        read_conf_dir(tmp_path)
