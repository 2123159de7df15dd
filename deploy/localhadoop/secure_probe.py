"""Calling a web port that may want SPNEGO or TLS."""

import subprocess
from collections.abc import Mapping

from localhadoop.authority import Authority
from localhadoop.network import is_listening
from localhadoop.programs import require_program


def secure_get(address: str, path: str, login: Mapping[str, str], authority: Authority | None) -> bytes | None:
    """The body of a 200 reply, or None."""
    if not is_listening(address):
        return None
    status, body = curl(address, path, login, authority, "--max-time", "5")
    return body if status == 200 else None


def curl(
    address: str, path: str, login: Mapping[str, str], authority: Authority | None, *options: str, body: bytes = b""
) -> tuple[int, bytes]:
    """The reply's status and body, or 0 and why there is none.

    By curl, since Kerberos reads its settings from a process's environment.
    """
    command = [str(require_program("curl", "curl")), "--disable", "--silent", "--show-error", *options]
    command += ["--header", "Accept: application/json", "--write-out", "%{http_code}"]
    if login:
        command += ["--negotiate", "--user", ":"]
    if authority:
        command += ["--cacert", str(authority.certificate)]
    url = f"{'https' if authority else 'http'}://{address}{path}"
    reply = subprocess.run([*command, url], env=login, input=body, capture_output=True, check=False)
    return (int(reply.stdout[-3:]), reply.stdout[:-3]) if reply.returncode == 0 else (0, reply.stderr)
