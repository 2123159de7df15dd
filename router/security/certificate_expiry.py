"""When a client's certificate stops proving anything. TLS checks that only once, and a channel may stay open."""

from functools import lru_cache
from operator import attrgetter

from cryptography import x509


@lru_cache(1024)
def valid_until_ms(certificate: bytes, authorities: bytes) -> int:
    """The first expiry from it up to its root. Both are PEM, and TLS has verified the chain."""
    current, *others = x509.load_pem_x509_certificates(certificate + b"\n" + authorities)
    # Of an authority that was renewed or cross-signed, the longest-lived certificate counts.
    by_subject = {each.subject: each for each in sorted(others, key=attrgetter("not_valid_after_utc"))}
    expiry = current.not_valid_after_utc
    while issuer := by_subject.pop(current.issuer, None):
        current, expiry = issuer, min(expiry, issuer.not_valid_after_utc)
    return int(expiry.timestamp() * 1000)
