"""Keys and certificates change, and the KDC hangs, under a running router. The KDC and the RM are real."""

import asyncio
import re
import ssl
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import aiohttp
import pytest

from router.client import launch
from router.core.calls import Caller, Unavailable
from router.core.members.endpoints import ask, ask_once
from router.security import tickets
from router.security.kerberos import Kerberos
from router.upstream import rpc
from router.upstream.http_client import HttpClient
from router.upstream.transports import connect
from tests.renewal import Mounted, is_shown, issued
from tests.rig import until
from tests.secure.test_jobs import certified
from yarnproto import ids, pb
from yarnproto.rpc.sasl import Protection

pytestmark = pytest.mark.real

RM, WEB = "rm/localhost", ("HTTP/localhost", "HTTP/127.0.0.1")
PATIENCE = 120


@pytest.fixture
def rm_keytab(site):
    """Afterwards it also has its first keys again, for the tickets that the NodeManager and other routers hold."""
    settings = ElementTree.parse(site.hadoop["east"].rms[0].conf_dir / "yarn-site.xml")
    keytab = Path(settings.findtext("property[name='yarn.resourcemanager.keytab']/value"))
    first = keytab.read_bytes()
    yield keytab
    newest = site.kdc.keytab(RM, *WEB).read_bytes()
    keytab.write_bytes(first + newest[2:])  # Two bytes give the format, and the entries follow.


def login(site, user):
    return Kerberos(f"{user}@EXAMPLE.TEST", site.kdc.keytab(user), "*/*@EXAMPLE.TEST", list(Protection))


def trust(site):
    return ssl.create_default_context(cafile=site.authority.certificate)


def requests_to_kdc(site, client, service):
    return len(re.findall(f"ISSUE: .* {client}@EXAMPLE.TEST for {service}@", site.kdc.log_file.read_text()))


class Load:
    """Each call comes on a new connection. Those over gRPC are new users', and so need a new one to the RM too."""

    def __init__(self, site, router, job):
        self._site, self._router, self._job = site, router, job
        self._numbers = count()
        self._done = Counter()
        self.alice = login(site, "alice")

    @asynccontextmanager
    async def running(self):
        """The first call that fails ends the test."""
        async with asyncio.TaskGroup() as group:
            callers = [group.create_task(self._repeat(call)) for call in (self.rpc, self.https, self.grpc, self.grpc)]
            await self.goes_on()
            yield
            for caller in callers:
                caller.cancel()

    async def goes_on(self, calls=5):
        wanted = {name: self._done[name] + calls for name in ("rpc", "https", "grpc")}
        await until(lambda: all(self._done[name] >= least for name, least in wanted.items()), PATIENCE)

    async def _repeat(self, call):
        while True:
            await call()
            self._done[call.__name__] += 1
            await asyncio.sleep(0.05)

    async def rpc(self):
        request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(self._job))
        endpoint, alice = connect(self._router.rpc, kerberos=self.alice), Caller("alice", is_router=True)
        await ask_once(endpoint, "getApplicationReport", alice, request.SerializeToString(), PATIENCE)

    async def https(self, path=None):
        url = f"https://{self._router.addresses['http']}{path or f'/ws/v1/cluster/apps/{self._job}'}"
        headers = {"Authorization": (await self.alice.negotiate("localhost")).header}
        async with (
            aiohttp.ClientSession() as session,
            session.get(url, headers=headers, ssl=trust(self._site)) as reply,
        ):
            assert reply.status == 200, await reply.text()
            return await reply.text()

    async def grpc(self):
        def call():
            with certified(self._site, f"user{next(self._numbers)}", self._router) as client:
                client.report(self._job)

        await asyncio.to_thread(call)


async def test_no_call_fails_while_keys_and_the_certificate_change_and_the_kdc_hangs(site, rm_keytab, tmp_path):
    own = "router/steady"
    site.kdc.keytab(own, max_life_seconds=40)
    keytab, mounted = site.kdc.keytab(own, "HTTP/localhost"), Mounted(tmp_path / "secret", **issued(site.authority))
    settings = {"keytab": keytab, "principal": f"{own}@EXAMPLE.TEST", "workers": 2, **mounted.paths}
    with site.new_router("steady", **settings) as router, certified(site, "alice", router) as client:
        job = client.submit(launch(["sleep", "3600"]))
        load = Load(site, router, job)

        def logged(event):
            return router.log_file.read_text().count(event)

        async with load.running():
            # The router's own key. Callers still have tickets for the old one, so that stays in the keytab.
            site.kdc.administer("ktadd", "-k", str(keytab), own)

            site.kdc.rotate(rm_keytab, RM).replace(rm_keytab)
            before = requests_to_kdc(site, own, RM)
            await load.goes_on(20)
            assert 1 <= requests_to_kdc(site, own, RM) - before <= 6  # for each worker, with renewals that fall due

            mounted.swap(**(renewed := issued(site.authority)))
            await until(lambda: logged("loaded renewed TLS files") == 2, PATIENCE)
            for port in ("http", "grpc", "grpc_mutual"):
                assert await is_shown(router.addresses[port], renewed)

            newcomer = login(site, "alice")  # Her tickets are for the router's new key.
            await asyncio.gather(newcomer.negotiate("localhost"), newcomer.initiate(*own.split("/"), "localhost"))
            load.alice = newcomer
            with site.kdc.hung():
                await until(lambda: logged("the KDC does not answer") == 2, PATIENCE)
                await load.goes_on()
                left = re.search(r"\nyarn_router_kerberos_tickets_left_seconds (\S+)", await load.https("/metrics"))
                assert 0 < float(left[1]) < 24
            await until(lambda: logged("tickets are being renewed again") == 2, PATIENCE)
            await load.goes_on()
        client.kill(job)
        assert (logged("cannot renew Kerberos tickets"), logged("a sub-cluster is not answering")) == (2, 0)


async def test_a_sub_cluster_whose_rm_lacks_its_new_key_is_unhealthy_until_it_has_it(
    site, rm_keytab, empty_rig, monkeypatch
):
    monkeypatch.setattr(rpc, "TRIAL_SECONDS", 0.5)
    monkeypatch.setattr(tickets, "PAUSE_SECONDS", 1)
    own, address = "router/watchful", site.hadoop["east"].client_addresses[0]
    empty_rig.members = {"east": address}
    await empty_rig.start_router(
        auth="kerberos",
        keytab=site.kdc.keytab(own),
        principal=f"{own}@EXAMPLE.TEST",
        rm_principal=f"{RM}@EXAMPLE.TEST",
        tls_trusted_ca=site.authority.certificate,
    )
    east = empty_rig.federation.by_id["east"]
    await until(lambda: east.web_addresses and east.sickness is None, PATIENCE)

    async def troubles():
        found = (await empty_rig.admin("diagnose")).findings
        return [f"{each.text} {each.fix}" for each in found if each.level != "ok" and each.subject.startswith("east")]

    # Over HTTP, `doctor` signs in anew each time.
    assert await troubles() == []
    site.kdc.rotate(rm_keytab, *WEB).replace(rm_keytab)
    assert await troubles() == []

    def call_as_alice(rm):
        return ask(rm, "getClusterMetrics", Caller("alice"), b"", asyncio.get_running_loop().time() + PATIENCE)

    async def keep_a_connection_busy():
        while await call_as_alice(east.active):
            await asyncio.sleep(0.1)

    await call_as_alice(east.active)
    polling = asyncio.create_task(keep_a_connection_busy())
    # The RM gets keys that are neither those of the router's tickets nor the KDC's newest.
    stale = site.kdc.rotate(rm_keytab, RM, *WEB)
    newest = site.kdc.rotate(stale, RM, *WEB)
    stale.replace(rm_keytab)
    await until(lambda: east.silence, PATIENCE)  # No caller has needed a new connection.
    assert not polling.done()
    polling.cancel()
    (trouble,) = await troubles()
    assert f"refuses the router's newest ticket for {RM}" in trouble
    assert "klist -k" in trouble

    web = HttpClient("router", login(site, own), lambda: trust(site))
    with pytest.raises(Unavailable, match="refuses the router's newest ticket for HTTP"):
        await web.sign_in(east.web_addresses[0], "alice")
    await web.close()

    clock, before = asyncio.get_running_loop().time, requests_to_kdc(site, own, RM)
    started, rms = clock(), [empty_rig.federation.connect(address) for _ in range(50)]
    storm = map(call_as_alice, rms)
    assert all(isinstance(each, Unavailable) for each in await asyncio.gather(*storm, return_exceptions=True))
    assert requests_to_kdc(site, own, RM) - before <= 2 + (clock() - started) / tickets.PAUSE_SECONDS

    newest.replace(rm_keytab)
    await until(lambda: east.sickness is None, PATIENCE)
