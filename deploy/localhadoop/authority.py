"""A private certificate authority."""

import tempfile
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from localhadoop.confdir import prefixed
from localhadoop.network import LOOPBACK
from localhadoop.xmlfiles import Properties

_PEM = serialization.Encoding.PEM
_STORE_PASSWORD = "local-s3cret"


class Authority:
    """Its own key stays in memory, so each instance is a different authority."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.certificate = self.directory / "ca.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = f"Test authority {x509.random_serial_number() % 2**32:08x}"
        root = self._builder(self._name, self._key, is_authority=True).sign(self._key, hashes.SHA256())
        self.certificate.write_bytes(root.public_bytes(_PEM))

    def issue(
        self, name: str, *, expired: bool = False, days: int = 30, hosts: Sequence[str] = ("localhost", LOOPBACK)
    ) -> tuple[Path, Path]:
        """The PEM files of a new certificate with CN=name, good for a server or a client, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            self._builder(name, key, days=-1 if expired else days)
            .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        home = Path(tempfile.mkdtemp(dir=self.directory, prefix="issued-"))
        certificate_file, key_file = home / "certificate.pem", home / "key.pem"
        certificate_file.write_bytes(certificate.public_bytes(_PEM))
        key_file.touch(mode=0o600)
        key_file.write_bytes(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return certificate_file, key_file

    def ssl_files(self, name: str, host: str) -> dict[str, Properties]:
        """Hadoop's ssl-server.xml and ssl-client.xml, for a daemon on `host` with a new certificate."""
        server = prefixed("ssl.server.keystore", _store_properties(self._key_store(name, host)))
        return {"ssl-server": server, "ssl-client": ssl_client([self], self.directory)}

    def _key_store(self, name: str, host: str) -> Path:
        certificate_file, key_file = self.issue(name, hosts=("localhost", host) if host == LOOPBACK else (host,))
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        certificate = x509.load_pem_x509_certificate(certificate_file.read_bytes())
        encryption = serialization.BestAvailableEncryption(_STORE_PASSWORD.encode())
        store = key_file.with_name("store.p12")
        store.write_bytes(pkcs12.serialize_key_and_certificates(name.encode(), key, certificate, None, encryption))
        return store

    def _builder(
        self, name: str, key: ec.EllipticCurvePrivateKey, *, is_authority: bool = False, days: int = 30
    ) -> x509.CertificateBuilder:
        """With the extensions that strict verification asks for."""
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .subject_name(_common_name(name))
            .issuer_name(_common_name(self._name))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )


def ssl_client(authorities: Iterable[Authority], directory: Path) -> Properties:
    """Hadoop's ssl-client.xml, with a new trust store under `directory` that holds these authorities."""
    roots = [x509.load_pem_x509_certificate(authority.certificate.read_bytes()) for authority in authorities]
    entries = [pkcs12.PKCS12Certificate(root, root.subject.rfc4514_string().encode()) for root in roots]
    directory.mkdir(parents=True, exist_ok=True)
    store = Path(tempfile.mkdtemp(dir=directory, prefix="trust-")) / "store.p12"
    encryption = serialization.BestAvailableEncryption(_STORE_PASSWORD.encode())
    store.write_bytes(pkcs12.serialize_java_truststore(entries, encryption))
    return prefixed("ssl.client.truststore", _store_properties(store))


def _store_properties(store: Path) -> Properties:
    return {"location": str(store), "type": "pkcs12", "password": _STORE_PASSWORD}


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
