"""A router's certificate files, and the ways in which people renew them."""

import asyncio
import shutil
import ssl
import tempfile
from pathlib import Path

from yarnproto.addresses import Address


class Mounted:
    """As Kubernetes mounts a secret: each name leads through one link, and that link is replaced."""

    def __init__(self, directory, **sources):
        directory.mkdir()
        self._directory = directory
        self.paths = {name: directory / name for name in sources}
        self.swap(**sources)
        for name, path in self.paths.items():
            path.symlink_to(f"..data/{name}")

    def swap(self, **sources):
        version = Path(tempfile.mkdtemp(dir=self._directory))
        for name, path in self.paths.items():
            shutil.copyfile(sources.get(name, path), version / name)
        (self._directory / "..next").symlink_to(version.name)
        (self._directory / "..next").replace(self._directory / "..data")


def issued(authority, name="localhost", **options):
    return dict(zip(("tls_certificate", "tls_key"), authority.issue(name, **options), strict=True))


async def is_shown(address, files):
    """Whether a new connection to this port is shown that certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.load_cert_chain(files["tls_certificate"], files["tls_key"])  # for a port that demands one
    _, writer = await asyncio.open_connection(*Address.parse(str(address)), ssl=context)
    shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return shown == ssl.PEM_cert_to_DER_cert(files["tls_certificate"].read_text())
