"""What the files of a client's directory show by themselves. Each finding says how to fix it."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from router.hadoop_conf import text_files
from router.hadoop_conf.configuration import (
    RM,
    YARN_FILES,
    Configuration,
    rm_address,
    rm_ids,
    uses_https,
    uses_kerberos,
)
from router.hadoop_conf.resources import Entry
from router.hadoop_conf.rm_settings import PRINCIPAL, steers_clients
from router.hadoop_conf.site import HIVE_SITE, TEZ_SITE, YARN_SITE, Site
from router.hadoop_conf.text_files import SPARK_DEFAULTS, SPARK_PREFIX, Kind
from yarnproto.addresses import Address

REWRITE = "Write the directory anew with `yarn-router client-config ROUTER... --from-conf DIR --output NEW`."
TEZ_ELSEWHERE = (
    f"If you use Tez or Hive, run `client-config --from-conf` on the directories of {TEZ_SITE} and {HIVE_SITE} too."
    " Otherwise a Tez job that another job starts looks for its RM in that job's sub-cluster."
)
_HOME_PREFIX = "HOME_RM"
HOME_VARIABLE = f"${{env.{_HOME_PREFIX}"
_HARM = {
    "yarn.web-proxy.address": "names one cluster's web proxy, so masters turn away the pages of any other",
    "yarn.federation.enabled": "makes clients look for RMs in the store of Hadoop's own federation",
    "yarn.client.failover-proxy-provider": "names a provider that does not try the routers one after another",
}


class Finding(NamedTuple):
    level: str
    subject: str
    text: str
    fix: str = ""


class Port(NamedTuple):
    """One that the directory tells clients or masters to dial."""

    key: str
    address: Address


def as_client(site: Site, name: str = YARN_SITE) -> Configuration:
    """In this process's environment, but without the variables that only a master has."""
    return site.configuration(name, {key: text for key, text in os.environ.items() if not key.startswith(_HOME_PREFIX)})


def named_ports(configuration: Configuration) -> dict[Port, str]:
    """Each with the first property that names it. Raises ValueError."""
    web = "webapp.https.address" if uses_https(configuration) else "webapp.address"
    ids, found = rm_ids(configuration), dict[Port, str]()
    for key in ("address", web, "scheduler.address"):
        # With HA, only tools read a key that has no id.
        for rm_id in [*ids, ""] if not ids or RM + key in configuration.origins else ids:
            if (address := rm_address(configuration, key, rm_id)) is not None:
                suffix = f".{rm_id}" if rm_id else ""
                name = RM + (key if RM + key + suffix in configuration.origins else "hostname") + suffix
                found.setdefault(Port(key, address), name)
    return found


def origin(site: Site, configuration: Configuration, name: str) -> str:
    """Where a property gets its value, and why that place wins over another."""
    if (winner := configuration.origins.get(name)) is None:
        return f"{name} is not set"
    losers = (each for file, each in site.entries() if file in YARN_FILES and each.name == name and each.is_read)
    loser = next((each for each in losers if each.value not in (None, winner.value)), None)
    text = f"{name} is set in {_place(site, winner)}"
    return text + (f", which {'is final and ' * winner.is_final}overrides {_place(site, loser)}" if loser else "")


def check_files(site: Site) -> Iterator[Finding]:
    """Raises ValueError."""
    for problem in site.unread:
        yield Finding("warning", "files", f"one was not checked: {problem}", "Make it readable, or remove it.")
    if YARN_SITE in site.resources:
        configuration = as_client(site)
        yield from _yarn_settings(site, configuration)
        yield from _other_resources(site)
        yield from _tools_and_tez(site, configuration)
    for name, text in site.texts.items():
        yield from _spark_defaults(site, text) if name == SPARK_DEFAULTS else _script(name, text)


def mentions_of_old_rms(old: Site, new: Site) -> Iterator[Finding]:
    """Properties that Hadoop's clients do not dial, though another program may, such as a workflow's job tracker."""
    try:
        before, after = (set(named_ports(site.configuration())) for site in (old, new))
    except ValueError:
        return
    gone = [port.address for port in before - after if port.key == "address" and not port.address.is_wildcard]
    for _, entry in new.entries():
        for address in gone:
            if re.search(rf"(?<![\w.-]){re.escape(str(address))}\b", entry.value or ""):
                fix = "If a program submits jobs there, give it a router's address."
                yield Finding("warning", _place(new, entry), f"{entry.name} still names the RM {address}", fix)


def _place(site: Site, entry: Entry) -> str:
    return f"{site.shown(entry.file.path)}, line {entry.line}"


def _yarn_settings(site: Site, configuration: Configuration) -> Iterator[Finding]:
    for name, harm in _HARM.items():
        if (value := configuration.get(name)) and steers_clients(name, value):
            yield Finding("error", _place(site, configuration.origins[name]), f"{name} {harm}", "Remove it.")
    ids = rm_ids(configuration)
    if ids and (entry := configuration.origins.get(f"{RM}ha.id")):
        is_known = configuration[entry.name].strip() in ids
        text = f"{entry.name} " + ("ties `yarn logs` to one router" if is_known else "is none of the HA ids")
        yield Finding("warning" if is_known else "error", _place(site, entry), text, "Remove it.")
    for rm_id in ids:
        for key in ("address", "scheduler.address"):
            if rm_address(configuration, key, rm_id) is None:
                text = f"the HA id {rm_id} has no {key}: {origin(site, configuration, f'{RM}ha.rm-ids')}"
                yield Finding("error", YARN_SITE, text, REWRITE)
    if uses_kerberos(configuration) and not configuration.get(PRINCIPAL):
        yield Finding("error", YARN_SITE, f"Kerberos is on, but {PRINCIPAL} is not set", f"{REWRITE} Give --principal.")


def _steering(configuration: Configuration) -> object:
    settings = [configuration.get(name) or None for name in (*_HARM, f"{RM}ha.id", PRINCIPAL)]
    return settings, set(named_ports(configuration))


def _other_resources(site: Site) -> Iterator[Finding]:
    yarn = as_client(site)
    for name, resource in site.resources.items():
        own = as_client(site, name)
        differing = [
            entry
            for entry in resource.entries
            if (steers_clients(entry.name, entry.value) or entry.name == PRINCIPAL)
            and own.origins.get(entry.name) is entry
            and own[entry.name] != yarn.get(entry.name)
        ]
        try:
            level = "warning" if not differing or _steering(own) == _steering(yarn) else "error"
        except ValueError:
            level = "error"
        for entry in differing:
            text = f"{entry.name} overrides {YARN_SITE} for the programs that read {name}"
            yield Finding(level, _place(site, entry), text, "Remove it.")


def _tools_and_tez(site: Site, configuration: Configuration) -> Iterator[Finding]:
    if HOME_VARIABLE in configuration.unexpanded.get(f"{RM}ha.enabled", ""):
        text = "release 0.1.0 wrote it. It works for Spark and MapReduce, but not for Tez, Hive or tools that parse it"
        yield Finding("warning", YARN_SITE, text, REWRITE)
        return
    own = site.resources[YARN_SITE].file
    for name in (f"{RM}address", f"{RM}ha.rm-ids", f"{RM}webapp.address"):
        entry = configuration.origins.get(name)
        if entry and (entry.file is not own or not entry.is_plain or "${" in (entry.value or "")):
            text = f"{name} is not written plainly in it, so tools such as sparklyr and yarn-api-client miss the router"
            yield Finding("warning", YARN_SITE, text, REWRITE)
            break
    keys = [f"{RM}scheduler.address{suffix}" for suffix in [f".{each}" for each in rm_ids(configuration)] or [""]]
    for name in site.files_for_tez or [TEZ_SITE]:
        if not any(HOME_VARIABLE in site.configuration(name).unexpanded.get(key, "") for key in keys):
            continue
        if name in site.resources:
            text = "it has no plain scheduler addresses, so a Tez job that another job starts looks for the wrong RM"
            yield Finding("warning", name, text, REWRITE)
        else:
            yield Finding("ok", name, f"there is none here. {TEZ_ELSEWHERE}")


def _spark_defaults(site: Site, text: str) -> Iterator[Finding]:
    yarn = as_client(site)
    for each in text_files.spark_properties(text):
        place, name = f"{SPARK_DEFAULTS}, line {each.line}", each.name.removeprefix(SPARK_PREFIX)
        if name != each.name and steers_clients(name, each.value):
            level = "warning" if each.value == yarn.get(name) else "error"
            yield Finding(level, place, f"{each.name} overrides {YARN_SITE} for Spark", "Remove it.")


def _script(name: str, text: str) -> Iterator[Finding]:
    for each in text_files.overrides(text):
        place = f"{name}, line {each.line}"
        if each.kind == Kind.CONF_DIR:
            fix = "Remove the line, unless it names this directory."
            yield Finding("warning", place, f"{each.name} may lead clients to another directory", fix)
        else:
            yield Finding("warning", place, f"{each.name} may override {YARN_SITE}", "Remove it.")
