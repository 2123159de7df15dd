import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from policies.parsing import BUILT_IN, MAX_RULES, parse
from router.client import launch
from router.core import policy_in_force
from router.core.policy_in_force import PolicyInForce
from statestore.records import PolicyVersion
from statestore.store import MEMBERS, ONLY, POLICY
from tests.commands import one_line_error, yarn_router
from tests.rig import fails_with, until
from yarnproto import errors, pb

TO_WEST = "[[rule]]\nname = 'west only'\ntargets = ['west']\n"


async def apply(rig, text, *flags, expect=0):
    (rig.directory / "policy.toml").write_text(text)
    return await rig.command("policy", "apply", rig.directory / "policy.toml", *flags, expect=expect)


async def test_apply_history_rollback_and_why(rig):
    other = await rig.start_router()
    before = await rig.client.submit()
    assert "+targets = ['west']\nVersion 1 is in force." in await apply(rig, TO_WEST, "--comment", "move")
    await until(lambda: other.dispatcher.federation.policy.version == 1)
    after = await rig.driver(other.rpc).submit()
    assert (rig.starts(before), rig.starts(after)) == ({"east": 1}, {"west": 1})
    why = json.loads(await rig.command("app", "why", after, "--json"))
    assert (why["rule"], why["policy_version"], list(why["scores"])) == ("west only", 1, ["west"])
    assert why["rejected"] == {"east": "not among the rule's targets"}
    assert "did you mean 'west'" in await apply(rig, TO_WEST.replace("['west']", "['wets']"), expect=1)
    assert "Somebody else" in await apply(rig, "[[rule]]", "--if-version", "0", expect=1)
    assert await rig.command("policy", "show") == TO_WEST
    await rig.command("policy", "rollback")
    history = json.loads(await rig.command("policy", "history", "--json"))
    assert [(each["version"], each["comment"]) for each in history] == [(2, "rollback to version 0"), (1, "move")]
    assert rig.starts(await rig.client.submit()) == {"east": 1}


async def test_explain_and_replay_submit_nothing(rig):
    await rig.client.submit(launch(["x"], queue="default", memory_mb=4096))
    await rig.sweep()
    file = rig.directory / "new.toml"
    file.write_text(TO_WEST + "match = { min_size = { memory = 4096 } }")
    (row,) = (await rig.command("policy", "replay", file)).splitlines()[1:]
    assert row.split() == ["1", "(no", "rule)", "east", "west", "only", "west"]
    assert "sub-cluster     west" in await rig.command("policy", "explain", "--file", file, "--memory", "5000")
    assert "last resort: has no resource yarn.io/gpu" in await rig.command(
        "policy", "explain", "--resource", "yarn.io/gpu=1"
    )
    assert len(rig.east.cluster.starts) == 1


async def test_the_admin_token_works_on_every_router_and_can_be_replaced(rig, tmp_path):
    token_file = rig.directory / "admin-token"
    old_file = tmp_path / "old"
    old_file.write_text(token_file.read_text())
    assert token_file.stat().st_mode & 0o077 == 0
    assert token_file.read_text().strip() not in repr(await rig.store.read(None))
    other = await rig.start_router(state_dir=tmp_path / "elsewhere", store=f"sqlite:///{rig.directory}/state.db")
    show = ("policy", "show", "--router", other.grpc, "--token-file")
    await asyncio.to_thread(yarn_router, *show, old_file)
    environment = {"YARN_ROUTER_STATE_DIR": str(rig.directory)}
    await asyncio.to_thread(yarn_router, "store", "replace-token", env=environment)
    await other.dispatcher.federation.refresh()
    assert "admin token" in await asyncio.to_thread(one_line_error, *show, old_file)
    await asyncio.to_thread(yarn_router, *show, token_file)


async def test_a_stored_policy_that_cannot_be_read_does_not_replace_a_good_one(rig):
    for version, text in enumerate((TO_WEST, "unknown = 1"), start=1):
        await rig.set_policy(text, version)
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    with fails_with(errors.STANDBY, "cannot read the policy"):
        await rig.driver((await rig.start_router()).rpc).submit()


async def test_a_burst_does_not_pile_onto_one_member(empty_rig):
    for name in "ab":
        await empty_rig.add(name)
    await empty_rig.start_router(hold_seconds=20)
    await asyncio.gather(*(empty_rig.client.submit(launch(["x"], memory_mb=2048)) for _ in range(40)))
    assert all(15 <= len(rm.cluster.starts) <= 25 for rm in empty_rig.rms.values())


async def test_locality_learns_nodes_and_relaxes_a_request_that_it_cannot_meet(rig):
    await rig.set_policy("[[rule]]\npolicy = 'locality'\nweights = { east = 1e9, west = 1e-9 }")
    await until(lambda: all(member.hosts for member in rig.federation.members))

    async def submit_for(host):
        context = launch(["x"])
        for name in (host, "/default-rack", "*"):
            context.am_container_resource_request.add(
                resource_name=name, capability=context.resource, relax_locality=name == host
            )
        (home,) = rig.starts(application_id := await rig.client.submit(context))
        sent = rig.rms[home].cluster.applications[application_id].context
        return (
            home,
            [(each.resource_name, each.relax_locality) for each in sent.am_container_resource_request][-1:],
            len(sent.am_container_resource_request),
        )

    assert await submit_for("west-1.simulated") == ("west", [("*", False)], 3)
    assert await submit_for("elsewhere") == ("east", [("*", True)], 1)


@pytest.mark.real
async def test_the_example_plug_in_is_installed_and_routes(empty_rig, tmp_path, monkeypatch):
    rig, source = empty_rig, Path(__file__).parents[2] / "docs/example-plugin"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "site", source], check=True)
    await rig.add_standard_members()
    without = await rig.start_router()
    monkeypatch.syspath_prepend(tmp_path / "site")
    rig.server = None
    await rig.start_router()
    for name, price in (("east", "5"), ("west", "2")):
        await rig.store.update(MEMBERS, name, lambda info, price=price: replace(info, labels={"cost": price}))
    text = "[[rule]]\nmatch.user = 'alice'\npolicy = 'cheapest'\nprice_label = 'cost'\n"
    text += "[[rule]]\nmatch.user = 'bob'\npolicy = 'cheapest'\n"
    assert "Expected `float`" in await apply(rig, text + "highest_price = 'low'", expect=1)
    await apply(rig, text)
    with fails_with(errors.YARN, "policy cheapest failed with KeyError"):
        await rig.client.acting_as("bob").submit()
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    await without.dispatcher.federation.refresh()
    with fails_with(errors.YARN, "not installed on this router"):
        await rig.driver(without.rpc).submit()
    assert (
        await rig.client.report(await rig.driver(without.rpc, "carol").submit())
    ).yarn_application_state == pb.RUNNING


async def test_the_most_rules_go_through_while_the_routers_keep_serving(rig, monkeypatch):
    await rig.restart_router(hold_seconds=120)
    other = (await rig.start_router()).dispatcher.federation
    text = "".join(f"[[rule]]\nmatch.user = 'u{number}-*'\n" for number in range(MAX_RULES - 1)) + TO_WEST
    may_go_on = threading.Event()

    def slow_parse(*arguments, **options):
        assert may_go_on.wait(60)
        return parse(*arguments, **options)

    monkeypatch.setattr(policy_in_force, "parse", slow_parse)
    applying = asyncio.create_task(rig.admin("applyPolicy", text=text))
    try:
        await until(lambda: rig.store.get(POLICY, ONLY))
        await rig.federation.refresh()
        assert rig.starts(await rig.client.submit()) == {"east": 1}
        assert not applying.done()
    finally:
        may_go_on.set()
    assert (await applying).new_version == 1
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    await until(lambda: other.policy.version == 1)
    assert list((await rig.admin("setIntent", id="west", intent="cordoned", dry_run=True)).stranded.rules) == [
        "west only"
    ]
    await rig.restart_router()
    assert rig.federation.policy.version == 1


async def test_a_long_policy_that_is_overtaken_never_comes_into_force():
    policy, long = PolicyInForce(BUILT_IN), "#" * 10_000
    for texts in ((long, TO_WEST), (long, f"{long}\n{TO_WEST}")):
        for text in texts:
            policy.follow(newest := PolicyVersion(policy.version + len(text), text, "", 0, ""))
            await asyncio.sleep(0)
        await policy.caught_up()
        assert (policy.version, len(policy.rules.rules)) == (newest.version, 1)
