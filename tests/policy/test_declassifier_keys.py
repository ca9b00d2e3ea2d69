"""The `[declassifier]` table: the models folder, and where the judge is."""

from pathlib import Path

import pytest

from flowseal.cli.policy import report

OPENAI = '[declassifier]\nbackend = "openai"\n'


def test_the_models_folder_is_the_policys_then_the_variables_then_the_cache(load, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/cache")
    monkeypatch.delenv("FLOWSEAL_MODELS", raising=False)
    assert load("").declassifier.models == Path("/cache/flowseal/models")
    monkeypatch.setenv("FLOWSEAL_MODELS", "/named")
    assert load("").declassifier.models == Path("/named")
    policy = load('declassifier.models = "beside"')
    assert policy.declassifier.models == policy.path.parent / "beside"


def test_the_report_names_the_host_that_will_see_records(load, monkeypatch):
    def host(text):
        judge = report.as_json(load(text))["judge"]
        return judge and judge["host"]

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert host(OPENAI) == "api.openai.com"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8080/v1/")
    assert host(OPENAI) == "localhost:8080"
    assert host(OPENAI + 'base_url = " HTTPS://judge.example/v1 "') == "judge.example"
    assert host("") is None


def test_a_judges_key_without_the_backend_is_warned_of(load):
    [warning] = load('declassifier.model = "tiny"').warnings
    assert "no effect" in warning


@pytest.mark.parametrize(
    "line",
    [
        'base_url = "localhost:8080/sk-secret"',
        'base_url = "http://judge.example:99999"',
        'base_url = "https://me:sk-secret@judge.example"',
        'base_url = "https://judge.example/?key=sk-secret"',
        'api_key_env = "sk-secret"',
        "timeout_seconds = 0",
    ],
)
def test_a_bad_value_is_refused_by_line_without_quoting_a_key(refusal, line):
    [error] = refusal(OPENAI + line)
    assert error.startswith("3:") and line.split()[0] in error
    assert "sk-secret" not in error
