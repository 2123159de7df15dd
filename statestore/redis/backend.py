"""Documents in a hash per kind, homes in one hash with a sorted set per member, and writes as scripts."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from redis import exceptions

from statestore.backend import (
    FORMAT_VERSION,
    MEMBER_KIND,
    PULSE_KIND,
    TRIAL_RECORD,
    Document,
    EncodedSwap,
    StoreError,
    StoreUnavailable,
    WritesRefused,
    needs_migration,
)
from statestore.patience import renew_patience
from statestore.redis.connecting import connect

_PREFIX = "yarn-router:"
_FORMAT, _KINDS, _HOMES, _WRITES = (_PREFIX + name for name in ("format", "kinds", "homes", "writes"))
_SWAP_HOMES = files(__package__).joinpath("swap_homes.lua").read_text()
_SWAP_DOCUMENT = files(__package__).joinpath("swap_document.lua").read_text()
_LIST_HOMES = files(__package__).joinpath("list_homes.lua").read_text()
_CREATE_FORMAT = "redis.call('SET', KEYS[1], ARGV[1], 'NX') return redis.call('GET', KEYS[1])"
_TRY_WRITING = "redis.call('SET', KEYS[1], ARGV[1]) return redis.call('DEL', KEYS[1])"
_PAGE = 500
_REPLICATION_MS = 2000
# By the names under which a server shows them.
_SAFE_SETTINGS = {
    "aof_enabled": "appendonly yes",
    "appendfsync": "appendfsync always",
    "maxmemory_policy": "maxmemory-policy noeviction",
}
_IS_REPLICA = "this Redis is a replica"


def _documents(kind: str) -> str:
    return f"{_PREFIX}documents:{kind}"


def _index(sub_cluster: str, closed: bool) -> str:
    return f"{_PREFIX}{'closed' if closed else 'open'}:{sub_cluster}"


def _document(kind: str, key: str, value: bytes) -> Document:
    version, _, body = value.partition(b" ")
    return Document(kind, key, int(version), body)


def _body(value: bytes) -> bytes:
    return value.split(b" ", 2)[2]


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except exceptions.DataError as error:
        raise StoreError(str(error)) from None
    except (exceptions.RedisError, OSError) as error:
        # Sentinel's message goes on to describe its connections.
        is_sentinels = str(error).startswith("No master found")
        raise StoreUnavailable("no Sentinel names a master" if is_sentinels else str(error)) from None
    renew_patience()


@contextmanager
def _writing() -> Iterator[None]:
    with _translated():
        try:
            yield
        except exceptions.ResponseError as error:  # Such as OOM, MISCONF, READONLY, NOREPLICAS and NOPERM.
            # The rest names a line of the script, or the command of a pipeline with its values.
            raise WritesRefused(str(error).rpartition("caused error: ")[2].partition(" script: ")[0]) from None


class RedisBackend:
    def __init__(self, url: str) -> None:
        client, self._sentinel, self._fewest_replicas = connect(url)
        self._redis: Any = client  # Its annotations do not tell the asynchronous client's results.
        self._replicas = 0
        self._syncs_each_write = False
        self._is_replica = False
        self.may_lose_writes = True
        self.unchecked: Sequence[str] = ()

    async def open(self, upgrade: bool) -> None:
        with _translated():
            await self._redis.connection_pool.disconnect(inuse_connections=False)
            server = await self._redis.info()
            settings = dict(server)
            with suppress(exceptions.ResponseError):  # Hosted services often forbid CONFIG.
                settings |= await self._redis.config_get("appendfsync")
        self._check_settings(settings)
        self._note_replication(server)
        with _translated():
            stored_format = await self._redis.get(_FORMAT)
        if stored_format is None:  # A full server refuses even a write that changes nothing.
            stored_format = await self._write(_CREATE_FORMAT, [_FORMAT], [FORMAT_VERSION])
        if needs_migration(int(stored_format), upgrade):
            raise StoreError("it has a format that no release has written")

    def _check_settings(self, shown: dict[str, Any]) -> None:
        if shown.get("cluster_enabled"):
            raise StoreError("Redis Cluster is not supported: use one server, or Sentinel")
        if shown.get("maxmemory_policy", "").startswith("allkeys"):
            raise StoreError("this Redis may evict records: set `maxmemory-policy noeviction`")
        if shown.get("aof_enabled") == 0:
            raise StoreError("this Redis does not keep its writes on disk: set `appendonly yes`")
        self._syncs_each_write = shown.get("appendfsync") == "always"
        self.unchecked = [setting for name, setting in _SAFE_SETTINGS.items() if name not in shown]

    async def close(self) -> None:
        await self._redis.aclose()
        for client in self._sentinel.sentinels if self._sentinel else ():
            await client.aclose()

    def _note_replication(self, server: dict[str, Any]) -> None:
        self._is_replica = server["role"] != "master"
        if self._is_replica and self._sentinel:
            raise StoreUnavailable(_IS_REPLICA)
        replicas = [server[f"slave{number}"] for number in range(server["connected_slaves"])]
        self._replicas = max(self._fewest_replicas, sum(replica["state"] == "online" for replica in replicas))
        self.may_lose_writes = bool(self._sentinel or self._replicas or self._is_replica) or not self._syncs_each_write

    async def _follow_sentinel(self) -> None:
        """A master that has been replaced may still answer on the connections that are open to it."""
        pool = self._redis.connection_pool
        known = pool.master_address
        with suppress(exceptions.ConnectionError):  # Without Sentinels there is no failover either.
            if await pool.get_master_address() != known:
                await pool.disconnect()
                raise StoreUnavailable("Sentinel has named a new master")

    async def read(self, kinds: Sequence[str] | None) -> tuple[int, list[Document]]:
        with _translated():
            if self._sentinel:
                await self._follow_sentinel()
            if kinds is None:
                kinds = [kind.decode() for kind in await self._redis.smembers(_KINDS)]
            pipeline = self._redis.pipeline(transaction=False).info("replication").time()
            for kind in kinds:
                pipeline.hgetall(_documents(kind))
            replication, (seconds, microseconds), *hashes = await pipeline.execute()
        self._note_replication(replication)
        found = [
            _document(kind, key.decode(), value)
            for kind, values in zip(kinds, hashes, strict=True)
            for key, value in values.items()
        ]
        return seconds * 1000 + microseconds // 1000, found

    async def page_of(self, kind: str, cursor: str) -> tuple[list[Document], str | None]:
        with _translated():
            following, values = await self._redis.hscan(_documents(kind), int(cursor or 0), count=_PAGE)
        page = [_document(kind, key.decode(), value) for key, value in values.items()]
        return page, str(following) if following else None

    async def get(self, kind: str, key: str) -> Document | None:
        with _translated():
            value = await self._redis.hget(_documents(kind), key)
        return None if value is None else _document(kind, key, value)

    async def put(self, document: Document, expected_version: int) -> bool:
        kind, key, version, body = document
        value = b"%d %b" % (version, body)
        return bool(await self._write(_SWAP_DOCUMENT, [_documents(kind), _KINDS], [kind, key, expected_version, value]))

    async def delete(self, kind: str, key: str, expected_version: int) -> bool:
        return bool(await self._write(_SWAP_DOCUMENT, [_documents(kind), _KINDS], [kind, key, expected_version, ""]))

    async def get_homes(self, ids: Sequence[str]) -> list[bytes | None]:
        with _translated():
            return [None if value is None else _body(value) for value in await self._redis.hmget(_HOMES, ids)]

    async def swap_homes(self, swaps: Sequence[EncodedSwap]) -> list[bytes | None]:
        arguments: list[object] = []
        for home_id, expected, new, premise in swaps:
            member = new.sub_cluster if new and premise and premise.incarnation is not None else ""
            arguments += (home_id, expected or "", member)
            arguments += (premise.incarnation or "", premise.era, premise.pulse_version) if premise else ("",) * 3
            arguments += (
                (new.nonce, _index(new.sub_cluster, new.closed), new.written_ms, new.body) if new else ("",) * 4
            )
        keys = [_HOMES, _documents(MEMBER_KIND), _WRITES, _documents(PULSE_KIND)]
        results = await self._write(_SWAP_HOMES, keys, arguments)
        return [
            (swap.new.body if swap.new else None) if result == 1 else (_body(result) if result else None)
            for swap, result in zip(swaps, results, strict=True)
        ]

    async def try_writing(self, records: int) -> None:
        await self._write(_TRY_WRITING, [_PREFIX + "trial"], [TRIAL_RECORD * records])

    async def list_homes(self, sub_cluster: str, closed: bool, limit: int | None, before_ms: int | None) -> list[bytes]:
        newest = "+inf" if before_ms is None else f"({before_ms}"
        with _translated():
            keys = _index(sub_cluster, closed), _HOMES
            values = await self._redis.eval(_LIST_HOMES, len(keys), *keys, newest, limit or -1)
        return [_body(value) for value in values if value is not None]

    async def scan_homes(self) -> AsyncIterator[list[bytes]]:
        cursor = None
        while cursor != 0:
            with _translated():
                cursor, page = await self._redis.hscan(_HOMES, cursor or 0, count=_PAGE)
            yield [_body(value) for value in page.values()]

    async def _write(self, script: str, keys: list[str], arguments: list[object]) -> Any:
        # The script is sent whole, so that a server which has just taken over needs no preparing.
        if self._is_replica:  # It may be set to take writes, which its master would then never see.
            raise WritesRefused(_IS_REPLICA)
        replicas = self._replicas
        with _writing():
            if not replicas:
                return await self._redis.eval(script, len(keys), *keys, *arguments)
            pipeline = self._redis.pipeline(transaction=False).eval(script, len(keys), *keys, *arguments)
            result, confirmed = await pipeline.wait(replicas, _REPLICATION_MS).execute()
        if confirmed < replicas:
            raise StoreUnavailable(f"only {confirmed} of {replicas} replicas have confirmed a write")
        return result
