"""The real `useStream` in Chromium, on a page of another origin, for our graphs and theirs."""

import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from stepstream.server import EXPOSED_HEADERS, create_app
from tests.langgraph.protocol import graphs, their_graphs
from tests.server.support import serving, until
from tests.servers import find_program, node_environment

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent / "browser"
PATIENCE_MS = 20_000
PAGE = '<!doctype html><div id="root"></div><script src="/chat.js"></script>'


@pytest.fixture(scope="module")
def site():
    env = node_environment()
    if not (HERE / "node_modules/esbuild").exists():
        subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=HERE, env=env, check=True)
    bundle = [HERE / "node_modules/.bin/esbuild", "chat.jsx", "--bundle", "--jsx=automatic"]
    script = subprocess.check_output(bundle, cwd=HERE, env=env)
    routes = [
        Route("/", HTMLResponse(PAGE)),
        Route("/chat.js", Response(script, media_type="text/javascript; charset=utf-8")),
    ]
    with serving(Starlette(routes=routes)) as client:
        yield client.url


@pytest.fixture(scope="module")
def server(site):
    app = create_app(
        graphs.GRAPHS | their_graphs.GRAPHS,
        store=":memory:",
        auth=lambda request: request.headers.get("x-user"),
    )
    everything = {"allow_methods": ["*"], "allow_headers": ["*"]}
    app.add_middleware(
        CORSMiddleware, allow_origins=[site], expose_headers=EXPOSED_HEADERS, **everything
    )
    with serving(app, headers={"x-user": "ada"}) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser
        browser.close()


class ChatPage:
    def __init__(self, page, url, server):
        self.page, self._url, self._server = page, url, server

    def open(self, options=""):
        self.page.goto(self._url + options)

    @property
    def thread(self):
        return parse_qs(urlsplit(self.page.url).query)["thread"][0]

    def press(self, name, text=None, on=None):
        if text is not None:
            self.page.locator("input").fill(text)
        within = self.page if on is None else self.page.locator("li").nth(on)
        within.get_by_role("button", name=name).click()

    def shows(self, *texts, is_busy=False):
        expect(self.page.locator("p.human, p.ai")).to_have_text(texts, timeout=PATIENCE_MS)
        busy = str(is_busy).lower()
        expect(self.page.locator("main")).to_have_attribute("aria-busy", busy, timeout=PATIENCE_MS)
        expect(self.page.locator("p.human, p.ai")).to_have_text(texts)

    def statuses(self):
        runs = self._server.get(f"/langgraph/threads/{self.thread}/runs").json()
        return [run["status"] for run in runs]


@pytest.fixture
def ui(browser, site, server, chat):
    """Every test also checks that no script has failed, and no request was refused."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("response", lambda reply: reply.status >= 400 and faults.append(reply.url))
    yield ChatPage(page, f"{site}/?api={server.url}/langgraph&graph={chat}", server)
    page.close()
    assert [fault for fault in faults if "favicon" not in fault] == []


def test_edits_and_regenerations(ui, whose):
    ui.open()
    ui.press("Send", "one")
    ui.shows("one", "Reply 1 to one")
    ui.press("Send", "two")
    ui.shows("one", "Reply 1 to one", "two", "Reply 1 to two")
    for count in (2, 3):
        ui.press("Regenerate", on=3)
        ui.shows("one", "Reply 1 to one", "two", f"Reply {count} to two")
        if not whose:  # LangGraph nests each further regeneration in the one before
            expect(ui.page.locator(".branch")).to_have_text(f"{count} of {count}")
    ui.press("Edit", "uno", on=0)
    ui.shows("uno", "Reply 1 to uno")
    ui.page.reload()
    ui.shows("uno", "Reply 1 to uno")
    ui.press("2 of 2", on=0)
    ui.shows("one", "Reply 1 to one", "two", "Reply 3 to two")
    ui.press("Send", "three")
    until(lambda: ui.page.wait_for_timeout(1) or ui.statuses() == ["success"] * 6)
    ui.page.reload()  # which shows the newest branch of the first fork
    ui.press("2 of 2", on=0)
    ui.shows("one", "Reply 1 to one", "two", "Reply 3 to two", "three", "Reply 1 to three")


def test_an_approval_after_a_reload(ui, whose):
    asking = ["pay"] if whose else ["pay", "Paying."]
    ui.open()
    ui.press("Send", "pay")
    ui.shows(*asking)
    expect(ui.page.get_by_role("button", name="Approve 5")).to_be_visible()
    ui.page.reload()
    ui.press("Approve 5")
    ui.shows(*asking, "Done: Paid 5.")
    expect(ui.page.get_by_role("button", name="Approve")).to_have_count(0)


@pytest.mark.parametrize("options", ["", "&rejoin"], ids=["by leaving", "by a request"])
def test_stop(ui, whose, options):
    ui.open(options)
    ui.press("Send", "slow")
    ui.shows("slow", "Once", is_busy=True)
    ui.press("Stop")
    until(lambda: ui.page.wait_for_timeout(1) or ui.statuses() == ["interrupted"])
    ui.press("Send", "go on")
    kept = ["slow"] if whose else ["slow", "Once"]
    ui.shows(*kept, "go on", "Reply 1 to go on")
    expect(ui.page.get_by_role("alert")).to_have_count(0)


def test_a_reload_in_mid_reply(ui):
    ui.open("&rejoin")
    ui.press("Send", "slow")
    ui.shows("slow", "Once", is_busy=True)
    ui.page.reload()
    ui.shows("slow", "Once", is_busy=True)
    graphs.released.add(ui.thread)
    ui.shows("slow", "Once upon a time")
    assert ui.statuses() == ["success"]
