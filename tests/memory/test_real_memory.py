"""mj-memory reads what the real harnesses record, and they can call it."""

import json
import time

import pytest
import tomlkit

from tests.memory.support import serving
from tests.support.agents import only_staged
from tests.support.provider import responses_reply

pytestmark = [pytest.mark.harnesses, only_staged]


@pytest.fixture(params=["codex", "claude", "opencode", "kimi"])
def agent(request, box, staged):
    agent = request.getfixturevalue(request.param)
    profile = agent.profile | {"memory": True}
    box.config(tomlkit.dumps({"profiles": {"work": profile, "personal": profile}}))
    box.apply()
    return agent


def say(agent, session, text, *calls, options=()):
    """Returns the last request, which holds the results of the calls."""
    pending = list(calls)

    def script(talk):
        if pending and pending[0][0] not in talk.tools and agent.kind == "opencode":
            # It does not wait for its servers. A call that fails makes it ask again.
            time.sleep(2)
            return "not_yet", {"at": time.time()}
        return pending and pending.pop(0)

    def patching(request):
        """The one tool that takes plain text."""
        if not pending or pending[0][0] != "apply_patch":
            return usual(request)
        item = {"type": "custom_tool_call", "call_id": str(len(pending)), "name": "apply_patch"}
        return responses_reply(item | {"input": pending.pop(0)[1]})

    agent.provider.follow(script)
    usual, agent.provider.routes["/responses"] = agent.provider.routes["/responses"], patching
    agent.box.mj("run", session, "--", *agent.prompt[:-1], text, *options)
    assert pending == []
    bodies = (request["body"] for request in reversed(agent.provider.requests))
    return json.dumps(next(body for body in bodies if body and body.get("tools")))


def call(agent, tool, **arguments):
    name = {"codex": "mcp__mj_memory.", "opencode": "mj-memory_"}.get(
        agent.kind, "mcp__mj-memory__"
    )
    return name + tool, arguments


def test_search_finds_a_turn_of_its_own_profile_and_none_of_anothers(agent, box):
    say(agent, "work", "The walrus ledger is kept in Oslo")
    say(agent, "personal", "The walrus diary is kept in Lima")
    search = call(agent, "search_sessions", query="walrus")
    note = call(agent, "write_note", name="tests", text="Run make check.")
    seen = say(agent, "work", "Look it up", search, note)
    assert "ledger is kept in Oslo" in seen
    assert "Lima" not in seen
    box.mj("plan", "--check")
    with serving(box.env, "work", box.cwd) as memory:
        assert memory.read_note(name="tests")["text"] == "Run make check."
        # The search and its result did not become history themselves.
        assert len(memory.found("walrus")) == 1
        assert len(memory.found()) == 2


def edits(kind, file):
    """Write a file, change it, and fail to change another. Also the options that allow it."""
    text, other = "alpha line\nbeta line\n", str(file.with_name("other.py"))
    if kind == "codex":
        patches = (
            f"Add File: {file.name}\n+alpha line\n+beta line",
            f"Update File: {file.name}\n@@\n-beta line\n+gamma line",
            f"Update File: {other}\n@@\n-absent\n+never",
        )
        first, *rest = (f"*** Begin Patch\n*** {patch}\n*** End Patch\n" for patch in patches)
        by_shell = ("exec_command", {"cmd": f"apply_patch <<'E'\n{first}E\n"})
        return [by_shell, *(("apply_patch", patch) for patch in rest)], (
            "-s",
            "danger-full-access",
        )
    write, edit, path, old, new = {
        "claude": ("Write", "Edit", "file_path", "old_string", "new_string"),
        "kimi": ("Write", "Edit", "path", "old_string", "new_string"),
        "opencode": ("write", "edit", "path", "oldString", "newString"),
    }[kind]
    calls = [
        (write, {path: str(file), "content": text}),
        (edit, {path: file.name, old: "beta line", new: "gamma line"}),
        (edit, {path: other, old: "absent", new: "never"}),
    ]
    return calls, ("--permission-mode", "acceptEdits") if kind == "claude" else ()


def test_messages_and_edits_are_read_from_real_records(agent, box):
    box.run("git", "init", "-q")
    calls, options = edits(agent.kind, file := box.cwd / "app.py")
    say(agent, "work", "Begin", *calls, options=options)
    assert file.read_text() == "alpha line\ngamma line\n"
    box.run("git", "add", "app.py")
    box.run("git", "-c", "user.name=t", "-c", "user.email=t@example.test", "commit", "-qm", "Add")
    with serving(box.env, "work", box.cwd) as memory:
        (name,) = memory.found(this_project=True)
        entries = memory.read_session(id=name)["entries"]
        roles = ["user", *["tool_call", "tool_result"] * 3, "assistant"]
        assert [entry["role"] for entry in entries] == roles
        assert (entries[0]["text"], entries[-1]["text"]) == ("Begin", "MOCK_OK")
        assert all(entry["at"] for entry in entries)
        files = memory.session_files(id=name)["files"]
        assert files == [{"path": str(file), "edits": 2, "first_entry": 2}]
        assert [row["id"] for row in memory.trace_file(path="app.py")["sessions"]] == [name]
        ranges = memory.blame_file(path="app.py")["ranges"]
        assert [(r["start_line"], r["id"], r["entry"]) for r in ranges] == [
            (1, name, 2),
            (2, name, 4),
        ]
        resume = ("exec", "resume", "--last") if agent.kind == "codex" else ("--continue", "-p")
        resume = ("run", "--standalone", "--continue") if agent.kind == "opencode" else resume
        box.mj("run", "work", "--", *resume, "Onward")
        later = memory.read_session(id=name, start=len(entries) + 1)["entries"]
        assert [entry["text"] for entry in later] == ["Onward", "MOCK_OK"]
