"""The console in headless Chromium, on simulated RMs."""

import pytest
from playwright.async_api import expect

from router.client import launch
from statestore.records import Intent
from tests.mishaps import deny
from tests.rig import until

pytestmark = pytest.mark.real

HTML_NAME = '<img src=x onerror="console.error(1)"><b>bold</b>'


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


async def go(page, title):
    await page.get_by_role("navigation", name="Pages").get_by_role("link", name=title).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(title)


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def run_drill(page, number, seconds):
    await press(page, "Run a drill")
    dialog = page.get_by_role("dialog")
    await dialog.get_by_label("Sub-cluster").select_option("west")
    await dialog.get_by_label("Seconds").fill(str(seconds))
    await dialog.get_by_label("Reason").fill("practice")
    await press(dialog, "Run")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Drill {number}: evacuate of west")


async def test_a_walk_through_a_failover(empty_rig, console):
    rig = empty_rig
    await rig.add_standard_members()
    standby = await rig.add_standby("east")
    await rig.start_router()
    application_id = await rig.client.submit(launch(["sleep", "3600"], name=HTML_NAME))
    async with console(rig.server) as page:
        notices, main = page.get_by_role("status"), page.get_by_role("main")
        await expect(row(page, "east")).to_contain_text("Healthy")
        await expect(page.locator("rect.bar title")).to_contain_text("east: 1")
        await go(page, "Applications")
        await page.get_by_role("link", name=HTML_NAME).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(HTML_NAME)
        await expect(main.locator("img, h1 b")).to_have_count(0)
        await expect(row(page, "east")).to_contain_text("Chosen")

        await rig.silence("east")
        await expect(notices).to_contain_text("east is not answering")
        await expect(main).to_contain_text("This is the router's summary")
        await go(page, "Queues")
        await expect(row(page, "root.default")).to_contain_text("Stale")
        await go(page, "Nodes")
        await expect(main).to_contain_text("The nodes of east are missing")
        await expect(row(page, "west").first).to_be_visible()
        await go(page, "Overview")
        await expect(row(page, "east")).to_contain_text("Not answering")
        await expect(row(page, "east").get_by_text("Unknown")).to_have_count(4)
        await expect(main).to_contain_text("applications, without east")

        await standby.start()
        await expect(row(page, "east")).to_contain_text(str(standby.address))
        await expect(notices).to_be_empty()
        await page.goto(f"http://{rig.server.http}/cluster/app/{application_id}")
        await expect(main).to_contain_text("Running")
        await expect(page.get_by_role("link", name="Home RM")).to_have_attribute(
            "href", f"http://{standby.web_address}/cluster/app/{application_id}"
        )


async def test_a_user_whom_an_rm_denies_is_told_so_and_sees_none_of_its_figures(rig, console):
    deny(rig.east, "dr.who")
    async with console(rig.server) as page:
        await expect(row(page, "east").get_by_text("Unknown")).to_have_count(4)
        await go(page, "Queues")
        await expect(page.get_by_role("main")).to_contain_text("east: User dr.who (auth:SIMPLE) is not authorized")
        await expect(row(page, "root.default")).to_contain_text("Unknown")


async def test_an_administrator_cordons_and_runs_a_drill(rig, console, token):
    await rig.admin("applyPolicy", text='[[rule]]\nname = "everything"\npolicy = "least-loaded"\n', comment="first")
    async with console(rig.server, "/console/#/policy") as page:
        dialog, main = page.get_by_role("dialog"), page.get_by_role("main")
        await press(main, "Sign in")
        await dialog.get_by_label("Name").fill("olga")
        await dialog.get_by_label("Admin token").fill("wrong")
        await press(dialog, "Sign in")
        await expect(dialog).to_contain_text("not this federation's admin token")
        await dialog.get_by_label("Admin token").fill(token())
        await press(dialog, "Sign in")
        await expect(main.locator("pre")).to_contain_text('name = "everything"')

        await go(page, "Overview")
        await press(page, "Cordon west")
        await expect(dialog).to_contain_text("No rule or queue would be left")
        await dialog.get_by_label("Reason").fill("new disks")
        await press(dialog, "Cordon")
        await expect(row(page, "west")).to_contain_text("Cordoned")
        change = rig.federation.by_id["west"].info.changes[-1]
        assert (change.author, change.reason) == ("olga", "new disks")

        await press(page, "Drain east")
        await expect(dialog).to_contain_text("This would leave no sub-cluster for: rule everything")
        await dialog.get_by_label("Reason").fill("a slip")
        await press(dialog, "Drain")
        await press(dialog, "Cancel")
        await press(page, "Uncordon west")
        await dialog.get_by_label("Reason").fill("done")
        await press(dialog, "Uncordon")
        await expect(row(page, "west")).to_contain_text("Active")
        assert rig.federation.by_id["east"].info.intent == Intent.ACTIVE

        await go(page, "Drills")
        await run_drill(page, 1, seconds=1)
        await expect(row(page, "ran its course")).to_contain_text("Met")
        await expect(main.get_by_role("list")).to_contain_text("The fault has ended.")
        await go(page, "Drills")
        await run_drill(page, 2, seconds=600)
        await press(main, "Abort")
        await dialog.get_by_label("Reason").fill("enough")
        await press(dialog, "Abort")
        await expect(row(page, "ran its course")).to_contain_text("aborted by olga: enough")

        await press(page, "Sign out")
        await expect(main).to_contain_text("This page is for administrators.")

        async def has_no_cookie():
            return not await page.context.cookies()

        await until(has_no_cookie)


async def test_the_keyboard_keeps_its_place_through_updates(rig, console):
    await rig.client.submit(launch(["sleep", "3600"], name="nightly report"))
    await rig.client.submit(launch(["sleep", "3600"], name="something else"))
    async with console(rig.server, "/console/#/applications") as page:
        await expect(row(page, "something else")).to_be_visible()
        await page.keyboard.press("/")
        await page.keyboard.type("NIGHTLY")
        await expect(row(page, "something else")).to_have_count(0)
        for _ in range(5):
            await page.keyboard.press("Tab")
        first = page.get_by_role("link", name="nightly report")
        await expect(first).to_be_focused()
        await rig.client.submit(launch(["sleep", "3600"], name="nightly backup"))
        await expect(row(page, "nightly backup")).to_be_visible()
        await expect(first).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_have_text("nightly report")
        await page.go_back()
        await expect(page.get_by_label("Search")).to_have_value("NIGHTLY")


async def test_it_says_when_the_router_cannot_be_reached(rig, console):
    async with console(rig.server, expected_error="ERR_INTERNET_DISCONNECTED") as page:
        await expect(row(page, "east")).to_be_visible()
        await page.context.set_offline(True)
        await expect(page.get_by_role("status")).to_contain_text("The router is not answering. What you see is stale")
        await expect(row(page, "east")).to_be_visible()
        await page.context.set_offline(False)
        await expect(page.get_by_role("status")).to_be_empty()
