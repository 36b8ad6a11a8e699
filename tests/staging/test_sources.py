"""Reading a profile's home and `files`: layers, links, modes and limits."""

import os

import pytest

from tests.support.batch import CHATGPT_LOGIN, Batch, each, fill, load, tree
from tests.support.sandbox import Sandbox, write

# Profile -> its kind, a file of its home and its content, the code, the line, part of the remedy.
BAD_FILES = {
    "toml": ("codex", "config.toml", "a = 1\nb = made-up-secret", "MJ102", 2, "need quotes"),
    "json": ("claude", "settings.json", '{\n"a": made-up-secret}', "MJ102", 2, "commas"),
    "comment": ("claude", "settings.json", "{\n// a\n}", "MJ102", 2, "no comments"),
    "jsonc": ("opencode", "opencode.jsonc", '{\n// a\n"a": made-up-secret}', "MJ102", 3, "quotes"),
    "array": ("muse", "settings.json", "[]", "MJ104", 1, "`{ }`"),
    "utf-16": ("kimi", "mcp.json", "{}".encode("utf-16"), "MJ102", 1, "UTF-8"),
    "nested": ("claude", "settings.json", '{"a":' * 200 + "1" + "}" * 200, "MJ111", None, "Flat"),
}


def sparse(path, size):
    os.truncate(write(path, ""), size)


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(box := Sandbox(tmp_path_factory.mktemp("sources")))
    for name, (kind, file, content, *_) in BAD_FILES.items():
        batch.add(name, kind, home={file: content})

    dotfiles = fill(box.home / "dotfiles", {"rules.md": "linked", "lint/SKILL.md": "lint"})
    home = batch.add("links", "grok", home={"skills/own/SKILL.md": "own"})
    (home / "AGENTS.md").symlink_to(dotfiles / "rules.md")
    for name, target in (("lint", dotfiles / "lint"), ("twin", "lint")):
        (home / "skills" / name).symlink_to(target)
    for name, target in (("dangling", "absent"), ("itself", "itself"), ("up", "..")):
        (home / "skills/own" / name).symlink_to(target)
    os.mkfifo(home / "skills/own/pipe")

    home = batch.add("modes", "grok", home={"skills/.git/HEAD": "x", "skills/é b\n.md": b"\xff"})
    for name, mode in (("run", 0o755), ("read", 0o444), ("wide", 0o4777)):
        write(home / "skills" / name, "", mode)

    batch.add(
        "layers",
        "claude",
        'settings = { c = "settings", permissions.allow = ["c"] }',
        {
            "settings.json": {"a": "home", "b": "home", "d": [1], "permissions": {"allow": ["a"]}},
            **dict.fromkeys(("CLAUDE.md", "skills/a/SKILL.md", "agents/x", "rules/y/z"), "home"),
        },
        {
            "settings.json": {
                "b": "files",
                "c": "",
                "d": [2],
                "permissions": {"allow": ["b", "a"]},
            },
            **dict.fromkeys(("CLAUDE.md", "skills/b/SKILL.md", "agents/x/y", "rules/y"), "files"),
            "status.sh": "files",
        },
    )
    batch.add("login-in-git", "codex", files={"auth.json": CHATGPT_LOGIN})
    mentions = {
        "CLAUDE.md": "@notes/a.md `@notes/code.md` @.credentials.json",
        "notes/a.md": "@b.md",
        **dict.fromkeys(("notes/b.md", "notes/code.md", ".credentials.json"), "@a.md"),
    }
    batch.add("mentions", "claude", home=mentions)
    status = {"statusLine": {"command": "${CLAUDE_CONFIG_DIR:-${HOME}/.claude}/status.sh"}}
    batch.add("command", "claude", home={"settings.json": status, "status.sh": "echo"})

    (batch.add("unmounted", "codex") / "config.toml").symlink_to(box.home / "absent.toml")
    write(box.repo / "secrets.toml", 'SAVED = "made-up-saved"', 0o600)
    batch.add("whole-repo", "claude", 'files = "."')

    os.mkfifo(batch.add("pipe", "codex") / "config.toml")
    sparse(batch.add("big-settings", "codex") / "config.toml", (16 << 20) + 1)
    sparse(batch.add("big-tree", "codex") / "skills/model.bin", (2 << 30) + 1)
    batch.add("deep", "codex", home={"skills/" + "d/" * 101 + "x": ""})
    batch.add("many", "codex", home={f"skills/0/{n}": "" for n in range(400)})
    for n in range(1, 251):
        (batch.homes["many"] / f"skills/{n}").symlink_to("0")

    box.data.mkdir()
    (batch.add("link-to-data", "codex") / "skills").symlink_to(box.data)
    batch.declare(f'[profiles.around-data]\nkind = "codex"\nhome = "{box.data}"')
    return batch.apply(status=1)


@each(BAD_FILES)
def test_bad_settings_file_blocks_its_profile(batch, name):
    _, file, _, code, line, remedy = BAD_FILES[name]
    found = batch.blocked(name, code)
    assert (found["file"], found["line"]) == (str(batch.homes[name] / file), line)
    assert remedy in found["remedy"]
    assert "made-up-secret" not in batch.output


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("pipe", "MJ202", "not a regular file"),
        ("big-settings", "MJ111", "16 MiB"),
        ("big-tree", "MJ111", "2 GiB"),
        ("many", "MJ111", "100,000 files"),
        ("deep", "MJ111", "100 nested folders"),
        ("link-to-data", "MJ205", "overlaps"),
        ("around-data", "MJ205", "overlaps"),
    ],
)
def test_unusable_source_is_refused_with_its_reason(batch, name, code, cause):
    assert cause in batch.blocked(name, code)["cause"]


def test_links_become_regular_files(batch):
    staged = batch.staged("links")
    assert tree(staged) == {
        "AGENTS.md": b"linked",
        "skills/own/SKILL.md": b"own",
        "skills/lint/SKILL.md": b"lint",
        "skills/twin/SKILL.md": b"lint",
    }
    assert not [path for path in staged.rglob("*") if path.is_symlink()]


def test_dangling_links_loops_and_pipes_are_skipped_with_a_warning(batch):
    found = [(os.path.basename(one["file"]), one["code"]) for one in batch.diagnostics("links")]
    assert found == [(name, "MJ204") for name in ("dangling", "itself", "pipe", "up")]


def test_settings_file_that_links_nowhere_gets_a_warning(batch):
    assert batch.codes("unmounted") == ["MJ204"]


def test_files_that_hold_the_secrets_file_do_not_stage_it(batch):
    assert "secrets.toml" not in tree(batch.staged("whole-repo"))


def test_files_keep_execute_bits_and_odd_names_and_stay_writable(batch):
    skills = batch.staged("modes") / "skills"
    modes = {name: (skills / name).stat().st_mode & 0o7777 for name in ("run", "read", "wide")}
    assert modes == {"run": 0o755, "read": 0o644, "wide": 0o755}
    assert tree(skills) == dict.fromkeys(modes, b"") | {"é b\n.md": b"\xff"}


def test_settings_merge_by_layer_and_permission_rules_are_joined(batch):
    assert load(batch.staged("layers") / "settings.json") == {
        "a": "home",
        "b": "files",
        "c": "settings",
        "d": [2],
        "permissions": {"allow": ["a", "b", "c"]},
    }


def test_other_files_replace_those_of_the_home(batch):
    staged = tree(batch.staged("layers"))
    assert {name for name in staged if staged[name] == b"home"} == {"skills/a/SKILL.md"}
    from_files = {"CLAUDE.md", "skills/b/SKILL.md", "agents/x/y", "rules/y", "status.sh"}
    assert {name for name in staged if staged[name] == b"files"} == from_files


def test_login_in_files_is_not_staged(batch):
    assert batch.codes("login-in-git") == ["MJ204"]
    assert "auth.json" not in tree(batch.staged("login-in-git"))


def test_files_that_instructions_import_are_staged(batch):
    assert tree(batch.staged("mentions")).keys() == {"CLAUDE.md", "notes/a.md", "notes/b.md"}


def test_file_that_a_command_reaches_through_the_home_variable_is_staged(batch):
    assert tree(batch.staged("command"))["status.sh"] == b"echo"


def test_next_plan_is_empty(batch):
    report = batch.box.json("plan", "--check", "links", "modes", "layers", "mentions")
    assert {row["action"] for row in report["sessions"]} == {"none"}


def test_staged_home_is_neither_a_source_nor_a_data_dir(box):
    batch = Batch(box)
    batch.add("work", "codex")
    staged = batch.apply().staged("work")
    batch.declare(f'[profiles.copy]\nkind = "codex"\nhome = "{staged}"')
    batch.apply(status=1).blocked("copy", "MJ205")
    assert "MJ205" in box.apply(env={"MJ_DATA_DIR": str(staged / "mj")}, status=1).stderr
    assert not (staged / "mj").exists()


@pytest.mark.parametrize("kind", ["codex", "dsh"])
def test_vanished_home_removes_nothing(box, kind):
    batch = Batch(box)
    home = batch.add("work", kind, 'environment.DEEPSEEK_API_KEY = "k"', {"AGENTS.md": "kept"})
    batch.apply(status=0)
    home.rename(box.home / "unmounted")
    assert batch.apply(status=1).codes("work") == ["MJ201"]
    assert (batch.staged("work") / "AGENTS.md").read_text() == "kept"
