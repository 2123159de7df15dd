import pytest

from router import settings
from router.security import admin_token
from router.user_files import UserError
from statestore.store import ADMIN_TOKEN, ONLY


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    config = tmp_path / "router.toml"
    config.write_bytes(
        b'\xef\xbb\xbfrpc = "127.0.0.1:1"\r\n\r\ngrpc = "127.0.0.1:1"\r\nhold_seconds = 1\r\nauth = "Simple"'
    )
    monkeypatch.setenv("YARN_ROUTER_RPC", "127.0.0.1:2")
    monkeypatch.setenv("YARN_ROUTER_GRPC", "127.0.0.1:2")
    monkeypatch.setenv("YARN_ROUTER_SUB_CLUSTER", "a=x:1,y:2 b=grpc://z:3")
    loaded = settings.load(config, rpc="127.0.0.1:3", store=None)
    assert (loaded.rpc.port, loaded.grpc.port, loaded.hold_seconds, loaded.auth) == (3, 2, 1, "simple")
    assert [member.client_addresses for member in loaded.sub_cluster] == [("x:1", "y:2"), ("grpc://z:3",)]


def test_rm_principal_is_one_principal_or_several(monkeypatch):
    kerberos = {"auth": "kerberos", "keytab": "router.keytab", "principal": "router/_HOST@A"}
    assert settings.load(**kerberos, rm_principal="rm/_HOST@A").rm_principal == ["rm/_HOST@A"]
    for wrong in ([], ["rm/_HOST@A", "rm@B"]):
        with pytest.raises(UserError, match="SERVICE/_HOST@REALM"):
            settings.load(**kerberos, rm_principal=wrong)
    monkeypatch.setenv("YARN_ROUTER_RM_PRINCIPAL", "rm/_HOST@A yarn/*@B")
    assert settings.load(**kerberos).rm_principal == ["rm/_HOST@A", "yarn/*@B"]


@pytest.mark.parametrize("address", ["0.0.0.0:8050", "[::]:8050", "router.example:8050"])
def test_listeners_leave_loopback_only_with_an_authentication_mode(address):
    for listener in ("rpc", "grpc"):
        with pytest.raises(UserError, match="--auth"):
            settings.load(**{listener: address})
        assert str(getattr(settings.load(auth="simple", **{listener: address}), listener)) == address


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stor = 'x'", "unknown setting 'stor' (did you mean 'store'?)"),
        ("rpc = 8050", "setting rpc: '8050' is not HOST:PORT"),
        ("hold_seconds = -1", "setting hold_seconds"),
        ("sub_cluster = ['a b=x:1']", "not a sub-cluster id"),
        ("sub_cluster = ['a=x:1', 'a=y:1']", "named twice"),
        ("\n", "is empty"),
        ("rpc = ", "not valid TOML"),
        ("workers = 2\nauth\xa0= 'simple'", r"auth\xa0= 'simple'"),
        ("log_level = 'loud'", "not 'loud'"),
        ("store = postgresql://me:secret@db/router", "store = postgresql://..."),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / "router.toml").write_text(text)
    with pytest.raises(UserError) as caught:
        settings.load(tmp_path / "router.toml")
    assert cause in str(caught.value)


async def test_a_new_admin_token_that_cannot_be_put_in_place_is_not_lost(rig):
    (rig.directory / "in the way/file").mkdir(parents=True)
    with pytest.raises(UserError, match="is in force"):
        await admin_token.replace(rig.store, rig.directory / "in the way")
    (draft,) = rig.directory.glob("in the way.*")
    assert await rig.store.get(ADMIN_TOKEN, ONLY) == admin_token.digest(admin_token.read(draft))
