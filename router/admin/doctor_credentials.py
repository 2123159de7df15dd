"""Checks on the router's own keys, tickets and certificate."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from router.security.ticket_faults import NO_TICKET, TICKET_REFUSED
from router.security.tls_files import TlsFiles
from yarnproto.pb import admin_pb2 as api
from yarnproto.rpc.sasl import SaslError

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

Finding = api.Diagnosis.Finding

_WARNING_DAYS = 14


def handshake_fix(failure: str) -> str | None:
    """None unless this is why a handshake with an RM has failed."""
    if TICKET_REFUSED in failure:
        return (
            "The RM's keytab may lack the key that the KDC now has: compare `klist -k` on the RM with `kvno` "
            "for that principal. Otherwise compare the machines' clocks, and see the RM's log."
        )
    if NO_TICKET in failure:
        return (
            "See the router's own login below, and check that the KDC of the RM's realm answers and knows that "
            "principal. An RM's realm must trust the router's."
        )
    return "Compare the settings rm_principal and protection with the RM's." if "handshake" in failure else None


async def login(kerberos: Kerberos) -> AsyncIterator[Finding]:
    try:
        await kerberos.check_login()
        yield Finding(level="ok", subject="kerberos", text=f"The router is logged in as {kerberos.principal}.")
    except SaslError as error:
        text = f"The router cannot log in: {error}."
        if seconds := kerberos.tickets.seconds_left:
            text += f" Its present tickets last for {seconds / 60:.0f} more minutes."
        fix = f"Try `kinit -kt KEYTAB {kerberos.principal}` on its machine. A keytab is void once its key is made anew."
        yield Finding(level="error", subject="kerberos", text=text, fix=fix)
    web_principal = f"HTTP/{kerberos.principal.partition('/')[2]}"
    try:
        await kerberos.check_key(web_principal)
    except SaslError:
        text = f"The keytab lacks {web_principal}, which HTTP callers ask for."
        yield Finding(level="warning", subject="kerberos", text=text, fix="Add it with ktadd.")


def certificate(tls: TlsFiles) -> Iterator[Finding]:
    for problem in tls.problems:
        text = f"The router still uses the old files: {problem}."
        yield Finding(level="warning", subject="tls", text=text, fix="Correct the files, or it cannot start again.")
    if tls.identity is None:
        return
    days = tls.identity.current.seconds_left / (24 * 3600)
    text = f"The router's certificate has {days:.1f} days left." if days > 0 else "The router's certificate has ended."
    if days > _WARNING_DAYS:
        yield Finding(level="ok", subject="tls", text=text)
    else:
        fix = "Replace the files of tls_certificate and tls_key. The router loads them by itself."
        yield Finding(level="warning" if days > 0 else "error", subject="tls", text=text, fix=fix)
