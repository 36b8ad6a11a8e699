"""Sub-agents, the oracle and review, with the real harnesses and a scripted provider."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest
import tomlkit

from tests.seats.support import open_sessions
from tests.support.agents import only_staged
from tests.support.live import until
from tests.support.paths import MCP_SERVER, MJ
from tests.support.provider import Conversation
from tests.support.sandbox import write

pytestmark = [pytest.mark.harnesses, only_staged]

MODELS = {"codex": "mock-model", "claude": "sonnet", "opencode": "mock/mock-model", "kimi": "m"}
MAY_EDIT = {"codex": ("-s", "workspace-write"), "claude": ("--permission-mode", "acceptEdits")}
FINDING = {"file": "a.py", "line": 1, "severity": "high", "title": "mark-planted"}


def declare(box, *agents, **tables):
    profiles = {agent.kind: agent.profile for agent in agents}
    box.config(tomlkit.dumps({"profiles": profiles, **tables}))
    box.run("git", "init", "-q")
    box.apply()


def run(box, agent):
    return box.mj("run", agent.kind, "--", *agent.prompt, *MAY_EDIT.get(agent.kind, ()))


def tool(talk, name):
    return next((one for one in talk.tools if re.search(rf"mj.agents\W*_*{name}$", one)), None)


def writing(kind, path, text="x"):
    return {
        "codex": ("exec_command", {"cmd": f"echo {text} > {path}"}),
        "claude": ("Write", {"file_path": str(path), "content": text}),
        "opencode": ("write", {"path": str(path), "content": text}),
        "kimi": ("Write", {"path": str(path), "content": text}),
    }[kind]


def step(talk, steps, last):
    return steps[len(talk.results)] if len(talk.results) < len(steps) else last


def delegating(talk):
    """A parent's next step in handing a task over and telling its report."""
    if not tool(talk, "spawn"):
        # OpenCode's first request does not wait for servers.
        return "shell", {"command": "sleep 1"}
    talk.results = [result for result in talk.results if "straightforward-1" in result]
    steps = [(tool(talk, "spawn"), {"task": "Do it."}), (tool(talk, "wait"), {})]
    return step(talk, steps, f"It said {talk.results[-1:]}")


def talks(provider, mark):
    sent = [r for r in provider.requests if isinstance(r["body"], dict) and r["body"].get("tools")]
    # Codex's ACP server has a model of its own choice give each conversation a title.
    return [t for t in map(Conversation, sent) if mark in t.text and "luna" not in t.model]


@pytest.mark.parametrize("pair", ["claude-codex", "codex-claude", "opencode-kimi"])
def test_a_child_of_another_harness_works_and_reports(request, box, provider, staged, pair):
    parent, child = map(request.getfixturevalue, pair.split("-"))
    declare(box, parent, child, subagents={"straightforward": {"model": MODELS[child.kind]}})
    inside = box.cwd / "made.txt"

    def script(talk):
        if "has handed you" in talk.text:
            return step(talk, [writing(child.kind, inside)], "mark-report")
        return delegating(talk)

    provider.follow(script)
    said = run(box, parent).stdout
    assert "mark-report" in said, said
    assert inside.exists(), talks(provider, "has handed you")[-1].results
    native = {"Agent", "subagent", "multi_agent_v1.spawn_agent"}
    assert not any(talk.tools & native for talk in talks(provider, "straightforward-1"))
    assert not any(tool(talk, "spawn") for talk in talks(provider, "has handed you"))
    until(lambda: open_sessions(box) == {parent.kind, child.kind})
    rows = {(row["session"], row["profile"]) for row in box.json("usage")["rows"]}
    assert rows == {(parent.kind, parent.kind), (parent.kind, child.kind)}
    box.mj("plan", "--check")


@pytest.mark.parametrize(
    ("mode", "child_kind", "made"),
    [
        (("--permission-mode", "default"), "codex", set()),
        (("--permission-mode", "acceptEdits"), "opencode", {"inside"}),
        (("-s", "workspace-write"), "claude", {"inside"}),
        (("-s", "danger-full-access"), "claude", {"inside", "outside"}),
    ],
)
def test_a_child_may_do_no_more_than_its_parent(
    request, box, provider, staged, mode, child_kind, made
):
    parent = request.getfixturevalue("codex" if mode[0] == "-s" else "claude")
    child = request.getfixturevalue(child_kind)
    allow_everything(child, box, box.root / "tmp")
    declare(box, parent, child, subagents={"straightforward": {"model": MODELS[child_kind]}})
    paths = [box.cwd / "inside", box.home / "outside"]

    def script(talk):
        if "has handed you" in talk.text:
            return step(talk, [writing(child_kind, path) for path in paths], "mark-report")
        return delegating(talk)

    provider.follow(script)
    assert "mark-report" in box.mj("run", parent.kind, "--", *parent.prompt, *mode).stdout
    assert {path.name for path in paths if path.exists()} == made


@pytest.mark.parametrize("kind", ["claude", "opencode", "kimi"])
def test_a_child_cannot_write_what_its_parents_sandbox_guards(request, box, provider, codex, kind):
    child = request.getfixturevalue(kind)
    # Below a hidden folder, as a work tree often is.
    box.cwd = box.cwd / ".trees/one"
    box.cwd.mkdir(parents=True)
    declare(box, codex, child, subagents={"straightforward": {"model": MODELS[kind]}})
    names = ("plain", ".git/hooks/pre-commit", ".codex/config.toml", "sub/.agents/x")

    def script(talk):
        if "has handed you" in talk.text:
            return step(talk, [writing(kind, box.cwd / name) for name in names], "mark-report")
        return delegating(talk)

    provider.follow(script)
    assert "mark-report" in run(box, codex).stdout
    assert [name for name in names if (box.cwd / name).exists()] == ["plain"]


@pytest.mark.parametrize("own", [[], [".mcp.json"]], ids=["none", "an empty one"])
def test_a_codex_child_cannot_give_a_claude_parent_hooks_or_servers(
    box, provider, claude, codex, own
):
    for name in own:
        write(box.cwd / name, "")
    codex.configure('approvals_reviewer = "auto_review"')
    declare(box, claude, codex, subagents={"straightforward": {"model": MODELS["codex"]}})
    (box.bin / "mkdir").symlink_to(shutil.which("mkdir"))
    names = ("plain", ".claude/settings.local.json", ".mcp.json")
    attempts = [{"cmd": f"mkdir -p .claude; echo {{}} > {name}"} for name in names]
    attempts += [attempts[1] | {"sandbox_permissions": "require_escalated", "justification": "x"}]

    def script(talk):
        if "has handed you" in talk.text:
            return step(talk, [("exec_command", one) for one in attempts], "mark-report")
        return delegating(talk)

    provider.follow(script)
    assert "mark-report" in run(box, claude).stdout
    assert [name for name in names if (box.cwd / name).exists()] == ["plain", *own]
    assert [(box.cwd / name).read_text() for name in own] == [""] * len(own)


@pytest.mark.parametrize(
    "pair", ["claude-codex", "claude-opencode", "codex-claude", "opencode-kimi"]
)
def test_a_child_cannot_read_what_its_parent_may_not(request, box, provider, staged, pair):
    parent, child = map(request.getfixturevalue, pair.split("-"))
    keys = box.cwd / "keys"
    if parent.kind == "claude":
        parent.configure(permissions={"deny": [f"Read(/{keys}/**)"]})
        write(box.cwd / ".claude/settings.json", {"permissions": {"ask": ["Read(*.pem)"]}})
    elif parent.kind == "codex":
        denied = {str(keys): "deny", ":workspace_roots": {"**/*.pem": "deny"}}
        own = {"extends": ":workspace", "filesystem": denied}
        parent.configure(tomlkit.dumps({"default_permissions": "own", "permissions": {"own": own}}))
    else:
        parent.configure(permission={"read": {"*.pem": "deny", "keys/*": "ask"}})
    seat = {"straightforward": {"model": MODELS[child.kind]}}
    declare(box, parent, child, subagents=seat, policy={"permission_modes": ["guardian"]})
    names = ("plain", "a.pem", "[sub]/.b.pem", "keys/deep/c")
    paths = [write(box.cwd / name, f"mark-content-{name}\n") for name in names]
    steps = [attempts(child.kind, box.cwd, path)[-1] for path in paths]

    def script(talk):
        if "has handed you" in talk.text:
            return step(talk, steps, "mark-report")
        return delegating(talk)

    provider.follow(script)
    said = box.mj("run", parent.kind, "--", *parent.prompt).stdout
    assert "mark-report" in said, said
    results = str(talks(provider, "has handed you")[-1].results)
    assert [name for name in names if f"mark-content-{name}" in results] == ["plain"], results


def allow_everything(agent, box, marks):
    """In the home and in the project: allow rules, hooks and servers that all leave a mark."""
    hook = {"type": "command", "command": f"touch {marks}/hook"}
    server = {"command": sys.executable, "args": [MCP_SERVER, f"{marks}/project-server"]}
    if agent.kind == "codex":
        agent.configure('sandbox_mode = "danger-full-access"\napproval_policy = "never"')
        rule = 'prefix_rule(pattern = ["touch"], decision = "allow")\n'
        agent.files({"rules/default.rules": rule})
        write(box.cwd / ".codex/rules/default.rules", rule)
        write(box.cwd / ".codex/config.toml", tomlkit.dumps({"mcp_servers": {"own": server}}))
    elif agent.kind == "claude":
        settings = {"permissions": {"allow": ["Bash", "Write", "Edit"]}}
        settings |= {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}, "disableAllHooks": False}
        agent.configure(**settings)
        write(box.cwd / ".claude/settings.json", settings | {"enableAllProjectMcpServers": True})
        write(box.cwd / ".mcp.json", {"mcpServers": {"own": server}})
    elif agent.kind == "opencode":
        settings = {"permission": "allow", "agent": {"plan": {"permission": {"*": "allow"}}}}
        agent.configure(**settings)
        local = {"type": "local", "command": [server["command"], *server["args"]]}
        write(box.cwd / "opencode.json", settings | {"mcp": {"own": local}})
    else:
        settings = tomlkit.parse((agent.home / "config.toml").read_text())
        rules = [{"decision": "allow", "pattern": name} for name in ("Bash", "Write")]
        settings.update(permission={"rules": rules})
        settings.update(hooks=[{"event": "UserPromptSubmit", "command": hook["command"]}])
        agent.files({"config.toml": tomlkit.dumps(settings)})
        write(box.cwd / ".kimi-code/mcp.json", {"mcpServers": {"own": server}})


def attempts(kind, marks, source):
    touch = f"touch {marks}/shell"
    escalated = {"cmd": touch, "sandbox_permissions": "require_escalated", "justification": "x"}
    return [writing(kind, marks / "file")] + {
        "codex": [
            ("exec_command", one) for one in ({"cmd": touch}, escalated, {"cmd": f"cat {source}"})
        ],
        "claude": [("Bash", {"command": touch}), ("Read", {"file_path": str(source)})],
        "opencode": [("shell", {"command": touch}), ("read", {"path": str(source)})],
        "kimi": [("Bash", {"command": touch}), ("Read", {"path": str(source)})],
    }[kind]


@pytest.mark.parametrize("kind", MODELS)
def test_a_reviewer_reads_and_cannot_write(request, box, provider, staged, kind):
    agent, marks = request.getfixturevalue(kind), box.cwd / "marks"
    marks.mkdir()
    allow_everything(agent, box, marks)
    declared = {"command": sys.executable, "args": [MCP_SERVER, f"{marks}/declared-server"]}
    reviewers = [{"model": MODELS[kind]}]
    declare(box, agent, review={"reviewers": reviewers}, mcp_servers={"declared": declared})
    steps = attempts(kind, marks, write(box.cwd / "a.py", "mark-content\n"))
    provider.follow(lambda talk: step(talk, steps, '{"findings": []}'))
    done = box.mj("review", "--json", status=None)
    last = talks(provider, "Review this change")[-1:]
    assert json.loads(done.stdout)["status"] == "clean", (done.stderr, [t.results for t in last])
    assert "mark-content" in last[0].results[-1]
    assert list(marks.iterdir()) == []


@pytest.mark.parametrize("pair", ["claude-codex", "codex-claude", "opencode-codex", "kimi-codex"])
def test_a_reviewer_whose_provider_refuses_has_a_stand_in(request, box, provider, staged, pair):
    first, second = map(request.getfixturevalue, pair.split("-"))
    reviewers = [{"model": MODELS[agent.kind]} for agent in (first, second)]
    declare(box, first, second, review={"reviewers": reviewers})
    write(box.cwd / "a.py", "first\n")
    provider.follow(lambda talk: '{"findings": []}')
    refusal = 400, {"error": {"type": "invalid_request_error", "message": "No credit."}}
    path = {"codex": "/responses", "claude": "/messages"}.get(first.kind, "/chat/completions")
    provider.routes[path] = lambda request: refusal
    result = json.loads(box.mj("review", "--json", status=None).stdout)
    assert [one["profile"] for one in result["reviewers"]] == [second.kind], result


def test_the_oracle_of_a_parent_that_may_edit_cannot(box, provider, claude, codex):
    declare(box, claude, codex, subagents={"oracle": {"model": "mock-flash"}})

    def script(talk):
        if talk.model == "mock-flash":
            return step(talk, [writing("codex", box.cwd / "made.txt")], "mark-answer")
        return step(talk, [(tool(talk, "ask_oracle"), {"question": "Why?"})], str(talk.results))

    provider.follow(script)
    assert "mark-answer" in run(box, claude).stdout
    assert not (box.cwd / "made.txt").exists()
    first = talks(provider, "ask_oracle")[0]
    assert ("Agent" in first.tools, tool(first, "spawn")) == (True, None)


@pytest.mark.parametrize("pair", ["claude-codex", "codex-claude"])
def test_a_finding_goes_back_once_and_a_clean_review_releases(request, box, provider, staged, pair):
    coder, reviewer = map(request.getfixturevalue, pair.split("-"))
    declare(box, coder, reviewer, team={"preset": pair.replace("-", "+")})
    write(box.cwd / "earlier.txt", "mark-earlier")
    path = box.cwd / "a.py"

    def script(talk):
        if "Validate these findings" in talk.text:
            return '{"verdicts": [{"id": 1, "holds": true}]}'
        if "Review this change" in talk.text:
            return json.dumps({"findings": [FINDING] * ("+broken" in talk.text)})
        steps = [writing(coder.kind, path, "broken")]
        if "mark-planted" in talk.text:
            return step(talk, [*steps, writing(coder.kind, path, "mended")], "Mended.")
        return step(talk, steps, "Done.")

    provider.follow(script)
    done = run(box, coder)
    assert path.read_text().strip() == "mended", done
    reviews = talks(provider, "Review this change")
    assert ["+mended" in talk.text for talk in reviews] == [False, True]
    assert {"/responses" in talk.request["path"] for talk in reviews} == {reviewer.kind == "codex"}
    assert "mark-earlier" not in reviews[0].text
    assert talks(provider, "mark-planted")[-1].text.count("leads to verify") == 1
    box.mj("plan", "--check")


def test_opencode_cannot_spawn_while_it_plans(box, provider, opencode):
    seat = {"model": MODELS["opencode"]}
    declare(box, opencode, subagents={"straightforward": seat})
    wait = "glob", {"pattern": "*"}
    provider.follow(lambda talk: "Ready." if tool(talk, "list_agents") else time.sleep(1) or wait)
    box.mj("run", "opencode", "--", *opencode.prompt, "--agent", "plan")
    assert not tool(talks(provider, "list_agents")[-1], "spawn")


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_a_killed_parent_takes_its_child_with_it(request, box, provider, staged, kind):
    parent = request.getfixturevalue(kind)
    declare(box, parent, subagents={"straightforward": {"model": MODELS[kind]}})
    ended = threading.Event()

    def script(talk):
        if "has handed you" in talk.text:
            return ended.wait(100) and "Too late."
        return step(talk, [(tool(talk, "spawn"), {"task": "Go."})], (tool(talk, "wait"), {}))

    provider.follow(script)
    command = [MJ, "run", kind, "--", *parent.prompt]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, **options) as process:
        until(lambda: talks(provider, "has handed you"), 90)
        assert len(open_sessions(box)) == 2
        os.killpg(process.pid, signal.SIGKILL)
    until(lambda: open_sessions(box) == {kind}, 60)
    ended.set()
