"""The work that an apply can have before it, and what it leaves."""

import sqlite3
from contextlib import closing

from tests.promises.homes import applied, fill, login, profile, set_aside, tree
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
