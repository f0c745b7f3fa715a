"""The inspector, in headless Chromium, against a real server process."""

import os
import re
import signal
from itertools import combinations
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from stepstream.server import create_app
from stepstream.server.http import limits
from tests.server import inspected
from tests.server.inspected import MARKUP
from tests.server.support import Process, finish, serving
from tests.servers import find_program

pytestmark = pytest.mark.slow

GRAPHS = ("speaker", "stumbler", "markup", "court", "fan", "flood", "counter", "tangled", "clerk")
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    graphs = [f"tests/server/inspected.py:{name}" for name in GRAPHS]
    options = ["--inspect", "--store", tmp_path_factory.mktemp("inspector") / "runs.db"]
    env = os.environ | {"PACE": "0"}
    with Process("examples/showcase.py:briefing", *graphs, *options, env=env) as process:
        yield process


@pytest.fixture(scope="module")
def tab():
    chromium = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 900, "height": 560}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


@pytest.fixture
def page(tab):
    """Every test also checks that no script failed, and that the page broke none of its policy."""
    faults = []

    def on_error(error):
        faults.append(error.stack)

    def on_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    tab.on("pageerror", on_error)
    tab.on("console", on_message)
    yield tab
    tab.remove_listener("pageerror", on_error)
    tab.remove_listener("console", on_message)
    assert faults == []


def visit(page, server, **address):
    page.goto(f"{server.url}/inspector#{urlencode(address)}")
    expect(page.locator("#graph-name")).to_have_text(address["graph"])


def press(page, name):
    """Cheaper than a real click, which waits for frames to see that the button has settled."""
    page.locator(f'button:is(:text-is("{name}"), [aria-label="{name}"]):visible').dispatch_event(
        "click"
    )


def run(page, server, graph, **fields):
    visit(page, server, graph=graph)
    for name, value in fields.items():
        page.get_by_label(name, exact=True).fill(str(value))
    press(page, "Run")


def reaches(page, status):
    page.locator(f"#status[data-status={status}]").wait_for()


def node(page, path):
    return page.locator(f'[data-node="{path}"]')


def changes(page, field):
    rows = page.locator(f"[data-field={field}] .change")
    return rows.evaluate_all("rows => rows.map(row => row.dataset.sign + row.textContent)")


def test_the_showcase_runs_to_its_end_and_no_request_leaves_the_server(page, server):
    visit(page, server, graph="briefing")
    expect(page.get_by_label("topic")).to_have_value("Tidal power")
    page.get_by_label("angles", exact=True).fill('["cost", "noise"]')
    page.get_by_role("button", name="Run", exact=True).click()

    expect(page.locator(".prompt")).to_contain_text("Publish the briefing on Tidal power?")
    expect(node(page, "publish")).to_have_attribute("data-state", "waiting")
    expect(node(page, "write").locator(".count")).to_have_text("\N{MULTIPLICATION SIGN}2")
    expect(page.locator(".edge:not(.taken)")).to_have_attribute("data-source", "publish")
    page.get_by_role("button", name="Yes").click()

    reaches(page, "completed")
    assert changes(page, "published") == ["-false", "+true"]
    press(page, "Step 2")
    expect(page.locator(".ran")).to_contain_text("After outline, research")
    assert changes(page, "notes") == ["+[0]4 sources on cost", "+[1]5 sources on noise"]
    urls = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert f"{server.url}/inspector/static/main.js" in urls
    assert [url for url in urls if not url.startswith(f"{server.url}/")] == []


def test_markup_and_blank_lines_stay_text(page, server):
    run(page, server, "markup")
    reaches(page, "waiting")
    assert page.locator(".message p").inner_text() == MARKUP
    assert page.locator(".custom .string").inner_text() == MARKUP
    assert page.locator("[data-field=text] [data-sign='+'] .string").inner_text() == MARKUP
    assert page.locator(".prompt .string").inner_text() == MARKUP
    expect(page.locator(".node .name").first).to_have_text("<b>bold</b>")
    assert page.locator("main img, main script").count() == 0

    page.locator(".prompt textarea").fill(MARKUP)
    press(page, "Answer")
    reaches(page, "failed")
    expect(page.locator(".prompt h3")).to_have_text("ValueError in ask")
    assert page.locator(".prompt .string").inner_text() == MARKUP
    expect(node(page, "ask")).to_have_attribute("data-state", "failed")


def test_a_retried_attempts_text_is_withdrawn(page, server, tmp_path):
    run(page, server, "stumbler", gate=tmp_path / "open")
    expect(page.locator(".message p")).to_have_text(["try 1"])
    (tmp_path / "open").touch()
    reaches(page, "completed")
    expect(page.locator(".message p")).to_have_text(["try 2"])
    assert "ConnectionError: hung up" in page.locator(".task").get_attribute("title")


def test_a_run_is_followed_through_a_reload_and_a_killed_server(page, server, tmp_path):
    run(page, server, "speaker", gate=tmp_path / "open")
    expect(page.locator(".streaming p")).to_have_text(["Hello,"])
    page.reload()
    expect(page.locator(".streaming p")).to_have_text(["Hello,"])
    expect(node(page, "speak")).to_have_attribute("data-state", "running")

    server.stop(signal.SIGKILL)
    expect(page.locator("#offline")).to_be_visible()
    (tmp_path / "open").touch()
    server.start()
    reaches(page, "completed")
    expect(page.locator(".message p")).to_have_text(["Hello, world"])
    expect(page.locator("#offline")).to_be_hidden()


def test_a_fan_out_is_counted_and_can_be_cancelled_and_continued(page, server, tmp_path):
    run(page, server, "fan", gate=tmp_path / "open")
    for path in ("each:one", "each:one/wait"):
        expect(node(page, path).locator(".count")).to_have_text("2/3")
        expect(node(page, path)).to_have_attribute("data-state", "running")
    press(page, "Cancel")
    reaches(page, "cancelled")
    assert page.locator("[data-state=running]").count() == 0

    (tmp_path / "open").touch()
    press(page, "Continue")
    reaches(page, "completed")
    expect(node(page, "each:one").locator(".count")).to_have_text("\N{MULTIPLICATION SIGN}3")


def test_a_question_gets_a_form_and_a_wrong_answer_leaves_it_open(page, server):
    run(page, server, "court")
    page.get_by_label("grade").select_option("fail")
    for wrong, complaint in (("1,5", "amount is not valid JSON"), ('"many"', "verdict")):
        page.get_by_label("amount").fill(wrong)
        press(page, "Answer")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.get_by_label("amount").fill(str(2**70 + 1))
    press(page, "Answer")
    reaches(page, "completed")
    assert changes(page, "text") == ['-""', f"+fail {2**70 + 1} none"]
    assert changes(page, "size") == ["-3", f"+{2**70 + 1}"]


def test_an_agent_takes_a_message_and_its_tool_call_is_approved(page, server):
    run(page, server, "clerk", messages="Refund order 7.")
    expect(page.locator(".tool_call p")).to_have_text('{"order":7}')
    press(page, "Yes")
    reaches(page, "completed")
    expect(page.locator(".message p").last).to_have_text("It is refunded.")
    state = server.client.get(f"/threads/{page.locator('#thread-id').inner_text()}").json()["state"]
    first, _, result, _ = state["messages"]
    assert (first["role"], first["content"]) == ("user", "Refund order 7.")
    assert result["content"] == "Paid."


def test_an_earlier_thread_is_opened_forked_and_edited(page, server):
    thread = "a/b #?%&<i>"
    finish(server.client, "counter", input={"size": 30}, thread=thread)
    visit(page, server, graph="counter")
    page.get_by_role("link", name=thread).click()
    press(page, "Earlier")
    press(page, "Step 2")
    expect(page.locator(".change")).to_have_text(["[1]n2"])
    press(page, "Fork from here")
    reaches(page, "paused")

    page.get_by_label("size").fill("4")
    press(page, "Update state")
    expect(page.locator(".change")).to_have_text(["30", "4"])
    press(page, "Continue")
    reaches(page, "completed")
    expect(page.locator(".edge[data-source=count][data-target=count]")).to_have_count(1)
    listed = server.client.get("/threads", params={"graph": "counter"}).json()["threads"]
    [fork] = [info["thread"] for info in listed if info["thread"] != thread]
    assert server.client.get(f"/threads/{fork}").json()["state"]["log"] == ["n1", "n2", "n3", "n4"]


def test_every_step_is_reached_when_each_state_fills_a_page(page, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 1)
    app = create_app({"counter": inspected.counter}, store=":memory:", inspect=True)
    with serving(app) as client:
        thread = finish(client, "counter", input={"size": 5})["thread"]
        visit(page, client, graph="counter", thread=thread)
        expect(page.locator(".change")).to_have_text(["[4]n5"])
        for step in (3, 1):
            press(page, "Earlier")
            press(page, f"Step {step}")
            expect(page.locator(".change")).to_have_text([f"[{step - 1}]n{step}"])
        page.goto("about:blank")


def test_nodes_keep_apart_and_subgraphs_hold_theirs(page, server):
    visit(page, server, graph="tangled")
    boxes = dict(
        page.locator(".node").evaluate_all(
            "all => all.map(n => [n.dataset.node, n.getBoundingClientRect().toJSON()])"
        )
    )
    assert len(boxes) == 10
    for (name, a), (other, b) in combinations(sorted(boxes.items()), 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        if other.startswith(f"{name}/"):
            assert (across, down) == pytest.approx((b["width"], b["height"]), abs=0.1), other
        else:
            assert across < 0 or down < 0, (name, other)
    tops = [boxes[name]["top"] for name in ("sort", "left", "inner", "merge", "check")]
    assert tops == sorted(set(tops))


def test_the_page_stays_small_on_5000_tasks_and_100000_parts(page, server):
    run(page, server, "flood", size=5000)
    reaches(page, "completed")
    expect(page.locator("#task-count")).to_contain_text("5,001 tasks")
    assert int(re.sub(r"\D", "", page.locator("#part-count").inner_text())) > 100_000
    assert page.locator("*").count() < 1500
    shown = page.locator(".message p").text_content()
    assert (len(shown), shown[-12:]) == (20_000, "79998 79999 ")
    expect(page.locator(".task .label").last).to_have_text("chatter")
    page.locator("#timeline").evaluate("timeline => timeline.scrollTo(0, 0)")
    expect(page.locator(".task .label").first).to_have_text("each:one:0")


def test_it_works_under_a_prefix_and_behind_a_token(page):
    graphs = {"speaker": inspected.speaker}
    app = create_app(graphs, store=":memory:", token="a+b/c=", inspect=True)
    with serving(Starlette(routes=[Mount("/tools/ai", app)], lifespan=app.lifespan)) as client:
        assert client.get("/tools/ai/inspector/graphs").status_code == 401
        page.goto(f"{client.url}/tools/ai/inspector/#token=wrong")
        expect(page.get_by_text("That token was refused.")).to_be_visible()
        assert "wrong" not in page.url
        page.get_by_label("Token").fill("a+b/c=")
        press(page, "Connect")
        page.locator(".node").wait_for()
        press(page, "Run")
        reaches(page, "completed")
        expect(page.locator(".message p")).to_have_text("Hello, world")
        page.goto("about:blank")


def test_the_page_has_a_strict_policy_and_is_served_only_on_request(server):
    policy = server.client.get("/inspector").headers["content-security-policy"]
    directives = dict(directive.split(" ", 1) for directive in policy.split("; "))
    assert directives["default-src"] == directives["frame-ancestors"] == "'none'"
    assert set(directives.values()) == {"'none'", "'self'", "'script'"}
    assert server.client.get("/inspector/static/serving.py").status_code == 404
    with serving(create_app({"speaker": inspected.speaker}, store=":memory:")) as client:
        assert client.get("/inspector").status_code == 404
