"""A private MIT Kerberos KDC on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from localhadoop.daemons import Daemon, wait_for
from localhadoop.errors import LocalHadoopError
from localhadoop.network import LOOPBACK, AddressPool, is_listening

# One file serves the KDC, MIT's library and Java.
_CONFIG = """\
[libdefaults]
    default_realm = {realm}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_canonicalize_hostname = false
    rdns = false
    qualify_shortname = ""
    udp_preference_limit = 1
[realms]
{realms}
[domain_realm]
    localhost = {realm}
    127.0.0.1 = {realm}
[logging]
    kdc = STDERR
    default = FILE:{directory}/tools.log
"""
_REALM = """\
    {realm} = {{
        kdc = {address}
        kdc_listen = {address}
        kdc_tcp_listen = {address}
        database_name = {directory}/principals
        key_stash_file = {directory}/stash
    }}"""


class Kdc(Daemon):
    """A context manager. It reads and writes only under `directory`."""

    realm = "EXAMPLE.TEST"

    def __init__(self, directory: Path, realm: str = realm) -> None:
        super().__init__(directory.resolve())
        self.realm = realm
        self._known = {realm: self}
        self.config_file = self.directory / "krb5.conf"
        self._pool = AddressPool()
        self.address = self._pool.reserve()
        self.environment = {
            "KRB5_CONFIG": str(self.config_file),
            "KRB5_KDC_PROFILE": os.devnull,  # A file named in both is read twice, and each line is then logged twice.
            "PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]),
        }

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()
        self._pool.close()

    def start(self) -> None:
        """After `stop`, it comes back on the same port with the same keys."""
        self.directory.mkdir(parents=True, exist_ok=True)
        self._write_config()
        if not (self.directory / "stash").exists():
            self._run("kdb5_util", "create", "-s", "-P", secrets.token_hex())
        self._spawn(["krb5kdc", "-n"], self.environment)
        wait_for("the KDC", lambda: is_listening(self.address), [self])

    def trust(self, other: Kdc) -> None:
        """Lets the other realm's principals use this realm's services. Both KDCs must have started.

        Java reads `config_file` only once, so call this before starting Hadoop.
        """
        password = secrets.token_hex()
        for kdc in (self, other):
            kdc.administer("addprinc", "-pw", password, f"krbtgt/{self.realm}@{other.realm}")
            kdc._known |= {self.realm: self, other.realm: other}
            kdc._write_config()

    def _write_config(self) -> None:
        realms = "\n".join(
            _REALM.format(realm=kdc.realm, address=kdc.address, directory=kdc.directory) for kdc in self._known.values()
        )
        self.config_file.write_text(_CONFIG.format(realm=self.realm, realms=realms, directory=self.directory))

    def keytab(self, *principals: str, max_life_seconds: int | None = None) -> Path:
        """A new keytab of these principals, which are created if new. The realm may be left out.

        HTTP/localhost brings HTTP/127.0.0.1 with it, since web clients name the host as they dialled it.
        `max_life_seconds` limits all later tickets of, and for, these principals.
        """
        names = [name if "@" in name else f"{name}@{self.realm}" for name in principals]
        if f"HTTP/localhost@{self.realm}" in names:
            names.append(f"HTTP/{LOOPBACK}@{self.realm}")
        known = self.administer("listprincs").split()
        keytab = self._new_file("keytab")
        for name in dict.fromkeys(names):
            if name not in known:
                self.administer("addprinc", "-randkey", name)
            if max_life_seconds is not None:
                self.administer("modprinc", "-maxlife", f"{max_life_seconds}s", name)
            self.administer("ktadd", "-k", str(keytab), "-norandkey", name)
        return keytab

    def rotate(self, keytab: Path, *principals: str) -> Path:
        """Gives these principals new keys, and returns a copy of the keytab that has those in place of the old."""
        copy = Path(shutil.copyfile(keytab, self._new_file("keytab")))
        for name in principals:
            self.administer("ktadd", "-k", str(copy), name)
            self.administer("ktremove", "-k", str(copy), name, "old")
        return copy

    @contextmanager
    def hung(self) -> Iterator[None]:
        """The kernel still accepts its connections, and it says nothing."""
        self.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def login(self, principal: str) -> dict[str, str]:
        """The environment of a process that holds a new ticket of this principal, which is created if new."""
        cache = str(self._new_file("tickets"))  # Without "FILE:", which Java takes for part of the path.
        self._run("kinit", "-k", "-t", str(self.keytab(principal)), "-c", cache, principal)
        return {"KRB5_CONFIG": str(self.config_file), "KRB5CCNAME": cache}

    def _new_file(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory, prefix=f"{name}-")) / name

    def administer(self, *words: str) -> str:
        return self._run("kadmin.local", "-p", "localhadoop", *words)

    def _run(self, *command: str) -> str:
        try:
            done = subprocess.run(
                command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
            )
        except FileNotFoundError:
            raise LocalHadoopError(f"`{command[0]}` is missing: run deploy/install-test-packages") from None
        if done.returncode != 0:
            raise LocalHadoopError(f"{command[0]} failed: {done.stderr.strip()}")
        return done.stdout
