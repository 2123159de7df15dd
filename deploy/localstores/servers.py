"""Each server keeps its files in a temporary directory. `stop` is a SIGKILL, and `start` brings it back."""

import os
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import redis

from localhadoop.daemons import Daemon, wait_for
from localhadoop.network import LOOPBACK, AddressPool, port_of

PASSWORD = "local-s3cret"
# Database servers refuse to run as root.
UNPRIVILEGED = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []


class StoreServer(Daemon, ABC):
    def __init__(self, *options: str) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="yarn-router-store-")))
        if UNPRIVILEGED:
            shutil.chown(self.directory, "nobody")
        self._options = options
        self._pool = AddressPool()
        self._numbers = count(1)
        self.address = self._pool.reserve()
        self.port = str(port_of(self.address))

    def __enter__(self) -> Self:
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._pool.close()
        shutil.rmtree(self.directory)

    def _prepare(self) -> None:
        """Before the first start."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def new_url(self) -> str:
        """Of an empty store."""

    def _run(self, *command: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*UNPRIVILEGED, *command], cwd=self.directory, check=check, capture_output=True, text=True
        )


class SQLite(StoreServer):
    def start(self) -> None:
        """There is no server."""

    def new_url(self) -> str:
        return f"sqlite:///{self.directory}/store{next(self._numbers)}.db"


class PostgreSQL(StoreServer):
    @property
    def _bin(self) -> Path:
        return max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent

    def _prepare(self) -> None:
        self._run(
            self._bin / "initdb", "-D", "data", "-U", "admin", "--no-sync", "--auth-local=trust", "--auth-host=reject"
        )
        (self.directory / "data/pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def start(self) -> None:
        network = ["-h", LOOPBACK, "-p", self.port, "-k", str(self.directory)]
        self._spawn([*UNPRIVILEGED, str(self._bin / "postgres"), "-D", "data", *network, *self._options])
        wait_for("PostgreSQL", lambda: self.sql("SELECT 1", check=False).returncode == 0, [self])

    def sql(self, statement: str, database: str = "postgres", check: bool = True) -> subprocess.CompletedProcess[str]:
        client = (self._bin / "psql", "-X", "-h", self.directory, "-p", self.port, "-U", "admin", database)
        return self._run(*client, "-c", statement, check=check)

    def new_url(self) -> str:
        name = f"store{next(self._numbers)}"
        self.sql(f"CREATE USER {name} PASSWORD '{PASSWORD}'")
        self.sql(f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:{PASSWORD}@{self.address}/{name}"


class MariaDB(StoreServer):
    def _prepare(self) -> None:
        data = f"--datadir={self.directory}/data"
        self._run(
            "mariadb-install-db", "--no-defaults", data, "--auth-root-authentication-method=normal", "--skip-test-db"
        )

    def start(self) -> None:
        files = [f"--datadir={self.directory}/data", f"--socket={self.directory}/socket"]
        network = [f"--bind-address={LOOPBACK}", f"--port={self.port}", "--skip-name-resolve"]
        self._spawn([*UNPRIVILEGED, "/usr/sbin/mariadbd", "--no-defaults", *files, *network, *self._options])
        closing = "DROP USER IF EXISTS root@'127.0.0.1'"  # It has no password.
        wait_for("MariaDB", lambda: self.sql(closing, check=False).returncode == 0, [self])

    def sql(self, statement: str, database: str = "mysql", check: bool = True) -> subprocess.CompletedProcess[str]:
        client = ("mariadb", "--no-defaults", f"--socket={self.directory}/socket", "--user=root", database)
        return self._run(*client, "-e", statement, check=check)

    def new_url(self) -> str:
        name = f"store{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {name}@'{LOOPBACK}' IDENTIFIED BY '{PASSWORD}'")
        return f"mysql://{name}:{PASSWORD}@{self.address}/{name}"


class Redis(StoreServer):
    @property
    def _program(self) -> str:
        return "redis-server"

    def start(self) -> None:
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--databases", "1000"]
        self._launch([*durable, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0", *self._options])

    def _launch(self, arguments: Sequence[str]) -> None:
        self._spawn([self._program, *arguments, "--bind", LOOPBACK, *self._port_options(), "--requirepass", PASSWORD])

        def answers() -> bool:
            with suppress(redis.ConnectionError):
                return bool(self.command("PING"))
            return False

        wait_for("Redis", answers, [self])

    def _port_options(self) -> list[str]:
        return ["--port", self.port]

    def _own_url(self) -> str:
        return f"redis://:{PASSWORD}@{self.address}"

    def command(self, *words: object) -> Any:
        with redis.Redis.from_url(self._own_url()) as client:
            return client.execute_command(*words)

    def new_url(self) -> str:
        return f"redis://:{PASSWORD}@{self.address}/{next(self._numbers)}"


class RedisWithSentinel(Redis):
    """This process is the Sentinel. It watches a master and a replica."""

    def __init__(self) -> None:
        super().__init__()
        first = Redis()
        self.servers = [first, Redis("--replicaof", LOOPBACK, first.port)]

    def _prepare(self) -> None:
        for server in self.servers:
            server.__enter__()
        master = self.servers[0]
        wait_for("the replica", lambda: master.command("INFO").get("slave0", {}).get("state") == "online")
        settings = (f"monitor yarn {LOOPBACK} {master.port} 1", f"auth-pass yarn {PASSWORD}")
        timing = ("down-after-milliseconds yarn 1000", "failover-timeout yarn 5000")
        (self.directory / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in (*settings, *timing)))

    def start(self) -> None:
        self._launch(["sentinel.conf", "--sentinel"])
        wait_for("Sentinel to see the replica", lambda: "master-link-status" in str(self._replicas()))

    def _replicas(self) -> Any:
        return self.command("SENTINEL", "REPLICAS", "yarn")

    def __exit__(self, *_: object) -> None:
        for server in self.servers:
            server.__exit__()
        super().__exit__()

    def new_url(self) -> str:
        return f"redis+sentinel://:{PASSWORD}@{self.address}/yarn/{next(self._numbers)}?sentinel_password={PASSWORD}"


SERVERS: dict[str, type[StoreServer]] = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MariaDB, "redis": Redis}
