"""However a file is nested, the error is one short line that says so."""

import pytest

from policies.parsing import BUILT_IN, PolicyError, parse
from router import settings
from router.membership.yarn_site import read_conf_dir
from router.user_files import UserError

LEVELS = 3000
# What follows a key. All but the first two get through a parser that only guards its own recursion.
DEEP_VALUES = {
    "arrays": " = " + "[" * LEVELS + "]" * LEVELS,
    "tables": " = " + "{a = " * LEVELS + "1" + "}" * LEVELS,
    "dotted key": ".a" * LEVELS + " = 1",
    "quoted dotted key": """ . "a" . 'b'""" * LEVELS + " = 1",
    "tables of dotted keys": " = " + ("{" + "a." * 49 + "a = ") * 60 + "1" + "}" * 60,
}


@pytest.mark.parametrize("shape", DEEP_VALUES)
def test_settings(tmp_path, shape):
    (tmp_path / "router.toml").write_text(f"workers{DEEP_VALUES[shape]}")
    with pytest.raises(UserError, match=r"router\.toml .* nested too deeply$"):
        settings.load(tmp_path / "router.toml")


@pytest.mark.parametrize("shape", DEEP_VALUES)
def test_a_policy(shape):
    with pytest.raises(PolicyError, match=r"nested too deeply$"):
        parse(f"[[rule]]\nname{DEEP_VALUES[shape]}", BUILT_IN)


def test_a_number_too_long_to_convert(tmp_path):
    (tmp_path / "router.toml").write_text(f"workers = {'9' * 5000}")
    with pytest.raises(UserError, match="not valid TOML"):
        settings.load(tmp_path / "router.toml")
    with pytest.raises(PolicyError, match="not valid TOML"):
        parse(f"rule = {'9' * 5000}", BUILT_IN)


def including(name):
    return f'<configuration><include xmlns="http://www.w3.org/2001/XInclude" href="{name}"/></configuration>'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("<a>" * LEVELS + "</a>" * LEVELS, "nested too deeply", id="deep"),
        pytest.param('<?xml version="1.0" encoding="ANSI"?><a/>', "unknown encoding", id="encoding"),
        pytest.param(including("yarn-site.xml"), "recursive include", id="circular"),
    ],
)
@pytest.mark.parametrize("file", ["yarn-site.xml", "included.xml"])
def test_hadoops_configuration(tmp_path, file, text, cause):
    (tmp_path / "yarn-site.xml").write_text(including("included.xml"))
    (tmp_path / file).write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_conf_dir(tmp_path)
