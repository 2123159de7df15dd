"""A master's page in headless Chromium, in the tab in which an administrator has signed in to the console."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from router.frontends.web_proxy import handler
from statestore.records import Intent
from tests.console.test_browser import press
from tests.masters import ROUTER_HOST, Site

pytestmark = pytest.mark.real

PAGE = """<!doctype html><h1>no script</h1><script>
const { token } = JSON.parse(sessionStorage.getItem("yarn-router.sign-in")) ?? { token: "no token" };
fetch("ROUTER/console/api/setIntent", {
  method: "POST",
  headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
  body: JSON.stringify({ id: "east", intent: "cordoned", reason: "by a master", force: true }),
}).catch(() => {}).then(() => (document.querySelector("h1").textContent = token));
</script>"""


@pytest.mark.parametrize("shown", ["by the RM", "in the sandbox", "with the sandbox taken away"])
async def test_a_masters_script_gets_neither_the_token_nor_the_api(empty_rig, browser, token, monkeypatch, shown):
    """The last case shows that this script would get both."""

    async def users_code(request):
        return web.Response(text=PAGE.replace("ROUTER", site.router), content_type="text/html")

    if shown == "with the sandbox taken away":
        monkeypatch.delitem(handler._OWN_HEADERS, "Content-Security-Policy")
    async with Site(empty_rig) as site, await browser.new_context() as context:
        await site.start()
        master = await site.master(users_code, accepts=None if shown == "by the RM" else [ROUTER_HOST])
        page = await context.new_page()
        await page.goto(f"{site.router}/console/#/policy")
        await press(page.get_by_role("main"), "Sign in")
        dialog = page.get_by_role("dialog")
        await dialog.get_by_label("Name").fill("olga")
        await dialog.get_by_label("Admin token").fill(token())
        await press(dialog, "Sign in")
        await expect(page.get_by_role("button", name="Sign out")).to_be_visible()

        await page.goto(f"{site.router}/proxy/{master.id}/")
        origin, heading, intent = {
            "by the RM": (f"http://{site.rms[0].web_address}", "no token", Intent.ACTIVE),
            "in the sandbox": ("null", "no script", Intent.ACTIVE),
            "with the sandbox taken away": (site.router, token(), Intent.CORDONED),
        }[shown]
        await expect(page.get_by_role("heading")).to_have_text(heading)
        assert await page.evaluate("origin") == origin
        await empty_rig.federation.refresh()
        assert empty_rig.federation.by_id["east"].info.intent == intent
