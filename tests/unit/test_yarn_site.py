import pytest

from router.hadoop_conf.xml_file import to_xml
from router.membership.yarn_site import read_conf_dir

RM = "yarn.resourcemanager."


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
