"""What drain, remove and the doctor's canary say and do when things go wrong."""

import json

import pytest

from statestore.records import Intent
from tests.rig import fails_with
from yarnproto import errors


async def test_applications_that_the_rm_hides_from_the_router_still_count(rig):
    rig.east.cluster.handlers["getApplications"] = lambda caller, request: b""
    await rig.direct(rig.east).submit()
    assert "1 left; its RM hides them" in await rig.command("subcluster", "drain", "east", "--timeout", "0.1", expect=1)
    with fails_with(errors.YARN, "still has 1 unfinished"):
        await rig.admin("setIntent", id="east", intent="removed")


async def test_a_silent_members_figures_are_unknown(rig):
    await rig.client.submit()
    rig.east.stop()
    await rig.restart_router()
    east, west = json.loads(await rig.command("subcluster", "list", "--json"))
    assert (east["health"]["running"], west["health"]["running"]) == (None, 3)
    assert (await rig.command("subcluster", "list")).count("unknown") == 4


async def test_a_refused_removal_changes_nothing_or_says_what_it_changed(rig):
    with fails_with(errors.YARN, "still answers"):
        await rig.admin("setIntent", id="east", intent="removed", confirm_stopped=True)
    assert rig.federation.by_id["east"].info.intent == Intent.ACTIVE
    with fails_with(errors.YARN, "It is now cordoned"):
        await rig.admin("setIntent", id="west", intent="removed")
    await rig.silence("east")
    with fails_with(errors.STANDBY, "It is now cordoned"):
        await rig.admin("setIntent", id="east", intent="removed", force=True)


@pytest.mark.parametrize("replies_lost", [2, 10_000])
async def test_a_canary_whose_reply_is_lost_starts_once(rig, replies_lost):
    rig.east.replies_to_drop["submitApplication"] = replies_lost
    await rig.command("doctor", "--canary", "east", "--timeout", "0.1", expect=1)
    assert list(rig.east.cluster.starts.values()) == [1]


async def test_a_canarys_user_must_be_a_short_name(rig):
    said = await rig.command("doctor", "--canary", "east", "--canary-user", "alice@REALM", expect=1)
    assert "is not a user's short name" in said
    assert not rig.east.cluster.applications
