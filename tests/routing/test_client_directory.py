"""A client's directory in front of running routers: `doctor --client-conf`, and tools that parse yarn-site.xml."""

import asyncio
import json
import socket
from xml.etree import ElementTree

import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer
from yarn_api_client import ResourceManager, hadoop_conf

from localhadoop.authority import Authority
from router.cli.client_check import check_client
from router.cli.client_config_command import client_config
from tests.commands import yarn_router
from tests.conf_files import RM, conf, final, include, prop, write_files
from tests.released.files import FOLDER

OWN = {"yarn-site.xml": conf(prop(f"{RM}hostname", "old-rm"), prop("a", "b"))}


@pytest.fixture(autouse=True)
def no_other_directory(monkeypatch):
    for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def options(server):
    return {"http_port": server.http.port, "scheduler_port": server.scheduler.port, "admin_port": server.admin_rpc.port}


def written(tmp_path, server, files=OWN, **others):
    source = write_files(tmp_path / "own", files)
    client_config(str(server.rpc), from_conf=source, output=tmp_path / "new", **options(server) | others)
    return tmp_path / "new"


def append(path, *parts):
    text = path.read_text() if path.exists() else conf()
    path.write_text(text.replace("</configuration>", f"{''.join(parts)}</configuration>"))


async def problems(directory, authority=None):
    findings = await asyncio.to_thread(check_client, directory, authority)
    assert all(each.fix for each in findings if each.level != "ok")
    return [f"{each.level} {each.subject}: {each.text}" for each in findings if each.level != "ok"]


@pytest.fixture(params=["printed", "written", "plain"])
def directory(request, rig, tmp_path, capsys):
    if request.param != "printed":
        return written(tmp_path, rig.server, plain=request.param == "plain")
    client_config(str(rig.server.rpc), **options(rig.server))
    return write_files(tmp_path / "new", {"yarn-site.xml": capsys.readouterr().out})


async def test_yarn_api_client_finds_the_router(rig, directory, monkeypatch):
    monkeypatch.setattr(hadoop_conf, "CONF_DIR", str(directory))  # It reads HADOOP_CONF_DIR when it is imported.
    found = await asyncio.to_thread(ResourceManager)
    assert found.get_active_endpoint().rstrip("/") == f"http://{rig.server.http}"
    metrics = (await asyncio.to_thread(found.cluster_metrics)).data["clusterMetrics"]
    assert metrics["activeNodes"] == sum(member.active_nodes for member in rig.federation.members) > 1000


async def test_all_that_sparklyr_reads_is_plain(rig, directory):
    """It takes the first id whose web address answers, and then tries every id's admin address in the same way."""
    root = ElementTree.parse(directory / "yarn-site.xml")

    def value(key):
        (found,) = root.findall(f".//property[name='{RM}{key}']/value")
        assert "${" not in found.text
        return found.text

    def is_online(key):
        return requests.get(f"http://{value(key)}/ws/v1/cluster/info", timeout=60).ok

    ids = value("ha.rm-ids").split(",")
    assert value("ha.enabled") == "true" and not root.findall(f".//property[name='{RM}ha.id']")
    assert await asyncio.to_thread(is_online, f"webapp.address.{ids[0]}")
    assert not any([await asyncio.to_thread(is_online, f"admin.address.{each}") for each in ids])


async def test_doctor_passes_what_client_config_writes(directory):
    assert await problems(directory) == []


async def test_doctor_expands_the_users_variables_but_not_a_masters(rig, tmp_path, monkeypatch, closed_port):
    monkeypatch.setenv("ROUTER", str(rig.server.rpc))
    monkeypatch.setenv("HOME_RM1_SCHEDULER", f"127.0.0.1:{closed_port}")
    directory = written(tmp_path, rig.server)
    append(directory / "yarn-site.xml", prop(f"{RM}address.home1", "${env.ROUTER}"))
    assert await problems(directory) == []


async def test_the_command_needs_no_token_and_no_grpc_port(rig, tmp_path, closed_port):
    nowhere = {"YARN_ROUTER_ADDRESS": f"127.0.0.1:{closed_port}", "YARN_ROUTER_STATE_DIR": str(tmp_path / "none")}
    arguments = ("doctor", "--client-conf", written(tmp_path, rig.server, OWN | {"tez-site.xml": conf()}), "--json")
    printed = json.loads((await asyncio.to_thread(yarn_router, *arguments, env=nowhere)).stdout)
    assert {each["subject"]: each["text"] for each in printed} == {
        f"RPC port {rig.server.rpc}": "a router answers",
        f"HTTP port {rig.server.http}": "a router answers, with the sub-clusters: east, west",
        f"scheduler port {rig.server.scheduler}": "a router answers",
        "files": "no setting leads a client past the router",
    }


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("yarn-site.xml", prop("yarn.web-proxy.address", "proxy:1"), "error yarn-site.xml, line "),
        ("yarn-site.xml", prop("yarn.federation.enabled", "true"), "error yarn-site.xml, line "),
        ("yarn-site.xml", prop("yarn.client.failover-proxy-provider", "Other"), "error yarn-site.xml, line "),
        ("yarn-site.xml", prop(f"{RM}ha.id", "rm1"), "error yarn-site.xml, line "),
        ("yarn-site.xml", prop(f"{RM}ha.id", "router1"), "warning yarn-site.xml, line "),
        ("yarn-site.xml", prop(f"{RM}ha.rm-ids", "router1,rm1"), "error yarn-site.xml: the HA id rm1 has no"),
        (
            "yarn-site.xml",
            prop(f"{RM}scheduler.address.home2", "0.0.0.0:1"),
            "error scheduler port 0.0.0.0:1: it names",
        ),
        ("yarn-site.xml", "<broken>", "error files: "),
        ("core-site.xml", prop("hadoop.security.authentication", "kerberos"), "error "),
        ("mapred-site.xml", prop(f"{RM}address.router1", "old-rm:1"), "error mapred-site.xml, line 3"),
        (
            "hive-site.xml",
            prop(f"{RM}ha.enabled", "false") + prop(f"{RM}address", "old:1"),
            "error hive-site.xml, line",
        ),
        ("hive-site.xml", prop(f"{RM}hostname", "old-rm"), "warning hive-site.xml, line 3"),
        ("tez-site.xml", prop(f"{RM}scheduler.address.home1", "old-rm:1"), "error tez-site.xml, line"),
        ("spark-defaults.conf", f"# a\nspark.hadoop.{RM}address old-rm:1", "error spark-defaults.conf, line 2"),
        ("spark-env.sh", "export HADOOP_CONF_DIR=/etc/hadoop/conf", "warning spark-env.sh, line 1"),
        ("flink-conf.yaml", f"flink.hadoop.{RM}address: old-rm:1", "warning flink-conf.yaml, line 1"),
    ],
)
async def test_settings_that_lead_past_the_router(rig, tmp_path, file, text, problem):
    directory = written(tmp_path, rig.server, OWN | ({file: conf()} if file == "tez-site.xml" else {}))
    if file.endswith(".xml"):
        append(directory / file, text)
    else:
        write_files(directory, {file: text})
    found = await problems(directory)
    assert found and all(each.startswith(problem) for each in found), found


async def test_a_port_that_is_closed_or_something_else(rig, tmp_path, closed_port):
    directory, server = written(tmp_path, rig.server), rig.server
    async with WebServer(web.Application()) as other:
        ports = {
            "address": (closed_port, "does not answer (Connection refused)"),
            "address.home1": (other.port, "is not a router's"),
            "address.home2": (server.scheduler.port, "is another of a router's ports"),
            "scheduler.address.home1": (server.rpc.port, "is another of a router's ports"),
            "scheduler.address.home2": (server.http.port, "is not a router's"),
            "webapp.address.home1": (other.port, "is not a router's"),
            "webapp.address.home2": (closed_port, "does not answer (Connection refused)"),
        }
        settings = (final(RM + key, f"127.0.0.1:{port}") for key, (port, _) in ports.items())
        append(directory / "core-site.xml", *settings)
        found = [each for each in await problems(directory) if each.startswith("error")]
    assert len(found) == len(ports)
    for line, (key, (_, text)) in enumerate(ports.items(), 3):
        where = f"{text}: {RM}{key} is set in core-site.xml, line {line}, which is final and overrides yarn-site.xml"
        assert any(where in each for each in found), found


async def test_routers_of_two_federations(rig, tmp_path):
    directory, twin = written(tmp_path, rig.server), await rig.start_router()
    append(directory / "yarn-site.xml", prop(f"{RM}webapp.address.home1", twin.http))
    assert await problems(directory) == []
    other = await rig.start_router(state_dir=tmp_path / "other", sub_cluster=[f"east={rig.members['east']}"])
    append(directory / "yarn-site.xml", prop(f"{RM}webapp.address.home2", other.http))
    (found,) = await problems(directory)
    assert "not of one federation" in found and f"{rig.server.http} has east, west" in found


async def test_https(rig, tmp_path):
    authority = Authority(tmp_path / "ca")
    certificate, key = authority.issue("localhost")
    secure = await rig.start_router(tls_certificate=certificate, tls_key=key)
    directory = written(tmp_path, secure)
    assert ["does not speak HTTP" in each for each in await problems(directory)] == [True]
    append(directory / "yarn-site.xml", prop("yarn.http.policy", "HTTPS_ONLY"))
    assert ["cannot be verified" in each for each in await problems(directory)] == [True]
    assert await problems(directory, authority.certificate) == []
    append(directory / "yarn-site.xml", prop(f"{RM}webapp.https.address", rig.server.http))
    assert ["does not speak HTTPS" in each for each in await problems(directory, authority.certificate)] == [True]


async def test_what_works_only_for_some(rig, tmp_path, monkeypatch):
    directory = written(tmp_path, rig.server)
    (directory / "yarn-site.xml").rename(directory / "router.xml")
    write_files(directory, {"yarn-site.xml": conf(include("router.xml"))})
    write_files(directory, dict.fromkeys(["tez-site.xml", "hive-site.xml"], conf()))
    monkeypatch.setenv("YARN_CONF_DIR", str(tmp_path / "own"))
    tools, tez, hive, variable = await problems(directory)
    assert hive.startswith("warning hive-site.xml")
    assert tools.startswith("warning yarn-site.xml") and "sparklyr" in tools
    assert tez.startswith("warning tez-site.xml") and variable.startswith("warning YARN_CONF_DIR")


async def test_a_file_of_release_0_1_0(rig, tmp_path):
    text = (FOLDER / "yarn-site.xml").read_text()
    text = text.replace("127.0.0.1:8050", str(rig.server.rpc)).replace("127.0.0.1:8089", str(rig.server.http))
    (found,) = await problems(write_files(tmp_path / "old", {"yarn-site.xml": text}))
    assert found.startswith("warning yarn-site.xml: release 0.1.0 wrote it")
    assert await problems(written(tmp_path, rig.server, {"yarn-site.xml": text})) == []
