"""The OpenAPI file, held against the server by schemathesis."""

import re
import subprocess
import sys

import pytest

from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import finish, serving


@pytest.fixture(scope="module")
def app():
    return create_app({"narrow": graphs.narrow, "ask": graphs.ask}, store=":memory:", token="key")


@pytest.fixture(scope="module")
def client(app):
    with serving(app, headers={"authorization": "Bearer key"}) as client:
        yield client


def test_every_route_is_described(app, client):
    def shape(path):
        return re.sub(r"{.*?}|(?<=^/graphs/)\w+", "*", path)

    paths = client.get("/openapi.json").json()["paths"]
    described = {(method.upper(), shape(path)) for path in paths for method in paths[path]}
    *own, _langgraph = app.routes
    served = {(m, shape(route.path)) for route in own for m in route.methods - {"HEAD"}}
    assert served ^ described == {("GET", "/openapi.json")}


@pytest.mark.slow
def test_schemathesis_finds_no_fault(client, tmp_path):
    run = finish(client, "narrow", input={})
    # With real ids, so that it gets past the 404s. DELETE has a thread of its own to take away.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        parameters = {{ "path.run" = "{run["run"]}", "path.thread" = "{run["thread"]}" }}
        [[operations]]
        include-method = "DELETE"
        parameters = {{ "path.thread" = "{finish(client, "ask", input={})["thread"]}" }}
        """
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json"]
    command += ["--header", "Authorization: Bearer key", "--seed", "1", "--no-color"]
    command += ["--phases", "fuzzing", "--max-examples", "8", "--generation-database", "none"]
    # A body can fit its schema and still be wrong, as input together with resume is.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert re.search(r"Tested: 27\b", ended.stdout), ended.stdout
