"""Finding Temporal, and failing to."""

import socket
import traceback

import httpx
import pytest

from stepstream import GraphError, open_store
from stepstream.runs import UnavailableError
from stepstream.runs.temporal import Temporal, TemporalBackend, Worker
from stepstream.server import create_app
from tests.cli.conftest import cli as cli, folder as folder
from tests.runs.kit import count

KEY = "hush-1234"
GRAPH = "tests.runs.temporal.graphs:ticker"


@pytest.fixture
def refusing():
    """The address of a port of ours on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(params=["refusing", "silent"])
def unreachable(request):
    return request.getfixturevalue(request.param)


async def test_an_unreachable_temporal_is_a_503_and_leaves_the_thread_free(
    stage, location, unreachable, caplog
):
    temporal = Temporal(unreachable, api_key=KEY, timeout=0.2)
    app = create_app(stage.graphs, store=location, backend=TemporalBackend(temporal))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), client:
        for _ in range(2):
            body = {"input": {"todo": ["a"]}, "thread": "t"}
            assert (await client.post("/graphs/play/runs", json=body)).status_code == 503
        assert await count(app.runs.store, "stepstream_runs") == 0
        assert await app.runs.store.threads() == []
    assert f"Temporal at {unreachable}" in caplog.text
    assert KEY not in caplog.text + repr(temporal)


async def test_a_worker_does_not_open_on_an_unknown_namespace(make_worker, temporal):
    with pytest.raises(UnavailableError, match=r"(?i)namespace nowhere is not found"):
        await make_worker(on=Temporal(temporal.address, namespace="nowhere", timeout=30))


def test_arguments_come_before_variables_and_those_before_the_file(tmp_path, monkeypatch):
    file = tmp_path / "profiles.toml"
    file.write_text('[profile.prod]\naddress = "127.0.0.1:1"\nnamespace = "filed"\n')
    assert repr(Temporal()) == "<Temporal localhost:7233 default/stepstream>"
    found = Temporal(config_file=file, profile="prod")
    assert (found.address, found.namespace) == ("127.0.0.1:1", "filed")
    variables = {"CONFIG_FILE": file, "PROFILE": "prod", "NAMESPACE": "set", "TASK_QUEUE": "q"}
    for name, value in variables.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
    assert repr(Temporal()) == "<Temporal 127.0.0.1:1 set/q>"
    given = Temporal("127.0.0.1:2", namespace="given", task_queue="r")
    assert repr(given) == "<Temporal 127.0.0.1:2 given/r>"


async def test_tls_is_on_when_asked_for_or_with_an_api_key(temporal, monkeypatch):
    def check(client):
        return client.service_client.check_health()

    with pytest.raises(UnavailableError):  # this server speaks no TLS
        await Temporal(temporal.address, tls=True, timeout=30).call(check)
    monkeypatch.setenv("TEMPORAL_API_KEY", KEY)
    with pytest.raises(UnavailableError):
        await Temporal(temporal.address, timeout=30).call(check)
    assert await Temporal(temporal.address, tls=False, timeout=30).call(check)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"address": f"https://me:{KEY}@localhost:7233"}, "HOST:PORT"),
        ({"address": "localhost"}, "HOST:PORT"),
        ({"lost_after": 0}, "lost_after"),
        ({"timeout": "3"}, "timeout"),
        ({"config_file": "missing.toml"}, "no Temporal config file at missing.toml"),
        ({"config_file": "broken.toml"}, "cannot be loaded"),
        ({"config_file": "mistyped.toml"}, "cannot be loaded"),
        ({"profile": "missing"}, "missing"),
        ({"tls_ca_path": "ca.pem"}, r"ca\.pem"),
        ({"tls_cert_path": "cert.pem"}, r"cert\.pem"),
        ({"tls_key_path": "key.pem"}, r"key\.pem"),
    ],
)
def test_bad_settings_are_named_and_keys_are_not(folder, options, words):
    (folder / "broken.toml").write_text(f'[profile.default]\napi_key = "{KEY}\n')
    (folder / "mistyped.toml").write_text(f'[profile.default]\napi_key = ["{KEY}"]\n')
    with pytest.raises(GraphError, match=words) as raised:
        Temporal(**options)
    assert KEY not in "".join(traceback.format_exception(raised.value))


async def test_a_store_in_memory_is_refused(stage, refusing):
    temporal = Temporal(refusing)
    with pytest.raises(GraphError, match="in memory"):
        Worker(stage.graphs, open_store(":memory:"), temporal)
    app = create_app(stage.graphs, store=":memory:", backend=TemporalBackend(temporal))
    with pytest.raises(GraphError, match="in memory"):
        await app.runs.open()
    await app.runs.close()


def test_the_commands_explain_a_bad_start(cli, refusing):
    status, _, error = cli("worker", GRAPH, "--store", "a.db", "--temporal", refusing)[:3]
    assert (status, error.count("\n")) == (1, 1)
    assert f"Temporal at {refusing}" in error
    status, _, error = cli("serve", GRAPH, "--namespace", "prod")[:3]
    assert (status, "Pass --temporal too" in error) == (2, True)
    status, _, error = cli("serve", GRAPH, "--temporal", refusing, "--context", "os:getcwd")[:3]
    assert (status, "Pass --context to workers" in error) == (2, True)
