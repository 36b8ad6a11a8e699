"""A fault at each write of an apply: every file and tree stays whole, and the next run finishes."""

import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from tests.promises.homes import applied, assert_settled, fill, login, profile, set_aside, tree
from tests.support.faults import FAULTS, failing
from tests.support.sandbox import write

SOURCE = {
    "AGENTS.md": "old",
    "config.toml": 'model = "old"\n',
    "auth.json": login(1),
    "skills/a/SKILL.md": "old a",
}
CONVERSATION = {"sessions/one.jsonl": "a conversation"}


def create(box):
    profile(box, "codex", SOURCE)


def update(box):
    source, home = applied(box, "codex", SOURCE | {"hooks.json": "{}"})
    fill(source, {"AGENTS.md": "new", "config.toml": 'model = "new"\n'})
    (source / "hooks.json").unlink()
    fill(home, CONVERSATION | {"AGENTS.md": "by hand", "config.toml": 'model = "old"\nmine = 1\n'})


def update_under_the_harness_lock(box):
    applied(box, "claude", {".claude.json": {"mcpServers": {"db": {"command": "old"}}}})
    write(box.home / "work/.claude.json", {"mcpServers": {"db": {"command": "new"}}})


def swap_skills(box):
    source, home = applied(box, "codex", SOURCE)
    fill(source, {"skills/a/SKILL.md": "new a"})
    fill(home, {"skills/.system/own": "the harness's", "skills/mine/SKILL.md": "by hand"})


def swap_skills_by_two_renames(box):
    box.exchange = False
    swap_skills(box)
    write(box.home / "work/AGENTS.md", "new")


def write_login_back(box):
    _, home = applied(box, "codex", SOURCE, '[sessions.other]\nprofile = "work"')
    write(home / "auth.json", login(2))


def retire(box):
    applied(box, "codex", SOURCE, '[sessions.other]\nprofile = "work"')
    fill(box.folder / "homes/other/codex", CONVERSATION | {"auth.json": login(2)})
    profile(box, "codex", {})


def units(box):
    """What must be all old or all new: each file of each home, and each skills tree as one."""
    found = {}
    for home in (box.home / "work", *box.folder.glob("homes/*/*")):
        for path, text in tree(home).items():
            if path.startswith("skills/") and not path.startswith("skills/.system/"):
                found.setdefault(home / "skills", {})[path] = text
            elif not path.endswith((".lock", ".mj-new", ".system/own")):
                found[home / path] = text
    return found


def remains(box):
    """All that the next run goes by. A journal's inodes and times differ from run to run."""
    return {
        path: path.is_file() and (len(data) > 0 if "journal" in path.name else data)
        for folder in (box.home, box.data)
        for path in folder.rglob("*")
        if "aside" not in path.parts and path.name != "index"
        for data in [path.is_file() and path.read_bytes()]
    }


def outcome(box):
    """All that a run leaves, but for caches, Codex's lock files and the names that hold a time."""
    entries = {
        path: path.is_file() and not path.is_relative_to(box.data / ".user") and path.read_bytes()
        for folder in (box.home, box.data, box.root / "tmp")
        for path in folder.rglob("*")
        if "aside" not in path.parts and path.name not in ("index", "auth.lock", "auth.json.lock")
    }
    del entries[box.data / "default/mj.sqlite3"]
    with closing(sqlite3.connect(box.data / "default/mj.sqlite3")) as database:
        rows = database.execute("select id, status, settled from sessions order by id").fetchall()
    return entries, set_aside(box), rows


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "scene",
    [
        *(create, update, update_under_the_harness_lock),
        *(swap_skills, swap_skills_by_two_renames, write_login_back, retire),
    ],
)
def test_a_fault_at_any_write_loses_nothing(box, scene, fault):
    scene(box)
    box.data.mkdir(exist_ok=True)
    for folder in (box.home, box.data):
        shutil.copytree(folder, box.root / "start" / folder.name)
    old = units(box)
    box.apply()
    assert_settled(box)
    new, finished, reached = units(box), outcome(box), box.root / "reached"
    assert new != old

    recovered = []
    for step in count():
        for folder in (box.home, box.data):
            shutil.rmtree(folder)
            shutil.copytree(box.root / "start" / folder.name, folder)
        done = box.apply(status=None, on_write=failing(step, fault, reached))
        if not reached.exists():
            break
        (call,) = os.listdir(reached)
        shutil.rmtree(reached)

        now = units(box)
        assert done.returncode in ([-9] if fault == "SIGKILL" else [0, 1])
        for path in old | new | now:
            between_renames = not box.exchange and path.name == "skills" and path not in now
            assert between_renames or now.get(path) in (old.get(path), new.get(path)), (step, path)
        if scene is create:
            assert now in (old, new), step
        if done.returncode == 0:
            assert now == new, (step, done.stderr)
        if fault != "SIGKILL" and set_aside(box):
            assert str(box.folder / "aside") in done.stdout + done.stderr, step

        # Many faults leave the same behind, and one recovery stands for them all.
        if (left := remains(box)) in recovered:
            continue
        recovered.append(left)
        for lock in box.folder.glob("homes/*/*/.claude.json.lock"):
            os.utime(lock, (0, 0))  # Spares the wait for it to go stale.
            if call == "rmdir" and fault != "SIGKILL":
                lock.rmdir()  # mj was refused just this, so it falls to the harness.
        box.apply()
        for part, wanted in zip(outcome(box), finished, strict=True):
            assert part == wanted, (step, call)
    assert step > 10
