import shlex

from tests.servers import PASSWORD, postgres_url  # noqa: F401 - a fixture


def test_a_run_on_postgres_never_prints_the_password(cli, monkeypatch, postgres_url):  # noqa: F811
    paused = cli("run", "flows.py:letter", "--store", postgres_url, "--thread", "t", "--steps", 1)
    assert paused.status == 3
    assert PASSWORD not in paused.out + paused.err

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert cli(*shlex.split(paused.err.splitlines()[-1])[1:]).status == 0

    assert cli("replicate", postgres_url, "copy.db").status == 0
    [shown] = cli("threads", "show", "t", "--store", "copy.db", "--json").json
    assert shown["state"]["log"] == ["hello world", "bye"]
