"""Which submits keep a delegation token alive."""

import json
from types import SimpleNamespace

import pytest

from router.client import launch
from router.core.tokens import InvalidToken
from statestore.backend import Document
from statestore.records import Phase
from tests.rig import fails_with, until
from tests.routing.test_rest import rest_of
from yarnproto import errors, pb, token_formats
from yarnproto.rpc import framing

HOUR_MS = 3_600_000


@pytest.fixture
async def token(rig, monkeypatch):
    """A token of alice's, and a clock that the test sets."""
    tokens, started = rig.server.dispatcher.core.tokens, rig.store.now_ms()
    proto = (await rig.client.call("getDelegationToken", renewer="yarn")).token

    def job(**options):
        context = launch(["sleep", "3600"], **options)
        credentials = pb.CredentialsProto(tokens=[{"alias": "router", "token": proto}]).SerializeToString()
        context.am_container_spec.tokens = b"HDTS\x01" + framing.delimited(credentials)
        return context

    async def at_hour(hour):
        await until(lambda: not rig.federation._background)
        monkeypatch.setattr(rig.store, "now_ms", lambda: started + hour * HOUR_MS)

    async def is_valid_at(*hours):
        """With the router's upkeep at each of these hours."""
        for hour in hours:
            await at_hour(hour)
            await tokens.tend()
        try:
            return bool(await tokens.verified(proto))
        except InvalidToken:
            return False

    return SimpleNamespace(text=token_formats.to_text(proto), job=job, at_hour=at_hour, is_valid_at=is_valid_at)


async def end(rig, application_id):
    await rig.client.kill(application_id)
    await rig.client.report(application_id)
    await rig.until_phase(application_id, Phase.FINISHED)


async def test_a_token_that_no_job_carries_expires(token):
    assert not await token.is_valid_at(20, 25)


async def test_a_new_job_renews_its_token_at_once_whoever_submits_it(rig, token):
    await token.at_hour(23)
    await rig.client.acting_as("bob").submit(token.job())
    assert await token.is_valid_at(25)


async def test_a_job_that_is_submitted_over_rest_keeps_its_token_whatever_else_it_carries(rig, token):
    rest = await rest_of(rig)
    entries = [{"key": "cut short", "value": "AAA"}, {"key": "router", "value": token.text}, {"value": [1]}]
    for tokens in ("no map", {"entry": [7]}, {"entry": entries}):
        spec = {"commands": {"command": "sleep 3600"}, "credentials": {"tokens": tokens}}
        application_id = await rest.submit(**{"am-container-spec": spec})
    assert await token.is_valid_at(20, 40)
    await end(rig, application_id)
    assert not await token.is_valid_at(60, 65)


async def test_a_token_is_renewed_while_one_job_runs_however_many_others_use_it(rig, token):
    jobs = [await rig.client.submit(token.job()) for _ in range(40)]
    long_job = jobs.pop(5)
    for each in jobs:
        await rig.client.kill(each)
    await rig.sweep()
    assert await token.is_valid_at(20, 40, 60)
    assert [each.key for each in await rig.store.read(["carried-tokens"])] == [long_job]
    await end(rig, long_job)
    assert not await token.is_valid_at(80, 85)
    assert not await rig.store.read(["carried-tokens"])


@pytest.mark.parametrize("is_end_seen", [True, False])
async def test_the_id_of_a_finished_job_renews_nothing(rig, token, is_end_seen):
    application_id = await rig.client.submit()
    await (end(rig, application_id) if is_end_seen else rig.direct(rig.east).kill(application_id))
    await token.at_hour(20)
    await rig.client.submit(token.job(), application_id)
    await rig.sweep()
    assert not await token.is_valid_at(21, 25)


async def test_the_id_of_a_running_job_that_lacks_the_token_renews_nothing(rig, token):
    application_id = await rig.client.submit()
    await rig.sweep()
    await token.at_hour(20)
    await rig.client.submit(token.job(), application_id)
    assert not await token.is_valid_at(21, 25)


async def test_a_refused_submit_renews_nothing(rig, token):
    await token.at_hour(20)
    with fails_with(errors.YARN, "tags"):
        await rig.client.submit(token.job(tags=map(str, range(50))))
    assert not await token.is_valid_at(21, 25)


async def test_a_job_whose_submit_was_never_answered_keeps_its_token(rig, token):
    rig.east.replies_to_drop["submitApplication"] = 1_000_000
    with fails_with(errors.STANDBY):
        await rig.client.submit(token.job())
    assert await token.is_valid_at(20, 40)


async def test_a_grant_that_names_its_applications_itself_is_still_renewed(rig, token):
    application_id = await rig.client.submit()
    (stored,) = await rig.store.read(["token"])
    body = json.dumps(json.loads(stored.body) | {"applications": [application_id]}).encode()
    assert await rig.store.put(Document("token", stored.key, stored.version + 1, body), stored.version)
    assert await token.is_valid_at(20, 40)
