"""`langgraph.json` as people save it, and its keys one at a time."""

import os

import httpx
import pytest

from stepstream import StepstreamError
from stepstream.langgraph.project import Project

AUTH = """
from langgraph_sdk import Auth
auth = Auth()
@auth.authenticate
def who(headers):
    return {"identity": "guest", "is_authenticated": False} if b"x-guest" in headers else (
        headers.get(b"x-user", b"").decode()
    )
"""
WEB = """
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
app = Starlette()
app.add_route("/page", lambda request: PlainTextResponse("page"))
app.add_route("/threads/mine", lambda request: PlainTextResponse("mine"))
def teapot(app):
    async def call(scope, receive, send):
        await (PlainTextResponse("", 418) if b"tea" in scope["query_string"] else app)(
            scope, receive, send
        )
    return call
app.add_middleware(teapot)
"""
WITH_AUTH = {"auth": {"path": "./guard.py:auth"}}


async def statuses(file, *requests, peer="127.0.0.1", headers=None, **options):
    site = Project(file).create_app(store=":memory:", **options)
    transport = httpx.ASGITransport(site, client=(peer, 1))
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers)
    async with site.lifespan(), client:
        sent = [await client.request(*each.split(), json={}) for each in requests]
    return [response.status_code for response in sent]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_takes_a_file_from_windows(write, encoding):
    text = '{\r\n"graphs": {"é": ".\\\\agent.py:graph"}, "env": ".env", "name": "x"}\r\n'
    file = write({"langgraph.json": text.encode(encoding), ".env": "\ufeffSHOP='a b'\r\n"})
    assert list(Project(file).graphs()) == ["é"]
    assert os.environ["SHOP"] == "a b"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{\n"graphs": {},\n}', "line 3, column 1: .*Remove the comma"),
        ("{\n  // ours\n}", "line 2, column 3: .*Remove the comment"),
        ('{"auth": {}, "auth": null}', "auth: This key is there twice"),
        (b'{\n"graphs": "\xe9"}', "line 2: This is not UTF-8"),
        ("[]", "must hold an object"),
        ("{}", "missing required field `graphs`"),
    ],
)
def test_a_fault_in_the_text_is_placed(write, text, fault):
    with pytest.raises(StepstreamError, match=fault):
        Project(write({"langgraph.json": text}))


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"Auht": {}}, "Auht: .*Did you mean 'auth'"),
        ({"disable_store": True}, "disable_store: .*Put it in `auth` or `http`"),
        ({"http": {"disable_stores": True}}, "http: .*`disable_stores`"),
        ({"http": {"disable_store": "true"}}, "http.disable_store: Expected `bool`"),
        ({"encryption": {"path": "./a.py:b"}}, "encryption: .*STEPSTREAM_KEY"),
        ({"checkpointer": {"serde": {"pickle_fallback": False}}}, "checkpointer.serde: "),
        ({"graphs": {"a": "./agent.py:graph", "b": {"path": 1}}}, "graphs.b.path: Expected `str`"),
        ({"graphs": {"a": "./agent.py"}}, "graphs.a: Name a file and a variable"),
        ({"graphs": {"a": "./agnet.py:graph"}}, "graphs.a: There is no Python file .*agnet.py"),
        ({"graphs": {"a": "./agent.py:grahp"}}, "graphs.a: .*Did you mean 'graph'"),
        ({"graphs": {"a": "./agent.py:START"}}, "graphs.a: .*a LangGraph graph"),
        ({"graphs": {"a": "./agent.ts:graph"}}, "graphs.a: .*no JavaScript"),
        ({"dependencies": [".", "./lib"]}, r"dependencies\[1\]: There is no"),
        ({"auth": {"path": "./agent.py:graph"}}, "auth.path: This must be a langgraph_sdk.Auth"),
        ({"http": {"app": "./agent.py:graph"}}, "http.app: This must be a Starlette"),
        ({"store": {"index": {"embed": "./agent.py:START"}}}, "store.index.embed: "),
    ],
)
def test_a_wrong_key_is_named(write, keys, fault):
    with pytest.raises(StepstreamError, match=f"langgraph.json, {fault}"):
        Project(write(**keys)).create_app(store=":memory:")


@pytest.mark.parametrize(
    ("code", "options", "fault"),
    [
        (AUTH.partition("@")[0], {}, "no @auth.authenticate"),
        (AUTH.replace("(headers)", "(headers, body)"), {}, "takes `body`"),
        (AUTH + "@auth.on(resources='runs')\nasync def h(ctx, value): ...", {}, "never be called"),
        (AUTH, {"auth": lambda request: "ada"}, "leave out --auth"),
    ],
)
def test_an_auth_that_cannot_be_honoured_is_refused(write, code, options, fault):
    with pytest.raises(StepstreamError, match=fault):
        Project(write({"guard.py": code}, **WITH_AUTH)).create_app(store=":memory:", **options)


def test_files_of_one_name_and_flat_packages_are_imported(write):
    graph = "from agent import graph as base\ngraph = base.compile(name={})\n"
    files = {"a/flow.py": graph.format("'a'"), "b/flow.py": graph.format("'b'") + "second = graph"}
    files |= {"lib/pkg/__init__.py": "NAME = 'c'", "token.py": graph.format("'d'")}
    files["lib/pkg/flow.py"] = "from pkg import NAME\nfrom . import NAME\n" + graph.format("NAME")
    graphs = {"a": "./a/flow.py:graph", "b": "./b/flow.py:second", "c": "./lib/pkg/flow.py:graph"}
    graphs["d"] = "./token.py:graph"
    file = write(files, graphs=graphs, dependencies=["./a", "./b", "./lib/pkg"])
    assert list(Project(file).graphs()) == list("abcd")


async def test_a_ported_graph_is_served_beside_the_others(write):
    graphs = {"theirs": "./agent.py:graph", "ours": "examples.greeting:graph"}
    site = Project(write(graphs=graphs)).create_app(store=":memory:")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(site), base_url="http://localhost")
    body = {"assistant_id": "ours", "input": {"name": "Ada"}}
    async with site.lifespan(), client:
        sent = await client.post("/runs/wait", json=body, headers={"x-trace": "1"})
    assert sent.json()["greeting"] == "Hello, Ada!"


async def test_a_prefix_and_disabled_routes(write):
    file = write(http={"mount_prefix": "/api/", "disable_store": True, "disable_runs": True})
    there = ("POST /api/threads", "GET /api/ok", "GET /api/stepstream/health")
    gone = ("POST /threads", "POST /api/store/namespaces", "POST /api/runs/crons/count")
    gone += ("POST /api/stepstream/graphs/agent/runs", "GET /api/stepstream/threads")
    assert await statuses(file, *there, *gone) == [200] * 3 + [404] * 5
    with pytest.raises(StepstreamError, match=r"disable_runs: .*leave out --inspect"):
        await statuses(file, inspect=True)


@pytest.mark.parametrize(
    ("keys", "http", "options", "expected"),
    [
        ({}, {}, {}, [200, 200, 200, 418, 200]),
        ({}, {}, {"peer": "192.0.2.1"}, [403, 403, 403, 418, 403]),
        ({}, {}, {"token": "t"}, [401, 401, 401, 418, 200]),
        (WITH_AUTH, {}, {"peer": "192.0.2.1"}, [200, 200, 401, 418, 200]),
        (WITH_AUTH, {}, {"headers": {"x-guest": "1"}}, [200, 200, 401, 418, 200]),
        (WITH_AUTH, {}, {"token": "t", "headers": {"x-user": "a"}}, [401, 401, 401, 418, 200]),
        (WITH_AUTH, {"enable_custom_route_auth": True}, {}, [401, 401, 401, 418, 200]),
        (WITH_AUTH, {"middleware_order": "auth_first"}, {}, [200, 200, 401, 401, 200]),
        (WITH_AUTH, {"enable_custom_route_auth": True}, {"headers": {"x-user": "a"}},
         [200, 200, 200, 418, 200]),
    ],
)  # fmt: skip
async def test_who_reaches_the_apps_own_routes(write, keys, http, options, expected):
    file = write({"guard.py": AUTH, "web.py": WEB}, http={"app": "./web.py:app", **http}, **keys)
    asked = ("GET /page", "GET /threads/mine", "POST /threads", "POST /threads?tea", "GET /ok")
    assert await statuses(file, *asked, **options) == expected


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        ("return {'owner': 'a'}", [200, 403]),
        ("return False", [403, 403]),
        ("return 'yes'", [500, 500]),
        ("value['thread_id'] = 'other'", [500, 200]),
        ("raise Auth.exceptions.HTTPException(402)", [402, 402]),
    ],
)
async def test_a_handlers_answer_is_honoured_or_refuses(write, handler, expected):
    code = f"{AUTH}@auth.on\nasync def handle(ctx, value):\n    {handler}"
    asked = ("POST /threads", "POST /store/namespaces")
    file = write({"guard.py": code}, **WITH_AUTH)
    assert await statuses(file, *asked, headers={"x-user": "a"}) == expected
