"""Federations whose daemons each have a loopback address that no other test uses, and so may have default ports."""

import random
from itertools import count
from unittest import mock

from localhadoop import Federation
from localhadoop.network import AddressPool


def on_own_machines(directory, specs, **options):
    """Not started. Unlike a site, it has no HDFS to wait for."""
    network = f"127.{random.SystemRandom().randint(1, 254)}.{random.SystemRandom().randint(1, 254)}"
    numbers = count(1)
    with mock.patch.object(AddressPool, "new_host", lambda _: f"{network}.{next(numbers)}"):
        return Federation(directory, specs, **options)


def use_default_ports(sub_cluster):
    for rm in sub_cluster.rms:
        ports = (8032, 8030, 8033, 8090 if sub_cluster.spec.https else 8088)
        rm.client_address, rm.scheduler_address, rm.admin_address, rm.web_address = (f"{rm.host}:{n}" for n in ports)


def learned(member):
    return [list(each) for each in (member.scheduler_addresses, member.admin_addresses, member.web_addresses)]


def real_addresses(sub_cluster):
    scheme = "https" if sub_cluster.spec.https else "http"
    web = [f"{scheme}://{each}" for each in sub_cluster.web_addresses]
    return [sub_cluster.scheduler_addresses, sub_cluster.admin_addresses, web]
