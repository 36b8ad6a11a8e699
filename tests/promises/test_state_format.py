"""Every released format of the state opens whole. Add a dump for each, and never edit one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mj.reconciler.state import FORMAT
from tests.promises.homes import applied, changes, fill, profile, set_aside, tree
from tests.support.batch import MANAGED
from tests.support.sandbox import write

# What the dumps were made from: these files, this key, and a session `old` that was retired.
FILES = {"AGENTS.md": "rules", "config.toml": "a = 1\nb = 1\n", "skills/a/SKILL.md": "a"}
KEY = b"k" * 32


def run_sql(box, script):
    with closing(sqlite3.connect(box.data / "default/mj.sqlite3")) as database:
        database.executescript(script)


@pytest.mark.here_only
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_an_earlier_state_keeps_its_ownership_sessions_and_history(box, number):
    source, home = profile(box, "codex", FILES)
    fill(home, FILES)
    write(box.data / ".user/key", KEY)
    run_sql(box, Path(__file__).with_name(f"state_format_{number}.sql").read_text())
    assert changes(box) == {MANAGED: "create"}
    past = [(s["ids"], s["action"]) for e in box.json("history")["history"] for s in e["sessions"]]
    assert past == [(["old"], "retire"), (["work", "old"], "create")]

    (source / "AGENTS.md").unlink()
    write(source / "config.toml", "a = 1\n")
    assert changes(box) == {"AGENTS.md": "delete", "config.toml": "update", MANAGED: "create"}
    assert "/elsewhere/config.toml" in box.apply(status=1).stderr
    box.apply("--move")
    assert (tree(home), set_aside(box)) == (tree(source), [])


@pytest.mark.parametrize("command", [["plan"], ["apply", "--yes"], ["gc", "--all", "--yes"]])
def test_a_newer_state_is_refused_and_left_alone(box, command):
    source, _ = applied(box, "codex", FILES)
    write(source / "AGENTS.md", "new")
    run_sql(box, f"pragma user_version = {FORMAT + 1}")
    before = tree(box.data)
    assert "Upgrade mj" in box.mj(*command, status=1).stderr
    assert tree(box.data) == before


@pytest.mark.here_only
@pytest.mark.parametrize("command", [["plan"], ["apply", "--yes"], ["gc", "--all", "--yes"]])
def test_a_state_that_is_out_of_reach_is_not_taken_for_none(box, command):
    _, home = applied(box, "codex", FILES)
    state = box.data / "default/mj.sqlite3"
    state.unlink()
    state.symlink_to(state)  # Unlike a permission, a loop stops root too.
    assert "mj's database cannot be reached" in box.mj(*command, status=1).stderr
    assert tree(home) == FILES


def test_a_damaged_state_can_be_moved_away_without_loss(box):
    _, home = applied(box, "codex", FILES)
    state = write(box.data / "default/mj.sqlite3", "not a database" * 100)
    assert "Move the file away" in box.apply(status=1).stderr
    state.unlink()
    box.apply()
    assert (tree(home), set_aside(box)) == (FILES, [])


@pytest.mark.here_only
@pytest.mark.parametrize(("number", "kept"), [(1, []), (2, ["old"])])
def test_quota_history_is_kept_and_added_to(box, number, kept):
    def sampled():
        samples = box.json("quota", "--history", "--days", "36500")["samples"]
        return sorted(sample["profile_id"] for sample in samples)

    profile(box, "codex", FILES)
    (box.data / "default").mkdir(parents=True)
    run_sql(box, Path(__file__).with_name(f"state_format_{number}.sql").read_text())
    run_sql(box, "delete from meta")
    assert sampled() == kept
    box.mj("quota")
    assert sampled() == [*kept, "work"]
    assert len(box.json("history")["history"]) == 2
