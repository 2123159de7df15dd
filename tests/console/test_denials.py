"""What the router has learned of a sub-cluster is not shown to a user whom its RM denies."""

import pytest

from tests.mishaps import answer_with, deny
from yarnproto import errors
from yarnproto.errors import HadoopError


async def get(http, page, user, **options):
    async with http.get(f"/console/api/{page}", params={"user.name": user}, **options) as response:
        assert response.status == 200
        return await response.json()


def members_in(queues):
    return {part["member"] for queue in queues["queues"] for part in queue["parts"]}


async def test_queues_are_kept_from_a_denied_user_even_once_the_rm_is_silent(rig, http):
    deny(rig.east, "bob")
    queues = await get(http, "queues", "bob")
    assert members_in(queues) == {"west"}
    assert queues["problems"] == (await get(http, "nodes", "bob"))["problems"]
    assert queues["problems"][0].startswith("east: User bob")
    await rig.silence("east")
    assert members_in(await get(http, "queues", "bob")) == {"west"}
    assert members_in(await get(http, "queues", "alice")) == {"east", "west"}


@pytest.mark.parametrize("class_name", [errors.RETRIABLE, errors.YARN])
async def test_nothing_stands_in_for_an_rm_that_is_there(rig, http, class_name):
    answer_with(rig.east, HadoopError(class_name, "not now"))
    queues = await get(http, "queues", "bob")
    assert (members_in(queues), queues["missing"]) == ({"west"}, ["east"])
    assert queues["problems"][0].startswith("east: ")


async def test_the_overview_has_no_figures_for_a_denied_user(rig, http, token):
    async def nodes(user, **options):
        return [member.get("nodes") for member in (await get(http, "status", user, **options))["members"]]

    deny(rig.east, "bob")
    assert await nodes("bob") == [None, 4]
    assert await nodes("alice") == await nodes("bob", headers={"Authorization": f"Bearer {token()}"}) == [1000, 4]
