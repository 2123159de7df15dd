from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from router.security.certificate_expiry import valid_until_ms


def start_of(year):
    return datetime(year, 1, 1, tzinfo=UTC)


def certificate(subject, issuer, expiry_year):
    key, (subject, issuer) = Ed25519PrivateKey.generate(), (f"CN={subject}", f"CN={issuer}")
    names = map(x509.Name.from_rfc4514_string, (issuer, subject))
    builder = x509.CertificateBuilder(*names, key.public_key(), 1, start_of(2020), start_of(expiry_year))
    return builder.sign(key, None).public_bytes(Encoding.PEM)


@pytest.mark.parametrize(
    ("authorities", "year"),
    [
        ([("middle", "root", 2050), ("root", "root", 2050), ("unrelated", "unrelated", 2021)], 2040),
        ([("middle", "root", 2030), ("root", "root", 2050)], 2030),
        ([("middle", "root", 2050), ("root", "root", 2035)], 2035),
        ([("middle", "root", 2050), ("middle", "old root", 2021), ("root", "root", 2050)], 2040),
    ],
)
def test_a_certificate_lasts_until_the_first_expiry_in_its_chain(authorities, year):
    chain = b"".join(certificate(*each) for each in authorities)
    assert valid_until_ms(certificate("alice", "middle", 2040), chain) == start_of(year).timestamp() * 1000
