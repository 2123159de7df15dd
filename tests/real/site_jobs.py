"""Giving a job on a site its input, and seeing where and how it runs."""

import re
import urllib.request
from urllib.parse import urlencode

from localrouter.driver import Driver
from router.client import YarnClient
from tests.real.helpers import reports_by_member
from tests.real.site import PATIENCE, USERS
from yarnproto import pb

TEXT = "to be or not to be"
COUNTS = ["be", "2", "not", "1", "or", "1", "to", "2"]


def input_of(site, user, tmp_path):
    """A new directory on HDFS that has a file named input."""
    directory = f"/user/{user}/{tmp_path.name}"
    site.hadoop.hdfs.write(f"{directory}/input", TEXT, user=user)
    return directory


def page(url):
    """Where the redirects ended, and the body."""
    with urllib.request.urlopen(url, timeout=PATIENCE) as reply:
        return reply.url, reply.read().decode()


def through_router(site, application_id, user, path="", **query):
    parameters = urlencode({"user.name": user, **query})
    return page(f"http://{site.router.addresses['http']}/proxy/{application_id}/{path}?{parameters}")


async def by_both_proxies(site, application_id, user, path="", **query):
    """The page below the report's tracking URL, and below the router's /proxy."""
    with Driver(site.router.rpc, user) as driver:
        tracking_url = (await driver.report(application_id)).trackingUrl
    at_rm = tracking_url + path + (f"?{urlencode(query)}" if query else "")
    return page(at_rm), through_router(site, application_id, user, path, **query)


def relayed(site, home):
    _, metrics = page(f"http://{site.router.addresses['http']}/metrics")
    found = re.search(rf'^yarn_router_relay_connections{{sub_cluster="{home}"}} (\S+)', metrics, re.MULTILINE)
    return float(found[1]) if found else 0


async def assert_succeeded_on(site, home, application_id):
    report = (await reports_by_member(site.hadoop))[home][application_id]
    assert (report.user, report.final_application_status) == (USERS[home], pb.APP_SUCCEEDED)


def final_report(site, application_id):
    """Waits for it, because not every client waits for its master to sign off."""
    with YarnClient(site.router.grpc, USERS["east"]) as yarn:
        return yarn.wait(application_id, PATIENCE)
