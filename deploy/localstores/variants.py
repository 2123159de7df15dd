"""Other servers that speak the protocols of PostgreSQL, MariaDB and Redis."""

import getpass
import subprocess
from pathlib import Path

from localhadoop.daemons import wait_for
from localhadoop.network import LOOPBACK, is_listening
from localhadoop.programs import programs_of
from localstores.servers import PASSWORD, UNPRIVILEGED, PostgreSQL, Redis, StoreServer


class PgBouncer(StoreServer):
    """This process is the pooler, in transaction mode. `options` go to the PostgreSQL behind it."""

    def __init__(self, *options: str) -> None:
        super().__init__()
        self.server = PostgreSQL(*options)

    def _prepare(self) -> None:
        self.server.__enter__()
        self.server.sql(f"ALTER USER admin PASSWORD '{PASSWORD}'")
        (self.directory / "users").write_text(f'"admin" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={self.server.port} auth_user=admin\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_login_retry = 1\n"
            # Few connections, taken in turn and wiped after each use, so that any reliance on a session shows.
            "default_pool_size = 3\nserver_round_robin = 1\nserver_reset_query_always = 1\nserver_idle_timeout = 5\n"
        )

    def start(self) -> None:
        self._spawn([*UNPRIVILEGED, "/usr/sbin/pgbouncer", "pgbouncer.ini"])
        wait_for("PgBouncer", lambda: is_listening(self.address), [self])

    def __exit__(self, *_: object) -> None:
        self.server.__exit__()
        super().__exit__()

    def new_url(self) -> str:
        return self.server.new_url().replace(self.server.address, self.address)


class MySQL(StoreServer):
    """Oracle's. It runs as this user, since no other may be able to read the cache."""

    @property
    def _bin(self) -> Path:
        return programs_of("mysql-server=8.4.2", "mysql-client=8.4.2")

    @property
    def _server(self) -> list[str]:
        files = [f"--datadir={self.directory}/data", f"--socket={self.directory}/socket", "--secure-file-priv=NULL"]
        small = ["--performance-schema=OFF", "--innodb-redo-log-capacity=16M", "--mysqlx=OFF"]
        return [str(self._bin / "mysqld"), "--no-defaults", f"--user={getpass.getuser()}", *files, *small]

    def _prepare(self) -> None:
        subprocess.run([*self._server, "--initialize-insecure"], check=True, capture_output=True)

    def start(self) -> None:
        # Without names, its root, who has no password, can log in only through the socket.
        network = [f"--bind-address={LOOPBACK}", f"--port={self.port}", "--skip-name-resolve"]
        self._spawn([*self._server, *network, *self._options])
        wait_for("MySQL", lambda: self.sql("SELECT 1", check=False).returncode == 0, [self])

    def sql(self, statement: str, database: str = "mysql", check: bool = True) -> subprocess.CompletedProcess[str]:
        client = (self._bin / "mysql", "--no-defaults", f"--socket={self.directory}/socket", "--user=root", database)
        return subprocess.run([*client, "-e", statement], check=check, capture_output=True, text=True)

    def new_url(self) -> str:
        name = f"store{next(self._numbers)}"
        user = f"{name}@'{LOOPBACK}'"
        self.sql(
            f"CREATE DATABASE {name}; CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON {name}.* TO {user}"
        )
        return f"mysql://{name}:{PASSWORD}@{self.address}/{name}"


class Valkey(Redis):
    @property
    def _program(self) -> str:
        return str(programs_of("valkey-server=9.1.0") / "valkey-server")


VARIANTS: dict[str, type[StoreServer]] = {"pgbouncer": PgBouncer, "mysql8": MySQL, "valkey": Valkey}
