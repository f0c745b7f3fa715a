"""The support chat as the docs run it: under uvicorn, on its scripted model, in Chromium."""

import os
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.support_chat.scripted import BREWING, HELP
from tests import ROOT
from tests.servers import find_program

pytestmark = pytest.mark.slow

PATIENCE_MS = 60_000
PDF = b"%PDF-1.4\n%%EOF\n"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if name != "MODEL"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "examples.support_chat.service:app"]
        command += ["--app-dir", ROOT, "--fd", str(listener.fileno())]
        folder = tmp_path_factory.mktemp("support-chat")
        process = subprocess.Popen(
            command, cwd=folder, env=environment, pass_fds=[listener.fileno()]
        )
        with process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            process.kill()


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, url):
    """A new chat. Every test also checks that no script failed, and that no error is showing."""
    faults = []
    with browser.new_context(reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.goto(url)
        expect(page.locator("#orders li")).to_have_count(3)
        yield page
        expect(page.get_by_role("alert")).to_be_hidden()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def last_reply(page):
    return page.locator(".assistant p").last


def transcript(page):
    """All that the conversation shows, once its run has ended."""
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    return page.get_by_role("log").inner_text()


def check_reload(page):
    before = transcript(page)
    page.reload()
    expect(page.locator(".user").first).to_be_visible()
    assert transcript(page) == before


def test_a_browser_tool_runs_beside_one_of_the_servers(page):
    press(page, "Where is order 1044?")
    expect(last_reply(page)).to_contain_text("due on Friday.")
    expect(page.locator("#orders .shown")).to_contain_text("1044")
    expect(page.locator(".tool.done")).to_have_text(["Show order 1044", "Look up order 1044"])

    say(page, "And 9999?")
    expect(last_reply(page)).to_have_text("There is no order 9999.")
    expect(page.locator(".tool.failed")).to_have_count(2)
    check_reload(page)


def test_an_approval_outlives_a_reload_and_an_edit_takes_its_effect_back(page):
    order = page.locator("#order-1042")
    say(page, "Please return order 1042.")
    expect(page.locator(".approval")).to_contain_text("Return order 1042?")
    check_reload(page)
    expect(order).to_contain_text("Delivered")
    press(page, "Confirm")
    expect(last_reply(page)).to_contain_text("€32 will be refunded.")
    expect(order).to_contain_text("Returning")

    press(page, "Edit")
    expect(page.get_by_label("Message")).to_have_value("Please return order 1042.")
    say(page, "Please return order 1043.")
    press(page, "Decline")
    expect(last_reply(page)).to_contain_text("left the order as it is.")
    expect(page.locator(".returning")).to_have_count(0)
    assert "1042" not in transcript(page)
    check_reload(page)


def test_stop_keeps_what_was_shown_and_the_chat_goes_on(page):
    say(page, "How do I brew green tea?")
    expect(last_reply(page)).to_contain_text("Start with fresh water")
    page.locator("#stop").dispatch_event("click")  # a real click waits for frames, and may be late
    expect(page.locator(".stopped")).to_be_visible()
    shown = last_reply(page).text_content()
    assert BREWING.startswith(shown)
    assert shown != BREWING
    check_reload(page)

    say(page, "Thanks.")
    expect(page.locator(".assistant p")).to_have_text([shown, HELP])


def test_a_reload_joins_a_reply_that_is_streaming(page):
    say(page, "How do I brew green tea?")
    expect(last_reply(page)).to_contain_text("Start with")
    page.reload()
    expect(page.locator(".assistant p")).to_have_text([BREWING])
    expect(page.locator(".user")).to_have_count(1)


def test_a_pdf_reaches_the_model_and_markup_stays_text(page):
    name, text = "<img src=x>.pdf", "<b>Look</b> <script>alert(1)</script> &amp;"
    page.locator("#file").set_input_files(
        {"name": name, "mimeType": "application/pdf", "buffer": PDF}
    )
    expect(page.locator("#attachment")).to_have_text(name)
    say(page, text)
    expect(last_reply(page)).to_contain_text(f"I have {name}, {len(PDF)} bytes.")
    check_reload(page)
    expect(page.locator(".user p")).to_have_text(text)
    expect(page.locator(".user .file")).to_have_text(name)
    expect(page.get_by_role("log").locator("img, b, script")).to_have_count(0)


def test_a_message_that_does_not_arrive_goes_back_to_the_composer(page):
    page.route("**/ag-ui", lambda route: route.abort(), times=1)
    say(page, "Hello.")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("Message")).to_have_value("Hello.")
    press(page, "Send")
    expect(last_reply(page)).to_have_text(HELP)
    expect(page.locator(".user")).to_have_count(1)
