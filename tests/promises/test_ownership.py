"""mj owns only what it rendered, and only reads its sources."""

import json
import os
import shutil
import time

import pytest

from tests.promises.homes import (
    applied,
    assert_settled,
    changes,
    edit,
    fill,
    login,
    profile,
    set_aside,
    settings,
    stamps,
    tree,
)
from tests.support.sandbox import write


def allow(*rules):
    return {"permissions": {"allow": list(rules)}}


def servers(**named):
    return {"mcpServers": named}


DB, MINE = {"command": "db"}, {"command": "mine"}
# The source, what the session makes of it, the source's next version, and the result.
SETTINGS = {
    "an addition stays": ({"a": 1}, {"a": 1, "mine": 1}, {"a": 2}, {"a": 2, "mine": 1}),
    "an edit is undone": ({"a": 1}, {"a": 5}, {"a": 1}, {"a": 1}),
    "true is not 1": ({"a": True}, {"a": 1}, {"a": True}, {"a": True}),
    "a removal is undone": ({"a": {"b": 1}}, {}, {"a": {"b": 1}}, {"a": {"b": 1}}),
    "a dropped key goes": ({"t": {"a": 1}}, {"t": {"a": 1, "b": 2}}, {}, {"t": {"b": 2}}),
    "an emptied table goes": ({"t": {"a": 1}, "b": 1}, None, {"b": 1}, {"b": 1}),
    "a value becomes a table": ({"a": 1}, None, {"a": {"b": 1}}, {"a": {"b": 1}}),
    "a table becomes a value": ({"a": {"b": 1}}, None, {"a": 1}, {"a": 1}),
    "an array is one value": ({"a": [1, 2]}, {"a": [2, 1]}, {"a": [1, 2]}, {"a": [1, 2]}),
    "a followed key stays": ({"model": "a"}, {"model": "m"}, {"model": "a"}, {"model": "m"}),
    "a followed key follows": ({"model": "a"}, {"model": "m"}, {"model": "b"}, {"model": "b"}),
    "a set by element": (allow("a", "b"), allow("m", "a", "b"), allow("a"), allow("a", "m")),
    "a set is refilled": (allow("a"), allow("m"), allow("a"), allow("a", "m")),
    "a dropped set": (allow("a"), allow("a", "m"), {}, allow("m")),
}
STATE = {
    "written once": ({"theme": "a"}, None, {"theme": "b"}, {"theme": "a"}),
    "a server goes whole": (
        servers(db=DB),
        servers(db=DB | {"timeout": 1}, mine=MINE),
        {},
        servers(mine=MINE),
    ),
    "a server is enforced": (servers(db=DB), servers(db=MINE), servers(db=DB), servers(db=DB)),
}


@pytest.mark.parametrize(
    ("name", "first", "in_session", "second", "result"),
    [
        pytest.param(name, *case, id=title)
        for name, cases in (("settings.json", SETTINGS), (".claude.json", STATE))
        for title, case in cases.items()
    ],
)
def test_settings_merge_three_ways(box, name, first, in_session, second, result):
    source, home = applied(box, "claude", {name: first})
    if in_session is not None:
        write(home / name, in_session)
    write(source / name, second)
    box.apply()
    assert json.dumps(settings(home / name), sort_keys=True) == json.dumps(result, sort_keys=True)
    assert_settled(box)


def test_settings_in_the_config_enforce_a_followed_key(box):
    _, home = applied(box, "claude", {}, 'settings.model = "pinned"')
    edit(home / "settings.json", model="mine")
    box.apply()
    assert settings(home / "settings.json") == {"model": "pinned"}


def test_reordered_json_is_no_drift(box):
    _, home = applied(box, "claude", {"settings.json": {"a": 1.0} | allow("x", "y")})
    write(home / "settings.json", json.dumps(allow("y", "x") | {"a": 1}, indent=8))
    assert_settled(box)


def test_reordered_permission_patterns_are_drift(box):
    rules = {"permission": {"bash": {"*": "allow", "rm *": "deny"}}}
    _, home = applied(box, "opencode", {"opencode.json": rules})
    edit(home / "opencode.json", permission={"bash": {"rm *": "deny", "*": "allow"}})
    assert changes(box) == {"opencode.json": "update"}
    box.apply()
    assert list(settings(home / "opencode.json")["permission"]["bash"]) == ["*", "rm *"]


def test_toml_keeps_the_sessions_trust_and_comments(box):
    source, home = applied(box, "codex", {"config.toml": 'approval_policy = "never"\n'})
    added = '\n# mine\n[projects."/src/app"]\ntrust_level = "trusted"\n'
    write(home / "config.toml", (home / "config.toml").read_text() + added)
    assert_settled(box)
    write(source / "config.toml", 'approval_policy = "untrusted"\n')
    box.apply()
    assert (home / "config.toml").read_text() == 'approval_policy = "untrusted"\n' + added
    assert set_aside(box) == []


@pytest.mark.parametrize(
    ("path", "after_an_edit", "after_a_new_source"),
    [
        ("AGENTS.md", "old", "new"),
        ("rules/default.rules", "mine", "new"),
        ("memories/notes.md", "mine", "mine"),
    ],
)
def test_files_are_enforced_followed_or_written_once(box, path, after_an_edit, after_a_new_source):
    source, home = applied(box, "codex", {path: "old"})
    write(home / path, "mine")
    box.apply()
    assert (home / path).read_text() == after_an_edit
    write(source / path, "new")
    box.apply()
    assert (home / path).read_text() == after_a_new_source


def test_a_second_apply_writes_nothing_and_sources_are_only_read(box):
    files = {"AGENTS.md": "a", "config.toml": "a = 1", "skills/a/f": "a", "auth.json": login(1)}
    source, _ = profile(box, "codex", files)
    sources = stamps(source), stamps(box.repo)
    box.apply()
    before = stamps(box.data)
    assert box.json("apply", "--yes")["sessions"][0]["action"] == "none"
    assert stamps(box.data) == before
    assert (stamps(source), stamps(box.repo)) == sources


def test_a_login_returns_through_a_link_and_nothing_else_does(box):
    source, home = profile(box, "codex", {"AGENTS.md": "a"})
    (source / "auth.json").symlink_to(real := write(box.root / "vault/auth.json", login(1)))
    box.apply()
    fill(home, {"auth.json": login(2), "AGENTS.md": "mine", "skills/mine/SKILL.md": "mine"})
    box.apply()
    assert settings(real) == login(2)
    kept = {path: text for path, text in tree(source).items() if not path.endswith(".lock")}
    assert kept == {"AGENTS.md": "a", "auth.json": f"-> {real}"}


@pytest.mark.here_only
def test_a_staged_home_is_refused_as_a_source(box):
    _, home = applied(box, "codex", {"AGENTS.md": "a"})
    box.config(f'[profiles.work]\nkind = "codex"\nhome = "{home}"')
    assert "MJ205" in box.apply(status=1).stderr


@pytest.mark.parametrize("side", [0, 1], ids=["source", "session"])
def test_an_edit_that_keeps_size_and_mtime_is_seen(box, side):
    # Enough files, old enough, for both sides to be judged by the index.
    homes = profile(box, "codex", {f"skills/a/{n}.md": "aaaa" for n in range(80)})
    for _ in range(2):
        time.sleep(0.03)
        box.apply()
    before = (path := homes[side] / "skills/a/7.md").stat()
    path.write_text("bbbb")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changes(box) == {"skills/a/7.md": "update"}


@pytest.mark.usefixtures("any_file_system")
def test_sessions_share_no_file_and_are_private(box):
    files = {"AGENTS.md": "old", "skills/a/SKILL.md": "a", "auth.json": login(1)}
    source, _ = applied(box, "codex", files, '[sessions.more]\nprofile = "work"\ncount = 2')
    write(source / "AGENTS.md", "new")
    box.apply()
    homes = list(box.folder.glob("homes/*/codex"))
    assert [(home / name).stat().st_nlink for home in homes for name in files] == [1] * 9
    assert {home.stat().st_mode & 0o777 for home in homes} == {0o700}
    assert {(home / "auth.json").stat().st_mode & 0o777 for home in homes} == {0o600}


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("top", ["skills", "agents"])
def test_a_source_changes_between_file_and_folder_and_then_goes(box, top):
    source, home = applied(box, "claude", {f"{top}/a/x": "file", "CLAUDE.md": "stays"})
    for files in ({"a/x/y/z": "folder"}, {"a/x": "file again"}, {}):
        shutil.rmtree(source / top)
        fill(source / top, files)
        box.apply()
        assert tree(home / top) == files
        assert_settled(box)
    assert not (home / top / "a" if top == "skills" else home / top).exists()
    assert set_aside(box) == []


def test_a_removed_skill_takes_its_by_products_along(box):
    source, home = applied(box, "codex", {"skills/a/SKILL.md": "a", "skills/b/SKILL.md": "b"})
    write(home / "skills/a/__pycache__/x.pyc", "compiled")
    assert_settled(box)
    shutil.rmtree(source / "skills/a")
    box.apply()
    assert set(os.listdir(home / "skills")) - {"mj"} == {"b"}
    assert_settled(box)
