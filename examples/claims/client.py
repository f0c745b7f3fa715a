"""A terminal client for the claims service.

python -m examples.claims.client                                          # file a claim
python -m examples.claims.client --session ID                             # come back to it
REVIEWER_TOKEN=... python -m examples.claims.client --session ID --review
"""

import os
import textwrap
from typing import Any

import click
import httpx2


@click.command()
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The service.")
@click.option("--session", help="The id of a session to continue.")
@click.option("--review", is_flag=True, help="Answer as the reviewer, with REVIEWER_TOKEN.")
def main(url: str, session: str | None, review: bool) -> None:
    """File an insurance claim, or review one."""
    if review and not (session and os.environ.get("REVIEWER_TOKEN")):
        raise click.UsageError("--review needs --session, and REVIEWER_TOKEN in the environment.")
    try:
        with httpx2.Client(base_url=url, timeout=400) as http:
            (judge if review else chat)(http, session or start(http))
    except httpx2.TransportError as error:
        raise click.ClickException(f"No answer from {url}: {error}. Is it running?") from None


def start(http: httpx2.Client) -> str:
    session: str = body_of(http.post("/execute", json={"content": ""}))["session_id"]
    click.echo(f"To come back later, pass --session {session}")
    return session


def chat(http: httpx2.Client, session: str) -> None:
    show_chat(http, session)
    while status_of(http, session) == "collecting":
        text = click.prompt("You")
        show_reply(http.post("/execute", json={"session_id": session, "content": text}))


def judge(http: httpx2.Client, session: str) -> None:
    show_chat(http, session)
    http.headers["Authorization"] = f"Bearer {os.environ['REVIEWER_TOKEN']}"
    while status_of(http, session) == "in_review":
        text = click.prompt("Approve or reject")
        show_reply(http.post(f"/session/{session}/review", json={"content": text}))


def status_of(http: httpx2.Client, session: str) -> str:
    return str(body_of(http.get(f"/session/{session}"))["state"]["status"])


def show_chat(http: httpx2.Client, session: str) -> None:
    for line in body_of(http.get(f"/session/{session}"))["chat"]:
        text = printable(line["content"])
        click.echo(textwrap.indent(text, "> ") if line["role"] == "user" else text)


def show_reply(response: httpx2.Response) -> None:
    is_worth_another_try = response.status_code in (409, 422, 502)
    text = response.json()["detail"] if is_worth_another_try else body_of(response)["response"]
    click.echo(printable(text))


def body_of(response: httpx2.Response) -> Any:
    if not response.is_success:
        raise click.ClickException(f"The service answered {response.status_code}: {response.text}")
    return response.json()


def printable(text: str) -> str:
    """Without control characters, with which a claimant could redraw a reviewer's screen."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


if __name__ == "__main__":
    main()
