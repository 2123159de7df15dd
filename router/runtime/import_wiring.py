"""One import, from start to end."""

import getpass
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from router.core.federation import CoreOptions, Federation
from router.hadoop_store.home_import import HomeImporter
from router.hadoop_store.import_report import ImportReport
from router.hadoop_store.member_import import import_members
from router.hadoop_store.policy_import import import_policies
from router.hadoop_store.source import Source
from router.runtime import credentials
from router.runtime.plugins import policy_catalog
from router.settings import Settings
from router.upstream.transports import connect
from statestore.store import StateStore


async def run_import(
    source: Source, store: StateStore, settings: Settings, report: ImportReport, progress: Callable[[int], None]
) -> None:
    """Calls the members as a router with these settings would. Every step can be repeated after a failure."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(source.close)
        member_rows, policy_rows = await source.members(), await source.policies()
        kerberos = await credentials.log_in(settings, stack)
        tls = credentials.tls_files(settings).grpc_client if kerberos else None
        connect_rm = partial(connect, kerberos=kerberos, credentials=tls)
        options = CoreOptions(
            router_user=credentials.router_user(settings, kerberos), policies=policy_catalog(), tends_store=False
        )
        # Nothing here goes to a member's web port.
        federation = Federation(store, connect_rm, lambda member: member.active, options)
        stack.push_async_callback(federation.close)

        author = getpass.getuser()
        member_ids = await import_members(federation, member_rows, author, report)
        if not member_ids:
            report.notes.append("There are no sub-clusters, so nothing else was read.")
            return
        await import_policies(federation, policy_rows, member_ids, author, report)
        await HomeImporter(federation, member_ids, report, progress).run(source)
