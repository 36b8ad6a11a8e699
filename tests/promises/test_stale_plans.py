"""A plan applies only to what it saw."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.promises.homes import applied, edit, fill, login, set_aside, settings, stamps
from tests.support.faults import once
from tests.support.paths import MJ
from tests.support.sandbox import write


def claude_login(token):
    return {"claudeAiOauth": {"accessToken": token, "refreshToken": token, "expiresAt": 4e12}}


def server(command, **rest):
    return {"mcpServers": {"db": {"command": command}}, **rest}


@pytest.fixture
def pending(box):
    files = {"CLAUDE.md": "1", "settings.json": {"a": 1, "b": 1}, ".claude.json": server("one")}
    source, home = applied(box, "claude", files | {".credentials.json": claude_login("first")})
    fill(source, {"CLAUDE.md": "2", "settings.json": {"a": 2, "b": 1}})
    write(source / ".claude.json", server("two"))
    return source, home


def apply_saved(box, meanwhile, status):
    box.mj("plan", "--out", box.root / "plan.json")
    meanwhile()
    return box.mj("apply", "--plan", box.root / "plan.json", status=status).stderr


def apply_confirmed(box, meanwhile, status):
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([MJ, "apply"], env=box.env, cwd=box.cwd, **pipes) as process:
        said = b""
        while not said.endswith(b"[y/N] "):
            said += (more := process.stderr.read1())
            assert more, said
        try:
            meanwhile()
        finally:
            os.write(keyboard, b"y\n")
        said += process.stderr.read()
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == status, said
    return said.decode()


CHANGES = {
    "a source file": lambda source, home: write(source / "CLAUDE.md", "3"),
    "a source key": lambda source, home: edit(source / "settings.json", a=3),
    "a new source": lambda source, home: write(source / "skills/a/SKILL.md", "a"),
    "a live file": lambda source, home: write(home / "CLAUDE.md", "mine"),
    "a key that it changes": lambda source, home: edit(home / "settings.json", a=5),
    "a key that it reads": lambda source, home: edit(home / "settings.json", b=5),
}


@pytest.mark.parametrize(
    ("how", "change"),
    [*((apply_saved, change) for change in CHANGES), (apply_confirmed, "a live file")],
)
def test_a_stale_plan_is_refused_and_writes_nothing(box, pending, how, change):
    before = {}

    def meanwhile():
        CHANGES[change](*pending)
        before.update(stamps(pending[1]))

    assert "MJ502" in how(box, meanwhile, 1)
    assert stamps(pending[1]) == before


@pytest.mark.parametrize("how", [apply_saved, apply_confirmed])
def test_a_rotated_login_and_a_counter_do_not_make_a_plan_stale(box, pending, how):
    source, home = pending

    def meanwhile():
        write(source / ".credentials.json", claude_login("second"))
        edit(source / ".claude.json", numStartups=3)
        edit(home / ".claude.json", numStartups=9)

    how(box, meanwhile, 0)
    assert settings(home / ".claude.json") == server("two", numStartups=9)
    assert settings(home / ".credentials.json")["claudeAiOauth"]["accessToken"] == "second"


def test_a_plan_is_stale_once_the_profile_names_another_home(box):
    source, _ = applied(box, "codex", {"AGENTS.md": "a", "auth.json": login(1)})
    shutil.copytree(source, box.home / "other")
    other = '[profiles.work]\nkind = "codex"\nhome = "~/other"'
    assert "MJ502" in apply_saved(box, lambda: box.config(other), 1)


def test_a_plan_is_stale_once_ordered_patterns_are_reordered(box):
    source, _ = applied(box, "opencode", {"opencode.json": {"permission": {"*": "ask"}}})
    file = write(source / "opencode.json", {"permission": {"*": "allow", "bash": "deny"}})
    reordered = {"bash": "deny", "*": "allow"}
    assert "MJ502" in apply_saved(box, lambda: edit(file, permission=reordered), 1)


def test_the_lock_is_free_while_mj_asks(box, pending):
    assert "MJ502" in apply_confirmed(box, box.apply, 1)


@pytest.mark.parametrize("saved", [False, True], ids=["direct", "saved"])
def test_settings_are_merged_again_just_before_the_rename(box, pending, saved):
    _, home = pending
    box.mj("plan", "--out", box.root / "plan.json")
    how = ["--plan", box.root / "plan.json"] if saved else []
    box.apply(*how, on_write=once("fsync", lambda: edit(home / "settings.json", mine=1)))
    assert settings(home / "settings.json") == {"a": 2, "b": 1, "mine": 1}
    assert set_aside(box) == []


def test_a_planned_key_that_changes_during_the_apply_stops_it(box, pending):
    _, home = pending
    box.mj("plan", "--out", box.root / "plan.json")
    hook = once("fsync", lambda: edit(home / "settings.json", a=5))
    assert "MJ502" in box.apply("--plan", box.root / "plan.json", on_write=hook, status=1).stderr
    assert (settings(home / "settings.json")["a"], (home / "CLAUDE.md").read_text()) == (5, "1")


@pytest.mark.parametrize("content", ["", "[]", '{"saved": 1}', '{"format": 1, "sessions": []}'])
def test_a_file_that_is_no_plan_is_refused(box, pending, content):
    said = box.mj("apply", "--plan", write(box.root / "plan.json", content), status=1).stderr
    assert "is not a plan" in said
