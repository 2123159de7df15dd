"""TLS towards the stores. Only servers on loopback are dialled; the defaults for other hosts are read off."""

import ssl

import pytest
from sqlalchemy import make_url

from localhadoop import Authority
from localstores import TlsMariaDB, TlsPostgreSQL, TlsRedis, TlsSentinel
from localstores.servers import PASSWORD
from statestore.backend import StoreError, StoreUnavailable
from statestore.sql.libpq import parameters_of
from statestore.sql.tls import mysql_tls
from statestore.urls import backend_for

SERVERS = {"postgresql": TlsPostgreSQL, "mysql": TlsMariaDB, "redis": TlsRedis, "sentinel": TlsSentinel}
CA = {"postgresql": "sslrootcert", "mysql": "ssl_ca", "redis": "ssl_ca_certs", "sentinel": "ssl_ca_certs"}
VERIFY = {"postgresql": "sslmode=verify-full", "mysql": "ssl-mode=VERIFY_IDENTITY"}
ANY_NAME = {"postgresql": "sslmode=verify-ca", "mysql": "ssl-mode=VERIFY_CA"}
UNVERIFIED = {"postgresql": "sslmode=require", "mysql": "ssl-mode=REQUIRED"}


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PGHOST", "PGHOSTADDR", "PGSERVICE", "PGSSLMODE", "PGSSLROOTCERT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module", params=[pytest.param(kind, marks=pytest.mark.real) for kind in SERVERS])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def server(kind, authority):
    with SERVERS[kind](authority) as server:
        yield server


def url_of(server, *options):
    url = server.new_url()
    return url + ("&" if "?" in url else "?") + "&".join(filter(None, options))


async def refusal(open_store, url):
    with pytest.raises(StoreUnavailable) as raised:
        await open_store(url)
    message = str(raised.value)
    assert "\n" not in message
    assert PASSWORD not in message
    return message


async def test_the_right_ca_is_enough(kind, server, authority, open_store):
    await open_store(url_of(server, f"{CA[kind]}={authority.certificate}"))


async def test_a_wrong_ca_is_refused(kind, server, tmp_path, open_store):
    message = await refusal(open_store, url_of(server, f"{CA[kind]}={Authority(tmp_path).certificate}"))
    assert "certificate was refused" in message
    assert f"{CA[kind]}=FILE" in message


async def test_the_systems_cas_are_the_default(kind, server, authority, open_store, monkeypatch):
    url = url_of(server, VERIFY.get(kind))
    assert f"{CA[kind]}=FILE" in await refusal(open_store, url)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    await open_store(url)


async def test_verification_can_be_turned_off(kind, server, open_store):
    await open_store(url_of(server, UNVERIFIED.get(kind, "ssl_cert_reqs=none")))


async def test_a_wrong_host_name_is_refused_unless_allowed(kind, authority, open_store):
    with SERVERS[kind](authority, ["other.example.test"]) as server:
        url = url_of(server, f"{CA[kind]}={authority.certificate}")
        assert "a host name that the certificate has" in await refusal(open_store, url)
        store = await open_store(f"{url}&{ANY_NAME.get(kind, 'ssl_check_hostname=false')}")
        await store.close()


@pytest.mark.real
@pytest.mark.parametrize(("name", "way_out"), [("postgresql", "sslmode=disable"), ("mysql", "ssl-mode=DISABLED")])
async def test_there_is_no_fallback_to_plain_text(name, way_out, servers, open_store):
    assert way_out in await refusal(open_store, url_of(servers[name], VERIFY[name]))
    await open_store(url_of(servers[name], way_out))


@pytest.mark.parametrize(
    ("rest", "mode"),
    [
        ("u:p@db.example.test/d", "verify-full"),
        ("192.0.2.1:5432/d", "verify-full"),
        ("[2001:db8::1]:5432/d", "verify-full"),
        ("localhost,db.example.test/d", "verify-full"),
        ("127.0.0.1.example.test/d", "verify-full"),
        ("/d?host=db.example.test", "verify-full"),
        ("localhost/d?hostaddr=192.0.2.1", "verify-full"),
        ("/d?service=yarn", "verify-full"),
        ("db.example.test/d?sslrootcert=system", "verify-full"),
        ("db.example.test/d?sslmode=disable", "disable"),
        ("u:p@localhost:5432,127.0.0.2,[::1]:5432/d", None),
        ("%2Frun%2Fpostgresql/d", None),
        ("/d?host=/run/postgresql", None),
        ("/d", None),
    ],
)
def test_postgresql_verifies_other_hosts(rest, mode):
    query = parameters_of(f"postgresql://{rest}")
    assert query.get("sslmode") == mode
    assert query.get("sslrootcert", "").startswith("/") == (mode == "verify-full")


def test_postgresql_reads_its_environment(monkeypatch):
    monkeypatch.setenv("PGHOST", "db.example.test")
    assert parameters_of("postgresql:///d")["sslmode"] == "verify-full"
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert "sslmode" not in parameters_of("postgresql:///d")


@pytest.mark.parametrize(
    "rest", ["db.example.test/d", "192.0.2.1/d", "localhost/d?host=db.example.test", "/d?ssl=true"]
)
def test_mysql_verifies_other_hosts(rest):
    context = mysql_tls(make_url(f"mysql://{rest}"))
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize("rest", ["localhost/d", "[::1]/d", "db/d?unix_socket=/s", "db/d?ssl-mode=disabled"])
def test_mysql_without_tls(rest):
    assert mysql_tls(make_url(f"mysql://{rest}")) is None


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://localhost/d?sslrootcert=/missing.pem", "sslrootcert=/missing.pem: No such file"),
        (f"postgresql://localhost/d?sslrootcert={__file__}", "not the PEM file"),
        ("postgresql://localhost/d?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("postgresql://localhost/d?search_path=yarn", "search_path is not a parameter of libpq"),
        ("mysql://localhost/d?ssl-ca=/missing.pem", "ssl_ca=/missing.pem: No such file"),
        ("mysql://localhost/d?ssl-mode=PREFERRED", "must be one of"),
        ("mysql://localhost/d?ssl-mode=VERIFY_CA", "needs ssl_ca"),
        ("mysql://localhost/d?sslmode=disable", "use ssl-mode"),
        ("rediss://localhost?ssl_ca_certs=/missing.pem", "No such file"),
        ("redis+sentinel://localhost/yarn?ssl_ca_certs=ca.pem", "rediss"),
    ],
)
def test_bad_options_are_named_before_any_connection(url, message):
    with pytest.raises(StoreError, match=message):
        backend_for(url)
