"""DNS that hangs. Only the system's look-up is replaced."""

import asyncio
import socket
import subprocess
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from router.runtime.event_loop import EventLoop


@pytest.fixture
def dns(monkeypatch):
    dns = SimpleNamespace(hung=set(), errors={}, asked=Counter())
    real, released = socket.getaddrinfo, threading.Event()

    def getaddrinfo(host, *rest):
        dns.asked[host] += 1
        if host in dns.hung:
            released.wait()
        if host in dns.errors:
            raise socket.gaierror(dns.errors[host], "no answer")
        return real("127.0.0.2", *rest) + real("127.0.0.1", *rest)  # Nothing listens at the first.

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    with socket.create_server(("127.0.0.1", 0)) as server, asyncio.Runner(loop_factory=EventLoop) as runner:

        async def dial(host):
            _, writer = await asyncio.open_connection(host, server.getsockname()[1])
            writer.close()
            return writer.get_extra_info("peername")[0]

        dns.dial, dns.run = dial, runner.run
        yield dns
    released.set()


def test_names_that_hang_hold_up_no_other_and_take_one_thread_each(dns):
    dns.hung = {f"rm{number}.test" for number in range(40)}

    async def beside_hung_ones():
        waiting = [asyncio.create_task(dns.dial(host)) for host in dns.hung for _ in range(10)]
        await asyncio.sleep(0)
        return await dns.dial("sound.test"), any(each.done() for each in waiting)

    assert dns.run(beside_hung_ones()) == ("127.0.0.1", False)
    assert set(dns.asked.values()) == {1}


def test_the_last_answer_stands_while_dns_is_down_but_not_once_the_name_is_gone(dns):
    for host in ("hung.test", "failing.test", "gone.test"):
        dns.run(dns.dial(host))
    dns.hung, dns.errors = {"hung.test"}, {"failing.test": socket.EAI_AGAIN, "gone.test": socket.EAI_NONAME}
    assert [dns.run(dns.dial(host)) for host in ("hung.test", "failing.test")] == ["127.0.0.1"] * 2
    with pytest.raises(socket.gaierror):
        dns.run(dns.dial("gone.test"))


def test_a_call_that_never_returns_does_not_keep_the_process():
    program = """if True:
        import asyncio, threading
        from router.security.threads import Threads
        async def main():
            await asyncio.wait([asyncio.create_task(Threads(1).run(threading.Event().wait))], timeout=0.01)
        asyncio.run(main())"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
