"""Brings a starting router in step with its store, or with its own copy if the store is down."""

from contextlib import AsyncExitStack
from functools import partial

import structlog

from router.core.access import Access
from router.core.federation import CoreOptions, Federation
from router.core.members.endpoints import Connect
from router.membership.registry import register_if_new
from router.runtime.logs import audit_log
from router.runtime.open_store import store_for, user_errors
from router.runtime.plugins import policy_catalog
from router.security import admin_token
from router.settings import Settings
from router.upstream.http_client import HttpClient
from router.upstream.rest import RestEndpoint
from router.user_files import UserError
from statestore.backend import StoreUnavailable
from statestore.mirror_file import MirrorFile
from statestore.store import StateStore

log = structlog.get_logger()


async def open_federation(
    settings: Settings, connect_rm: Connect, web: HttpClient, stack: AsyncExitStack
) -> Federation:
    options = CoreOptions(
        hold_seconds=settings.hold_seconds,
        router_user=settings.router_user,
        access=Access(settings.auth, frozenset(settings.administrators), frozenset(settings.administrator_groups)),
        limits=settings.limits,
        policies=policy_catalog(),
        audit=stack.enter_context(audit_log(settings.audit_log)),
        cached_homes=settings.cached_homes,
        sweep_seconds=settings.sweep_seconds,
        retention_seconds=settings.retention_days * 24 * 3600,
    )
    with user_errors(settings.store_url):
        store = await stack.enter_async_context(store_for(settings.store_url))
        federation = Federation(store, connect_rm, partial(RestEndpoint, web), options)
        stack.push_async_callback(federation.close)
        copy_file = MirrorFile(settings.state_dir, settings.store_url)
        try:
            await store.breaker.within_timeout(store.open())
            await federation.mirror.compare_with(copy_file)
            await _register(store, settings)
            await admin_token.create_if_missing(store, settings.token_file)
            await federation.refresh()
        except StoreUnavailable as error:
            if not (copy := copy_file.load()):
                raise
            federation.mirror.start_from(copy, copy_file)
            log.warning("starting from the last copy of the membership and policy", reason=str(error))
            federation.apply(copy)
            store.breaker.trip(str(error))
    await federation.policy.caught_up()
    return federation


async def _register(store: StateStore, settings: Settings) -> None:
    for info in settings.sub_cluster:
        try:
            stored = await register_if_new(store, info)
        except ValueError as error:
            raise UserError(str(error)) from None
        if stored.client_addresses != info.client_addresses:
            log.warning("the store's addresses stand", sub_cluster=info.id, addresses=stored.client_addresses)
