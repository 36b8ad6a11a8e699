"""One declaration of each kind, as the real harnesses see it."""

import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
import tomlkit

from tests.declared.support import SECRET, Repo, holders, secrets
from tests.support.agents import only_staged, skill
from tests.support.batch import fill
from tests.support.live import read, until
from tests.support.paths import MCP_SERVER

pytestmark = [pytest.mark.harnesses, only_staged]


def declare(agent, **tables):
    agent.declare = lambda: agent.box.config(
        tomlkit.dumps({"profiles": {"work": agent.profile}, **tables})
    )
    agent.declare()


def hold_replies_for(provider, *logs):
    """A harness may ask the model before its servers are up, and end with the reply."""

    def wait(request):
        with suppress(AssertionError):
            until(lambda: all(map(read, logs)))

    provider.routes |= dict.fromkeys(("/responses", "/messages", "/completions"), wait)


@pytest.fixture(params=["codex", "claude", "opencode", "kimi"])
def agent(request, staged):
    return request.getfixturevalue(request.param)


@pytest.fixture
def http_server(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, MCP_SERVER, box.root / "http.log", str(listener.fileno())]
        with subprocess.Popen(command, env=box.env, pass_fds=[listener.fileno()]) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            httpx.get(url + "/ready", timeout=60)
            yield url
            process.kill()


def test_instructions_skills_and_servers_reach_the_harness(agent, box, provider, http_server):
    fill(
        box.repo, {"a.md.j2": "mark-{{ vars.word }}", "skills/mark-local/SKILL.md": skill("local")}
    )
    Repo(box, "upstream").commit({"mark-pinned/SKILL.md": skill("pinned")})
    secrets(box, PASSWORD=f"{SECRET}-stdio $HOME", TOKEN=f"{SECRET}-http")
    stdio = {"command": sys.executable, "args": [MCP_SERVER, str(box.root / "stdio.log")]}
    waits = {"codex": {"required": True, "startup_timeout_sec": 60}}
    declare(
        agent,
        vars={"word": "template"},
        instructions={"house": {"path": "a.md.j2"}},
        skills={"local": {"path": "skills"}, "pinned": {"git": "../upstream"}},
        mcp_servers={
            "near": stdio
            | waits
            | {"environment": {"PROBE_PASSWORD": {"from_secret": "PASSWORD"}}},
            "far": waits | {"url": http_server, "bearer_token": {"from_secret": "TOKEN"}},
        },
    )
    box.mj("lock")

    hold_replies_for(provider, box.root / "stdio.log", box.root / "http.log")
    turn = agent.turn()
    assert turn.marks >= {"template", "local", "pinned"}
    assert "skills/mj" in turn.text or "mj/SKILL.md" in turn.text or "configure mj" in turn.text
    assert read(box.root / "stdio.log") == f"{SECRET}-stdio $HOME"
    assert read(box.root / "http.log") == f"Bearer {SECRET}-http"
    assert holders(box.data, SECRET) == []


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("codex", {"AGENTS.md": "mark-hidden", "AGENTS.override.md": "mark-own"}),
        ("codex", {"AGENTS.md": "mark-own", "AGENTS.override.md": "\n"}),
        ("kimi", {"SYSTEM.md": "mark-own"}),
        ("kimi", {"AGENTS.md": "mark-own", "SYSTEM.md": "Be brief. ${agents_section}"}),
        ("kimi", {"AGENTS.md": "mark-own", "SYSTEM.md": "${base_prompt} Be brief."}),
    ],
)
def test_instructions_go_to_the_file_that_is_really_read(request, box, staged, kind, files):
    (agent := request.getfixturevalue(kind)).files(files)
    fill(box.repo, {"a.md": "mark-declared"})
    declare(agent, instructions={"a": {"path": "a.md"}})
    assert agent.turn().marks == {"own", "declared"}


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("codex", f"mcp add probe --env PROBE_PASSWORD={SECRET}"),
        ("claude", f"mcp add probe --env PROBE_PASSWORD={SECRET}"),
        ("opencode", f"mcp add probe --global --env PROBE_PASSWORD={SECRET}"),
    ],
)
def test_server_added_by_the_harnesss_own_command_is_adopted(request, box, staged, kind, command):
    agent = request.getfixturevalue(kind)
    agent.run(*command.split(), "--", sys.executable, MCP_SERVER, box.root / "stdio.log")
    assert [row["name"] for row in box.json("adopt", "work", "--yes")["adopted"]] == ["probe"]
    box.apply()
    assert holders(box.repo, SECRET) == [box.repo / "secrets.toml"]
    assert [
        path
        for path in holders(box.staged("work"), SECRET)
        if not {"backups", "log"} & set(path.parts)
    ] == []
    (box.root / "stdio.log").unlink(missing_ok=True)
    hold_replies_for(agent.provider, box.root / "stdio.log")
    agent.declare = lambda: None
    agent.turn()
    assert read(box.root / "stdio.log") == SECRET


def test_claude_keeps_to_the_policy_by_itself(claude, box):
    claude.configure(model="claude-sonnet-4-5")
    declare(claude, policy={"models": ["claude-sonnet-4-5"], "permission_modes": ["guardian"]})
    box.apply()
    # Through a shell, so that mj does not see the options.
    options = "--model claude-opus-4-5 --permission-mode bypassPermissions"
    script = f"claude -p hi --output-format stream-json --verbose {options}"
    done = box.mj("exec", "work", "--", "sh", "-c", script, env={"IS_SANDBOX": "1"})
    assert '"permissionMode":"' in done.stdout
    assert '"permissionMode":"bypassPermissions"' not in done.stdout
    assert {request["body"]["model"] for request in claude.model_requests()} == {
        "claude-sonnet-4-5"
    }


def test_opencode_keeps_to_the_policy_by_itself(opencode, box):
    box.env["ANTHROPIC_API_KEY"] = "made-up"
    listed = {}
    for name, tables in (("free", {}), ("governed", {"policy": {"providers": ["mock"]}})):
        declare(opencode, **tables)
        listed[name] = {
            line.partition("/")[0] for line in opencode.run("models", "--standalone").stdout.split()
        }
    assert listed["free"] > {"mock"}
    assert listed["governed"] == {"mock"}
