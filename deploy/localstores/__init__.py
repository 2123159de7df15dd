"""Private store servers from Debian and conda-forge, on free loopback ports, for tests and benchmarks."""

from localstores.servers import SERVERS, MariaDB, PostgreSQL, Redis, RedisWithSentinel, SQLite, StoreServer
from localstores.tls import TlsMariaDB, TlsPostgreSQL, TlsRedis, TlsSentinel
from localstores.variants import VARIANTS, MySQL, PgBouncer, Valkey

__all__ = [
    "SERVERS",
    "VARIANTS",
    "MariaDB",
    "MySQL",
    "PgBouncer",
    "PostgreSQL",
    "Redis",
    "RedisWithSentinel",
    "SQLite",
    "StoreServer",
    "TlsMariaDB",
    "TlsPostgreSQL",
    "TlsRedis",
    "TlsSentinel",
    "Valkey",
]
