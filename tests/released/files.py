"""The files that release 0.1.0 wrote, and the means to put them back in use."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import redis

FOLDER = Path(__file__).with_name("0.1.0")
EXPORT = FOLDER / "export.jsonl"
NOTES = json.loads((FOLDER / "notes.json").read_bytes())


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def restore(back_end, server):
    """Loads the dump with the server's own means, and gives the store's URL."""
    url = server.new_url()
    if back_end == "redis":
        with redis.Redis.from_url(url) as client:
            for command in json_lines(FOLDER / "redis.jsonl"):
                client.execute_command(*command)
        return url
    dump, owner = (FOLDER / f"{back_end}.sql").read_text(), urlsplit(url).username
    if back_end == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        server.sql(f"SET ROLE {owner}; {dump}" if back_end == "postgresql" else dump, database=owner)
    return url


async def revive_sub_clusters(rig):
    """Starts the RMs again, on other ports. Gives a function that puts those ports into a record's bytes."""
    new_addresses = {"127.0.0.1:8030": "127.0.0.1:8030"}  # a scheduler's, which no router calls
    for name, noted in NOTES["sub_clusters"].items():
        first = await rig.add(name, queues={"default": 0.6, "etl": 0.4})
        first.cluster.timestamp = noted["timestamp"]
        for _ in noted["rms"][1:]:
            await rig.add_standby(name)
        for old, rm in zip(noted["rms"], first.cluster.resource_managers, strict=True):
            new_addresses |= {old["client"]: rm.address, old["admin"]: rm.admin_address, old["web"]: rm.web_address}
    rig.members.clear()  # A router must learn of them from what was stored.
    (rig.directory / "admin-token").write_text(NOTES["admin_token"])
    return lambda body: re.sub(rb"127\.0\.0\.1:\d+", lambda old: str(new_addresses[old[0].decode()]).encode(), body)


def client_file(router):
    """With this router's ports in place of the default ones."""
    text = (FOLDER / "yarn-site.xml").read_text()
    return text.replace("127.0.0.1:8050", router.rpc).replace("127.0.0.1:8089", router.addresses["http"])
