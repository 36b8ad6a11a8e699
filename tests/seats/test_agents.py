import os
import signal

import pytest

from mj.reconciler.project import Project
from mj.renderers.harnesses.seating import seating_for
from mj.renderers.harnesses.seating.base import Caller
from mj.renderers.harnesses.seating.limits import Limits
from mj.workflows.seats.workspace import holding_places, is_edit_inside, is_read_inside
from tests.memory.support import converse, home
from tests.memory.support import serving as remembered
from tests.seats.support import PROFILES, open_sessions, serving, team
from tests.support.acp_agent import is_alive
from tests.support.live import until
from tests.support.paths import MJ
from tests.support.sandbox import write

SEATS = """
[subagents]
straightforward = [{ model = "small" }, { model = "haiku", effort = "high" }]
max_concurrent = 1
"""


def test_failover_messages_and_both_limits(box):
    codex, claude = team(box, SEATS)
    codex.answers()
    claude.answers(("More", "second"), ("", "first"))
    with serving(box) as (_, call):
        name = call("spawn", task="Go")["agent"]
        assert "the limit is 1" in call("spawn", task="Too")
        assert call("wait")[0]["reports"] == ["first"]
        assert "may do more than you" in call("send", "read-only", agent=name, message="More")
        call("send", agent=name, message="More")
        assert call("wait")[0]["reports"] == ["second"]
        turn = claude.turns()[0]
        assert (turn["model"], turn["thought_level"], turn["mode"]) == (
            "haiku",
            "high",
            "acceptEdits",
        )
        for command in ("serve-agents", "review"):
            assert "one level" in box.run(MJ, command, env=turn["environment"], status=1).stderr
        call("close", agent=name)
        assert (call("list_agents"), open_sessions(box)) == ([], {"codex", "claude"})
        assert call("spawn", "read-only", task="Again")["access"] == "read"
    assert len(codex.turns()) == 1


def test_a_child_is_ended_and_retired_when_its_parent_is_killed(box):
    codex, _ = team(box, SEATS)
    codex.answers(("", "hang"))
    with serving(box) as (server, call):
        call("spawn", task="Go")
        [turn] = until(codex.turns, 60)
        os.killpg(server.pid, signal.SIGKILL)
    until(lambda: not is_alive(turn["pid"]))
    until(lambda: open_sessions(box) == {"codex", "claude"})


def test_a_child_is_ended_even_if_the_config_no_longer_loads(box):
    codex, _ = team(box, SEATS)
    codex.answers(("", "hang"))
    with serving(box) as (server, call):
        call("spawn", task="Go")
        [turn] = until(codex.turns, 60)
        box.config("[half")
        os.killpg(server.pid, signal.SIGKILL)
    until(lambda: not is_alive(turn["pid"]))


def test_no_history_crosses_profiles_through_a_child(box):
    remembering = PROFILES.replace("quota = false", "quota = false\nmemory = true")
    _, claude = team(box, 'subagents.straightforward.model = "haiku"', remembering)
    for parent in ("codex", "claude"):
        with serving(box, parent) as (_, call):
            call("spawn", "danger-full-access", task="Go")
            call("wait")
    of_codex, of_claude = (turn["environment"]["MJ_SESSION_ID"] for turn in claude.turns())
    assert ".full." in of_codex
    assert "serve-memory" not in "".join(p.read_text() for p in home(box, of_codex).glob("*.json"))
    for child in (of_codex, of_claude):
        converse(box, child, "a", "walrus")
    with remembered(box.env, "claude", box.cwd) as memory:
        assert memory.found("walrus") == [f"{of_claude}/a"]


def test_a_child_gets_no_variable_of_its_parent(box):
    own = 'settings.env.ANTHROPIC_BASE_URL = "http://127.0.0.1:9"\nenvironment.A_TOKEN = "made-up"'
    codex, _ = team(box, 'subagents.oracle.model = "big"', PROFILES + own)
    codex.answers(("", "Because."))
    # As Claude Code exports its settings' variables to a server.
    box.env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:9"
    with serving(box, "claude") as (_, call):
        assert call("ask_oracle", question="Why?") == "Because."
    [turn] = codex.turns()
    assert turn["mode"] == "read-only"
    assert not turn["environment"].keys() & {"ANTHROPIC_BASE_URL", "A_TOKEN"}


def guarding(matcher):
    return {"hooks": {"PreToolUse": [{"matcher": matcher}]}}


@pytest.mark.parametrize(
    ("kind", "mode", "settings", "expected"),
    [
        ("claude", None, {}, "read"),
        ("claude", "plan", {}, "read"),
        ("claude", "default", {}, "read"),
        ("claude", "acceptEdits", {"permissions": {"deny": ["Edit(keys/**)"]}}, "read"),
        ("claude", "bypassPermissions", {"permissions": {"deny": ["Bash(rm *)"]}}, "edit"),
        ("claude", "bypassPermissions", {"permissions": {"deny": ["Agent"]}}, "full"),
        ("claude", "bypassPermissions", {"sandbox": {"enabled": True}}, "edit"),
        ("claude", "bypassPermissions", guarding("Bash"), "edit"),
        ("claude", "bypassPermissions", guarding("mcp__mj-agents__spawn"), "full"),
        ("claude", "acceptEdits", guarding("Edit|Write"), "read"),
        ("claude", "acceptEdits", guarding("*"), "read"),
        ("codex", "danger-full-access", {}, "full"),
        ("codex", "danger-full-access", guarding("^Bash$"), "edit"),
        ("codex", "workspace-write", guarding("apply_patch"), "read"),
        ("opencode", None, {"permission": {"bash": "ask"}}, "edit"),
        ("opencode", None, {"permission": "ask"}, "read"),
        ("opencode", None, {"agent": {"build": {"permission": {"edit": {"*": "deny"}}}}}, "read"),
        ("codex", None, {}, "read"),
    ],
)
def test_what_a_parent_can_pass_on(kind, mode, settings, expected):
    meta = {"x-codex-turn-metadata": {"sandbox_mode": mode}}
    assert seating_for(kind).access(Caller(meta, mode, [settings])) == expected


@pytest.mark.parametrize("path", ["a.py", "../a.py", ".git/hooks/x", "link/a.py"])
def test_only_a_plain_edit_in_the_workspace_is_granted(box, path):
    (box.cwd / "link").symlink_to(box.home)
    call = {"kind": "edit", "locations": [{"path": path}]}
    assert is_edit_inside(box.cwd, call) == (path == "a.py")


@pytest.mark.parametrize(
    ("rule", "shut"),
    [
        ("Read(./.env)", {".env", "sub/.env"}),
        ("Read(//**/.env)", {".env", "sub/.env"}),
        ("Read(/keys/)", {"keys/a.pem", "keys/.old/b.pem"}),
        ("Read(keys/**/*.pem)", {"keys/a.pem", "keys/.old/b.pem"}),
        ("Read(//etc/**)", set()),
        ("Read(!a.py)", set()),
        ("Read", {"a.py", ".env", "sub/.env", "keys/a.pem", "keys/.old/b.pem"}),
    ],
)
def test_what_a_parent_may_not_read_is_not_granted(box, rule, shut):
    rules = {"permissions": {"deny": [rule]}}
    limits = Limits(list(seating_for("claude").unreadable(rules, [box.cwd])))
    paths = ("a.py", ".env", "sub/.env", "keys/a.pem", "keys/.old/b.pem", "../outside")
    refused = {
        p for p in paths if not is_read_inside(box.cwd, limits, {"locations": [{"path": p}]})
    }
    assert refused == shut | {"../outside"}


def test_the_last_child_takes_away_what_held_a_place_and_nothing_else(box):
    team(box)
    project = Project.open(None, box.env)
    limits = Limits(unwritable=(".new/", ".own/", "left", "a.py"))
    write(box.cwd / ".own/file", "")
    before = set(box.cwd.iterdir())
    with holding_places(project, box.cwd, limits):
        with holding_places(project, box.cwd, limits):
            left = write(box.cwd / "left", "")
        assert set(box.cwd.iterdir()) == before | {left, box.cwd / ".new"}
    assert set(box.cwd.iterdir()) == before


def test_codex_is_told_few_real_paths_and_is_passed_over_where_a_link_would_open_one(box):
    for name in ("a.py", "sub/.env", "build/a/b", "build/c"):
        write(box.cwd / name, "")
    key = write(box.home / "keys/a.pem", "")
    (box.cwd / ".env").symlink_to(shared := write(box.home / "shared", ""))
    globs = ["/**/.env", "**/build/**", f"{box.home}/**/*.pem", f"{box.home}/absent"]
    limits, codex = Limits(globs, [".claude/"]), seating_for("codex")
    (profile,) = codex.limited({}, "read", limits, box.cwd)["permissions"].values()
    denied = (key, shared, box.cwd / "sub/.env", box.cwd / "build")
    assert profile["filesystem"] == dict.fromkeys(map(str, denied), "deny")
    (box.cwd / ".claude").symlink_to("sub")
    assert codex.limited({}, "edit", limits, box.cwd) is None
