"""`client-config --from-conf`. tests/real/test_configuration.py has Hadoop read what it writes."""

import errno
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from router.cli.client_config_command import client_config
from router.hadoop_conf.site import Site
from router.user_files import UserError
from tests.commands import one_line_error, yarn_router
from tests.conf_files import RM, conf, contents, final, include, prop, write_files
from yarnproto.addresses import Address
from yarnproto.master_variables import Ports, client_properties

ROUTERS = ("r1:8050", "r2:8050")
WANTED = client_properties([Address.parse(each) for each in ROUTERS], Ports())
HOST = prop(f"{RM}hostname", "old-rm")
SECRET = "hunter2"
PROVIDER = "yarn.client.failover-proxy-provider"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Writes a source, and gives its copy. The source must stay as it is, and a copy of the copy be the same."""
    monkeypatch.delenv("YARN_CONF_DIR", raising=False)

    def copy(files, **options):
        source, new, again = write_files(tmp_path / "site/conf", files), tmp_path / "new", tmp_path / "deeper/again"
        before = contents(tmp_path / "site")
        client_config(*ROUTERS, from_conf=source, output=new, **options)
        client_config(*ROUTERS, from_conf=new, output=again, **options)
        assert contents(tmp_path / "site") == before
        assert contents(again) == contents(new)
        return new

    return copy


def values(directory, name="yarn-site.xml"):
    return Site.read(directory).configuration(name, environment={})


def as_tools_read(path):
    pairs = [(each.findtext("name"), each.findtext("value")) for each in ElementTree.parse(path).findall("property")]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def test_nothing_of_the_old_rms_is_left(copy, tmp_path, capsys):
    old = {
        f"{RM}ha.enabled": "true",
        f"{RM}ha.rm-ids": "a,b",
        f"{RM}ha.id": "a",
        f"{RM}hostname.a": "old-rm",
        f"{RM}address.b": "old-rm:8032",
        f"{RM}webapp.https.address.b": "old-rm:8090",
        f"{RM}resource-tracker.address.b": "old-rm:8031",
        "yarn.web-proxy.address": "old-rm:9046",
        "yarn.federation.enabled": "true",
        PROVIDER: "org.apache.hadoop.yarn.client.RequestHedgingRMFailoverProxyProvider",
    }
    address = final(f"{RM}address", "old-rm:8032")
    write_files(tmp_path / "site", {"outer.xml": conf(include("../inner.xml")), "inner.xml": conf(address)})
    new = copy(
        {
            "yarn-site.xml": conf(
                *(prop(*each) for each in old.items()),
                f'<property name="{RM}scheduler.address" value="old-rm:8030" final="true"/>',
                f"<configuration>{address}</configuration>",
                include("parts/rm.xml", fallback=address),
                include((tmp_path / "site/outer.xml").as_uri()),
                include(tmp_path / "site/conf/absolute.xml"),
                prop("ssl.password", SECRET),
            ),
            **dict.fromkeys(["parts/rm.xml", "absolute.xml"], conf(address)),
            **{f"{name}-site.xml": conf(address, HOST) for name in ("core", "mapred", "hive", "tez")},
            "spark-defaults.conf": f"spark.hadoop.{RM}address=\\\n  old-rm:8032\nspark.key {SECRET}\n",
        }
    )
    assert not [name for name, (_, content) in contents(new).items() if content and b"old-rm" in content]
    assert as_tools_read(new / "yarn-site.xml") == {"ssl.password": SECRET, **WANTED}
    assert (new / "spark-defaults.conf").read_text() == f"spark.key {SECRET}\n"
    shutil.rmtree(tmp_path / "site")
    assert values(new, "hive-site.xml")[f"{RM}address"] == "r1:8050"
    printed = capsys.readouterr()
    assert SECRET not in printed.out and printed.err == ""
    assert f"included-inner.xml\n  - {RM}address: old-rm:8032 (final)\n" in printed.out
    assert f"  ~ {RM}ha.rm-ids: a,b -> router1,router2,home1," in printed.out
    assert f"  + {RM}address.router2: r2:8050\n" in printed.out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1", "cp1252", "gb18030"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_a_file_keeps_its_bytes(copy, encoding, newline):
    declared = encoding.removesuffix("-sig")
    before = f"<?xml version='1.0' encoding='{declared}'?>\n<!-- Zoë -->\n<configuration>\n\t<!-- {HOST} -->\n"
    after = (
        "\t<property  name='é' value='&#233;'/>\n\n\t<property><name>b</name><value><![CDATA[<]]></value></property>\n"
    )
    text = f"{before}{HOST}{after}</configuration>\n<!-- end -->"
    new = copy({"yarn-site.xml": text.replace("\n", newline).encode(encoding)})
    written = (new / "yarn-site.xml").read_bytes().decode(encoding)
    assert written.startswith((before + after).replace("\n", newline))
    assert written.endswith("</property>\n</configuration>\n<!-- end -->".replace("\n", newline))
    assert written.count("\n") == written.count(newline)


@pytest.mark.parametrize("text", ["<configuration/>", "<configuration ></configuration >"])
def test_an_empty_root(copy, text):
    assert as_tools_read(copy({"yarn-site.xml": text}) / "yarn-site.xml") == WANTED


def test_other_files_modes_and_links(copy, tmp_path, capsys):
    files = {"yarn-site.xml": conf(HOST), "topology.py": "#!/bin/sh", "keys/trust.jks": b"\xfe\xed", "kms-site.xml": ""}
    source = write_files(tmp_path / "site/conf", files)
    write_files(tmp_path / "site/shared", {"core-site.xml": conf(HOST, prop("a", "b"))})
    modes = {"yarn-site.xml": 0o444, "topology.py": 0o755, "keys/trust.jks": 0o600, "keys": 0o550, ".": 0o750}
    for name, mode in modes.items():
        (source / name).chmod(mode)
    for name, target in {"core-site.xml": "../shared/core-site.xml", "shared": "../shared", "loop": "."}.items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe")
    new = copy({})
    assert {name: (new / name).stat().st_mode & 0o777 for name in modes} == modes
    assert (new / "keys/trust.jks").read_bytes() == b"\xfe\xed"
    assert (new / "core-site.xml").read_text() == conf(prop("a", "b"))
    assert not any(path.is_symlink() for path in new.rglob("*")) and (new / "shared/core-site.xml").exists()
    warnings = capsys.readouterr().err
    assert all(each in warnings for each in ("loop is left out", "pipe is left out", "kms-site.xml is not valid XML"))


def test_references_keep_their_meaning(copy, capsys):
    host = f"${{{RM}hostname}}"
    new = copy(
        {
            "core-site.xml": conf(prop("domain", "example"), prop("id", "a")),
            "yarn-site.xml": conf(
                prop(f"{RM}hostname", "old.${domain}"),
                prop(f"{RM}hostname.a", "first"),
                prop("yarn.log.server.url", f"http://u:{SECRET}@{host}:19888/?a&amp;b=${{user.name}}"),
                f"<property name='timeline' value='${{env.TIMELINE:-{host}}}'/>",
                prop("by.default", f"${{{RM}webapp.address}}"),
                prop("nested", f"${{{RM}hostname.${{id}}}}"),
            ),
            "mapred-site.xml": conf(prop("history", f"{host}:10020")),
            "spark-defaults.conf": f"spark.yarn.historyServer.address ${{hadoopconf-{RM}hostname}}:18080\n",
        }
    )
    found = values(new, "mapred-site.xml")
    assert found.unexpanded["yarn.log.server.url"] == f"http://u:{SECRET}@old.${{domain}}:19888/?a&b=${{user.name}}"
    assert found.unexpanded["timeline"] == "${env.TIMELINE:-old.${domain}}"
    assert [found[name] for name in ("by.default", "nested", "history")] == [
        "old.example:8088",
        "first",
        "old.example:10020",
    ]
    assert (new / "spark-defaults.conf").read_text() == "spark.yarn.historyServer.address old.example:18080\n"
    assert SECRET not in capsys.readouterr().out


def test_includes_that_need_no_change_still_work_from_elsewhere(copy, tmp_path):
    write_files(tmp_path / "site", {"beside.xml": conf(prop("a", "1")), "secret.xml": conf(prop("b", SECRET))})
    hrefs = ["../beside.xml", tmp_path / "site/secret.xml", "../conf/own.xml"]
    files = {"yarn-site.xml": conf(*map(include, hrefs), include("no.xml", "")), "own.xml": conf(prop("c", "3"))}
    new = copy(files)
    assert [values(new)[name] for name in "abc"] == ["1", SECRET, "3"]
    assert sorted(contents(new)) == sorted(files)


def test_a_site_file_that_includes_another(copy):
    files = {"yarn-site.xml": conf(include("core-site.xml")), "core-site.xml": conf(HOST)}
    new = copy(files | dict.fromkeys(["hive-site.xml", "tez-site.xml"], conf(include("yarn-site.xml"))))
    assert values(new, "hive-site.xml")[f"{RM}address"] == "r1:8050"


def test_a_file_that_the_user_may_not_read_is_left_out(copy, monkeypatch, capsys):
    real = os.access  # Root may read anything.
    monkeypatch.setattr(os, "access", lambda path, mode: real(path, mode) and not (mode and "server" in path.name))
    assert list(contents(copy({"yarn-site.xml": conf(), "ssl-server.xml": conf()}))) == ["yarn-site.xml"]
    assert "ssl-server.xml is left out, because you may not read it" in capsys.readouterr().err


def test_an_entitys_file_is_rewritten_like_an_included_one(copy, tmp_path):
    write_files(tmp_path / "site", {"rm.ent": HOST + prop("a", "&domain;")})
    prolog = '<!DOCTYPE configuration [<!ENTITY domain "example"><!ENTITY rm SYSTEM "../rm.ent">]>'
    new = copy({"yarn-site.xml": conf("&rm;", prolog=prolog)})
    assert (values(new)["a"], values(new)[f"{RM}hostname"]) == ("example", "0.0.0.0")


def test_tez_gets_plain_addresses_only_if_it_has_a_file(copy, tmp_path, capsys):
    new = copy({"yarn-site.xml": conf(HOST), "tez-site.xml": conf(prop("tez.lib.uris", "${fs.defaultFS}/tez"))})
    tez = Site.read(new).configuration("tez-site.xml", {f"HOME_RM{n}_SCHEDULER": "parent:8030" for n in range(1, 6)})
    assert {tez[f"{RM}scheduler.address.{each}"] for each in tez[f"{RM}ha.rm-ids"].split(",")} == {"r1:8053", "r2:8053"}
    assert "If you use Tez" not in capsys.readouterr().out

    (tmp_path / "site/conf/tez-site.xml").rename(write_files(tmp_path / "tez", {"README": ""}) / "tez-site.xml")
    client_config(*ROUTERS, from_conf=tmp_path / "site/conf", output=tmp_path / "without")
    assert list(contents(tmp_path / "without")) == ["yarn-site.xml"]
    assert "If you use Tez" in capsys.readouterr().out
    client_config(*ROUTERS, from_conf=tmp_path / "tez", output=tmp_path / "only")
    assert sorted(contents(tmp_path / "only")) == ["README", "tez-site.xml"]
    assert (tmp_path / "only/tez-site.xml").read_text() == (new / "tez-site.xml").read_text()


@pytest.mark.parametrize(
    ("others", "is_plain"),
    [
        ([], True),
        (["yarn-site.xml", "tez-site.xml", "spark-defaults.conf"], True),
        (["yarn-site.xml"], False),
        (["spark-env.sh"], False),
    ],
)
def test_hive_gets_plain_addresses_unless_its_file_is_there_only_for_spark(copy, others, is_plain):
    new = copy({name: conf() if name.endswith(".xml") else "" for name in ("hive-site.xml", *others)})
    own = as_tools_read(new / "hive-site.xml")
    assert own.get(f"{RM}scheduler.address.router1") == ("r1:8053" if is_plain else None)


def test_plain_has_no_variable_and_other_routers_replace_the_first(copy, tmp_path):
    new = copy({"yarn-site.xml": conf(HOST), "tez-site.xml": conf()})
    client_config("r3:8050", plain=True, from_conf=new, output=tmp_path / "plain")
    assert as_tools_read(tmp_path / "plain/yarn-site.xml") == client_properties([Address("r3", 8050)], Ports(), True)
    assert as_tools_read(tmp_path / "plain/tez-site.xml") == {}


def test_scripts_that_choose_the_old_directory(copy, capsys):
    scripts = {
        "hadoop-env.sh": "# HADOOP_CONF_DIR=/x\nexport HADOOP_CONF_DIR='/etc/hadoop/conf' # ours\n",
        "spark-env.sh": 'HADOOP_CONF_DIR="$HOME/conf"\nYARN_CONF_DIR=${HADOOP_CONF_DIR:-/etc/hadoop/conf}\n',
        "yarn-env.sh": f'YARN_CONF_DIR=$(dirname /etc/x)\nYARN_OPTS="-D{RM}hostname=old-rm -Dp={SECRET}"\n',
    }
    new = copy({"yarn-site.xml": conf(HOST), **scripts})
    for name in ("hadoop-env.sh", "spark-env.sh"):
        command = ["sh", "-c", f". {new / name}; echo $HADOOP_CONF_DIR"]
        assert subprocess.check_output(command, env={"HADOOP_CONF_DIR": "/new"}) == b"/new\n"
        assert subprocess.check_output(command, env={"HOME": "/etc/hadoop"}) == b"/etc/hadoop/conf\n"
    first, second, *_ = capsys.readouterr().err.splitlines()
    assert "yarn-env.sh, line 1: YARN_CONF_DIR" in first
    assert f"yarn-env.sh, line 2: {RM}hostname" in second and SECRET not in second


def test_an_old_address_in_an_unknown_property_is_named(copy, capsys):
    copy({"yarn-site.xml": conf(HOST, prop("job.tracker", "old-rm:8032"), prop("other", "very-old-rm:8032"))})
    (warning,) = capsys.readouterr().err.splitlines()
    assert "yarn-site.xml, line 3: job.tracker still names the RM old-rm:8032" in warning


def test_kerberos(copy):
    files = {
        "core-site.xml": conf(
            prop("hadoop.security.authentication", "Kerberos"), final(f"{RM}principal", "rm/_HOST@A")
        ),
        "yarn-site.xml": conf(prop(f"{RM}principal.pattern", "rm/*"), prop("timeline", f"${{{RM}principal}}")),
    }
    with pytest.raises(UserError, match="--principal"):
        copy(files)
    new = copy(files, principal="router/_HOST@A")
    assert as_tools_read(new / "yarn-site.xml") == {
        "timeline": "rm/_HOST@A",
        f"{RM}principal": "router/_HOST@A",
        **WANTED,
    }


@pytest.mark.parametrize("policy", ["HTTP_ONLY", "HTTPS_ONLY"])
@pytest.mark.parametrize("https", [False, True])
def test_the_http_policy_stays(copy, capsys, policy, https):
    new = copy({"yarn-site.xml": conf(prop("yarn.http.policy", policy))}, https=https)
    assert values(new)["yarn.http.policy"] == policy
    assert ("yarn.http.policy stays" in capsys.readouterr().err) == (https != (policy == "HTTPS_ONLY"))


@pytest.mark.parametrize(
    ("files", "output", "cause"),
    [
        ({}, "conf", "lies in"),
        ({}, "conf/new", "lies in"),
        ({}, "link/new", "lies in"),
        ({}, ".", "not an empty directory"),
        ({}, "file", "not an empty directory"),
        ({}, "file/new", "cannot write"),
        ({"hive-site.xml": "<configuration>"}, "new", "hive-site.xml is not valid XML"),
        ({"core-site.xml": conf(include("gone.xml"))}, "new", "gone.xml, which is missing"),
        ({"core-site.xml": conf("&rm;", prolog=f"<!DOCTYPE c [<!ENTITY rm '{HOST}'>]>")}, "new", "an entity holds"),
        ({"core-site.xml": conf(prop("a", "${b}hostname}"), prop("b", f"${{{RM}"))}, "new/er", "a would get a wrong"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, files, output, cause):
    write_files(write_files(tmp_path, {"file": ""}) / "conf", {"yarn-site.xml": conf(HOST), **files})
    (tmp_path / "link").symlink_to("conf")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=cause):
        client_config(from_conf=tmp_path / "conf", output=tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("step", ["write_bytes", "rename", "chmod"])
def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch, exists, step):
    source = write_files(tmp_path / "conf", {"core-site.xml": conf(), "yarn-site.xml": conf(HOST), "sub/file": ""})
    if exists:
        (tmp_path / "new").mkdir()
    before, real = contents(tmp_path), getattr(Path, step)

    def failing(path, argument):
        if {"rename": argument, "chmod": path}.get(step, path) in (tmp_path / "new/sub", tmp_path / "new"):
            raise OSError(errno.EIO, "no luck")
        if step == "write_bytes":
            raise OSError(errno.ENOSPC, "no luck")
        return real(path, argument)

    monkeypatch.setattr(Path, step, failing)
    with pytest.raises(UserError, match="no luck"):
        client_config(from_conf=source, output=tmp_path / "new")
    assert contents(tmp_path) == before


def test_the_command_line(tmp_path):
    write_files(tmp_path / "conf", {"yarn-site.xml": conf(prop(f"{RM}hostname.\x9b2J", "old&#10;rm"))})
    (tmp_path / "new").mkdir()
    result = yarn_router("client-config", *ROUTERS, "--from-conf", "../conf", "--output", ".", cwd=tmp_path / "new")
    assert f"  - {RM}hostname.\\x9b2J: old\\nrm\n" in result.stdout
    assert list(contents(tmp_path / "new")) == ["yarn-site.xml"]
    assert as_tools_read(tmp_path / "new/yarn-site.xml") == WANTED
    assert "go together" in one_line_error("client-config", "--from-conf", tmp_path / "conf")
    assert "has no yarn-site.xml" in one_line_error("client-config", "--from-conf", tmp_path, "--output", "x")
