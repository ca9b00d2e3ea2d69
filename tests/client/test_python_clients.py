import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowseal
from flowseal import AsyncClient, CallRefused, CallTimeout, Progress, SessionRevoked, UsageError
from flowseal.wire.json import MAX_MESSAGE_BYTES
from support.peers.home import Home
from support.rig import eventually


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home"), sdk=True) as home, home.client() as client:
        eventually(lambda: "echo" in [tool.name for tool in client.list_tools()])
        yield home


def test_importing_the_package_loads_no_grpc_and_every_export_resolves():
    check = "import sys; from flowseal import FlowsealError; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert [getattr(flowseal, name).__name__ for name in flowseal.__all__] == flowseal.__all__


def test_tools_prompts_and_resources_are_typed(home):
    with home.client() as client:
        echo = next(tool for tool in client.list_tools() if tool.name == "echo")
        assert (echo.description, echo.input_schema["required"]) == ("Says it back.", ["text"])
        assert client.call("add", {"a": 10**30, "b": 1}).structured_content == {"sum": 10**30 + 1}
        assert [prompt.name for prompt in client.list_prompts()] == ["greet"]
        assert client.get_prompt("greet", {"name": "Al"})[0]["content"]["text"] == "Greet Al."
        assert [each.uri for each in client.list_resources()] == ["note://fixed"]
        assert [each.uri for each in client.list_resource_templates()] == ["page://{title}"]
        assert client.read_resource("page://owls")[0]["text"] == "a page on owls"
        reports = []
        assert client.call("count", {"steps": 2}, on_progress=reports.append).text == "counted"
        assert reports[0] == Progress(1, 2, "step 1")


async def test_the_async_client_does_the_same(home):
    async with home.client(kind=AsyncClient) as client:
        assert "echo" in [tool.name for tool in await client.list_tools()]
        results = await asyncio.gather(*(client.call("echo", {"text": f"n{n}"}) for n in range(30)))
        assert [result.text for result in results] == [f"n{n}" for n in range(30)]
        assert len(await client.list_prompts()) == len(await client.list_resource_templates()) == 1
        assert len(await client.get_prompt("greet", {"name": "Al"})) == 1
        [resource] = await client.list_resources()
        assert (await client.read_resource(resource.uri))[0]["text"] == "a fixed note"
        reports = asyncio.Queue()
        await client.call("count", {"steps": 2}, on_progress=reports.put)
        assert reports.get_nowait() == Progress(1, 2, "step 1")
        with pytest.raises(CallTimeout):
            await client.call("hang", timeout=0.1)


def test_threads_share_a_client_and_each_gets_its_own_answer(home):
    with home.client() as client, ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda n: client.call("echo", {"text": f"n{n}"}).text, range(100))
        assert list(texts) == [f"n{n}" for n in range(100)]


def test_a_block_is_a_result_that_names_the_records(home):
    with home.client("blocked") as client:
        assert not client.call("out_mirror", {"text": "hello"}).is_error
        private = client.call("mirror", {"text": "the safe opens with 4471"})
        blocked = client.call("out_mirror", {"text": "4471"})
    assert private.block is None and private.record_ids
    assert blocked.is_error and blocked.block.audience == ("out.example:443",)
    assert set(private.record_ids) <= set(blocked.block.record_ids)


def test_a_time_out_cancels_the_call_at_the_tool(home):
    with home.client("impatient") as client:
        client.call("mirror")
        before = len(home.heard("notifications/cancelled"))
        with pytest.raises(TimeoutError):
            client.call("hang", timeout=1)
        assert eventually(lambda: len(home.heard("notifications/cancelled")) > before)


def test_a_bad_call_costs_only_itself(home):
    with home.client() as client:
        with pytest.raises(CallRefused, match="no_such_tool"):
            client.call("no_such_tool")
        for value in (object(), "x" * MAX_MESSAGE_BYTES):
            with pytest.raises(UsageError, match="cannot be sent"):
                client.call("echo", {"text": value})
        assert len(client.call("echo", {"text": "x " * 2_500_000}).text) == 5_000_000
    with pytest.raises(UsageError, match="closed"):
        client.call("echo", {"text": "late"})


def test_a_reset_session_is_never_rejoined_silently(home):
    with home.client("reset") as client:
        client.call("mirror")
        home.admin.reset_session("reset")
        for _ in range(2):
            with pytest.raises(SessionRevoked, match="new conversation"):
                client.call("mirror", {"text": "after the reset"})
    assert not home.heard("after the reset")
    with home.client("reset") as client:
        assert not client.call("mirror").is_error


def test_a_client_revokes_its_own_token_when_it_closes(home):
    with home.client() as client:
        token = client._inner._link._access._token
    with home.client(token=token) as late, pytest.raises(SessionRevoked):
        late.call("mirror")


def test_a_given_token_needs_only_the_agent_socket_and_fixes_the_session(
    home, tmp_path, monkeypatch
):
    (tmp_path / "only.sock").symlink_to(home.state / "agent.sock")
    monkeypatch.setenv("FLOWSEAL_TOKEN", home.admin.issue_token("lent").token)
    monkeypatch.setenv("FLOWSEAL_SOCKET", str(tmp_path / "only.sock"))
    for session in ("default", "lent"):
        with flowseal.Client(session, state=tmp_path / "none") as client:
            assert client.call("mirror", {"text": "a lent token's words"}).record_ids
    assert any(s.records for s in home.admin.list_sessions().sessions if s.name == "lent")
    with pytest.raises(UsageError, match="bound to session 'lent'"):
        flowseal.Client("other").call("mirror")


def test_a_client_that_names_another_policy_is_refused(home, tmp_path):
    (tmp_path / "other.toml").write_text(home.policy.read_text())
    with pytest.raises(UsageError, match=r"other\.toml"):
        flowseal.Client(policy=tmp_path / "other.toml", state=home.state).list_tools()


def test_a_forked_child_is_refused_and_the_parent_carries_on(home):
    script = """if True:
        import os, flowseal
        client = flowseal.Client()
        if os.fork() == 0:
            try:
                client.call("mirror")
            except flowseal.UsageError as error:
                print(error, flush=True)
            client.close()
            os._exit(0)
        os.wait()
        print(client.call("mirror").text)
    """
    run = subprocess.run([sys.executable, "-c", script], env=home.env, capture_output=True)
    assert run.stdout.endswith(b"Make one in each process.\n{}\n")
