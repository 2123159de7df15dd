"""yarn-router client-config"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from router.cli import output as printing
from router.user_files import UserError
lazy from router.hadoop_conf.checks import TEZ_ELSEWHERE, check_files, mentions_of_old_rms
lazy from router.hadoop_conf.configuration import uses_https, uses_kerberos
lazy from router.hadoop_conf.copying import copy_directory
lazy from router.hadoop_conf.rewrite import Rewriter, tez_properties
lazy from router.hadoop_conf.rm_settings import PRINCIPAL
lazy from router.hadoop_conf.site import TEZ_SITE, YARN_SITE, Site
lazy from router.hadoop_conf.xml_file import to_xml
lazy from yarnproto.addresses import Address
lazy from yarnproto.master_variables import Ports, client_properties

Port = Annotated[int, Parameter(validator=validators.Number(gt=0, lt=2**16))]


def client_config(
    *routers: str,
    http_port: Port = 8089,
    scheduler_port: Port = 8053,
    admin_port: Port = 8052,
    plain: bool = False,
    principal: str = "",
    https: bool = False,
    from_conf: Path | None = None,
    output: Path | None = None,
) -> None:
    """Write a copy of your clients' configuration directory that names the routers, or print only their properties.

    Args:
        routers: The Hadoop RPC address of each router (127.0.0.1:8050).
        http_port: The routers' HTTP port.
        scheduler_port: The port of the routers' scheduler relay.
        admin_port: The routers' port for `yarn rmadmin`.
        plain: Use no variables, for Hadoop 2 and unmanaged masters. Every master then talks through a router.
        principal: The routers' Kerberos principal, such as yarn/_HOST@EXAMPLE.COM.
        https: The routers' HTTP port uses TLS.
        from_conf: The directory to copy, such as /etc/hadoop/conf. It is never changed.
        output: Where to write the copy. It must be a new or an empty directory.
    """
    if (from_conf is None) != (output is None):
        raise UserError("--from-conf and --output go together")
    if not principal.isprintable():
        raise UserError(f"{principal!r} is not a principal")
    try:
        addresses = [Address.parse(router) for router in routers or ["127.0.0.1:8050"]]
        properties = client_properties(addresses, Ports(http_port, scheduler_port, admin_port), plain)
        properties |= {PRINCIPAL: principal} if principal else {}
        if from_conf and output:
            _write_directory(from_conf, output, properties, https)
        else:
            print(to_xml(properties | ({"yarn.http.policy": "HTTPS_ONLY"} if https else {})), end="")
    except ValueError as error:
        raise UserError(str(error)) from None


def _write_directory(source: Path, output: Path, properties: dict[str, str], https: bool) -> None:
    site = Site.read(source)
    if uses_kerberos(site.configuration()) and PRINCIPAL not in properties:
        raise ValueError(
            f"{source} has Kerberos on, so clients must know the routers' principal in place of the RMs':"
            " give it with --principal"
        )
    rewriter, warnings = Rewriter(site, properties), list(_doubts(site, https))
    rewrite = rewriter.rewrite()

    def check(copy: Path) -> None:
        written = Site.read(copy)
        rewriter.check(written)
        for each in (*check_files(written), *mentions_of_old_rms(site, written)):
            if each.level != "ok":
                warnings.append(f"{each.subject}: {each.text}. {each.fix}".replace(f"{written.directory}/", ""))

    left_out = copy_directory(site.directory, output, rewrite.files, check)
    for name, changes in rewrite.changes.items():
        printing.text(name)
        for change in changes:
            print(printing.plain(f"  {change.sign} {change.name}: {change.text}"))
    printing.text(f"Wrote {output}. {'All other' if rewrite.files else 'All'} files are as they were.")
    if YARN_SITE in site.resources:
        printing.text(f"To use it: export HADOOP_CONF_DIR={shlex.quote(str(output.absolute()))}")
        if TEZ_SITE not in site.resources and tez_properties(properties):
            printing.text(TEZ_ELSEWHERE)
    for warning in dict.fromkeys([*left_out, *warnings]):
        printing.warn(warning)


def _doubts(site: Site, https: bool) -> Iterator[str]:
    if YARN_SITE not in site.resources:
        return
    if uses_https(site.configuration()) != https:
        needed = "plain HTTP, although you gave --https" if https else "HTTPS, so they need TLS on their HTTP port"
        yield (
            "yarn.http.policy stays as it is, because it also says how to reach the nodes."
            f" Clients will call the routers by {needed}."
        )
    if os.environ.get("YARN_CONF_DIR"):
        yield "YARN_CONF_DIR is set, and some clients prefer it to HADOOP_CONF_DIR. Unset it, or set both."
