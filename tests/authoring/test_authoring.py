"""`mj setup`, `mj diff`, `mj explain` and `mj schema`."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.support.batch import fill, tree
from tests.support.paths import ROOT
from tests.support.sandbox import write

SECRET = "planted-7d41c9"


def git(box, *args, cwd=None):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.test")
    return box.run("git", *identity, *args, cwd=cwd or box.repo).stdout.strip()


def commit(box, files):
    fill(box.repo, files)
    git(box, "init", "-q")
    git(box, "add", "-A")
    git(box, "commit", "-qm", "change")


def profiles(box):
    return tomllib.loads((box.repo / "config.toml").read_text(encoding="utf-8-sig"))["profiles"]


def test_setup_finds_homes_variables_programs_keys_and_profile_files(box):
    fill(box.home / ".codex", {"cheap.config.toml": "", "not.valid.config.toml": ""})
    fill(box.home / ".claude", {})
    work, xdg = fill(box.home / 'my "work" é', {}), fill(box.root / "xdg/opencode", {}).parent
    write(box.bin / "kimi", "#!/bin/sh\n", 0o755)
    write(box.repo / "secrets.toml", f'DEEPSEEK_API_KEY = "{SECRET}"', 0o600)
    done = box.mj("setup", env={"CLAUDE_CONFIG_DIR": str(work), "XDG_CONFIG_HOME": str(xdg)})
    assert profiles(box) == {
        "codex": {"kind": "codex", "home": "~/.codex"},
        "codex-cheap": {"kind": "codex", "home": "~/.codex", "codex_profile": "cheap"},
        "claude": {"kind": "claude", "home": '~/my "work" é'},
        "kimi": {"kind": "kimi"},
        "opencode": {"kind": "opencode", "home": str(xdg / "opencode")},
        "dsh": {
            "kind": "dsh",
            "home": "~/.dsh",
            "environment": {"DEEPSEEK_API_KEY": {"from_secret": "DEEPSEEK_API_KEY"}},
        },
    }
    assert "mj run codex" in done.stdout
    assert {"secrets.toml", "config.local.toml"} <= {*(box.repo / ".gitignore").read_text().split()}
    assert not box.data.exists()
    box.apply()
    box.mj("doctor", "--ci", "--strict")


def test_setup_with_only_an_exported_key_writes_no_key(box):
    box.mj("setup", env={"DEEPSEEK_API_KEY": SECRET})
    assert profiles(box) == {"dsh": {"kind": "dsh", "home": "~/.dsh"}}
    assert SECRET not in (box.repo / "config.toml").read_text()


def test_setup_appends_without_touching_a_byte_and_only_once(box):
    for folder in (".codex", ".codex-work", ".claude"):
        fill(box.home / folder, {})
    before = (
        '\ufeff# mine\r\n[profiles.codex]  # work\r\nkind   = "codex"\r\nhome = "~/.codex-work"\r\n'
        f'[profiles.c]\r\nkind = "claude"\r\nhome = "{box.home}/.claude/"'
    ).encode()
    write(box.repo / "config.toml", before)
    write(box.repo / ".gitignore", "node_modules")
    assert box.json("setup")["added"] == ["codex-2"]
    after = tree(box.repo)
    assert after["config.toml"].startswith(before)
    assert not re.search(rb"[^\r]\n", after["config.toml"])
    assert after[".gitignore"].startswith(b"node_modules\nsecrets.toml\n")
    assert profiles(box)["codex-2"] == {"kind": "codex", "home": "~/.codex"}
    assert box.json("setup")["added"] == []
    assert tree(box.repo) == after


@pytest.mark.parametrize(
    ("config", "has_home", "code"),
    [
        ('profiles = { a = { kind = "grok" } }', True, "MJ508"),
        ("[profiles.a", True, "MJ102"),
        (None, False, "MJ108"),
    ],
)
def test_setup_that_cannot_add_changes_nothing(box, config, has_home, code):
    if config:
        box.config(config)
    if has_home:
        fill(box.home / ".codex", {})
    before = tree(box.repo)
    assert code in box.mj("setup", status=1).stderr
    assert tree(box.repo) == before


def test_setup_offers_and_does_the_import(box):
    fill(box.home / ".codex", {"sessions/2027/rollout-1.jsonl": "{}\n"})
    assert "import codex" in box.mj("setup", "-c", box.root / "first").stdout
    assert not box.data.exists()
    box.mj("setup", "--yes")
    assert (box.staged("codex") / "sessions/2027/rollout-1.jsonl").read_text() == "{}\n"


def test_setup_from_a_url_starts_a_second_machine(box):
    commit(box, {"config.toml": '[profiles.a]\nkind = "grok"\nfiles = "f"', "f/AGENTS.md": "rules"})
    box.env["MJ_CONFIG_DIR"] = str(box.home / "second")
    assert "MJ515" in box.mj("setup", "--from", box.root / "absent", status=1).stderr
    box.mj("setup", "--from", f"file://{box.repo}")
    box.apply()
    assert (box.staged("a") / "AGENTS.md").read_text() == "rules"
    assert git(box, "status", "--porcelain", cwd=box.home / "second") == ""
    assert "not empty" in box.mj("setup", "--from", box.repo, status=1).stderr


BASE = {
    ".gitignore": "secrets.toml\nconfig.local.toml\n*.log\n",
    "config.toml": """
        [profiles.work]
        kind = "codex"
        home = "~/.codex"
        files = "codex"
        settings.model = "old"
        [profiles.claude]
        kind = "claude"
        files = "claude"
        [profiles.gone]
        kind = "grok"
        """,
    "codex/AGENTS.md": "one\ntwo\n",
    "codex/config.toml": '[mcp_servers.db]\ncommand = "db"\nenv.PASS = "before-the-change"\n',
    "claude/settings.json": {"permissions": {"allow": ["Read"]}, "model": "opus"},
    "shared/lint/SKILL.md": "first\n",
}


@pytest.fixture
def repo(box):
    (box.repo / "claude").mkdir()
    (box.repo / "claude/skills").symlink_to("../shared")
    commit(box, BASE)
    return box.repo


def changes(report):
    return {
        (profile["id"], change["path"]): change
        for profile in report["profiles"]
        for change in profile["changes"]
    }


def keys(owner):
    return [(key["key"], key["before"], key["after"]) for key in owner["keys"]]


def test_diff_shows_a_commits_effect_on_each_profile(box, repo):
    config = (repo / "config.toml").read_text().replace('"old"', '"new"').replace("gone", "fresh")
    commit(
        box,
        {
            "config.toml": config + '[sessions.b]\nprofile = "work"\ncount = 2\n',
            "codex/AGENTS.md": "one\n2\n",
            "codex/config.toml": f'[mcp_servers.db]\ncommand = "db"\nenv.PASS = "{SECRET}"\n',
            "claude/settings.json": {"model": "opus", "permissions": {"allow": ["Read", "Edit"]}},
            "shared/lint/SKILL.md": "second\n",
        },
    )
    write(repo / "codex/hooks/new.sh", "echo\n", 0o755)
    report = box.json("diff", "HEAD~1")
    assert report["commit"] == git(box, "rev-parse", "HEAD~1")
    actions = {profile["id"]: profile["action"] for profile in report["profiles"]}
    assert actions == {"work": "update", "claude": "update", "fresh": "create", "gone": "delete"}
    assert ("sessions.b.count", None, 2) in keys(report["profiles"][0])
    found = changes(report)
    assert found.keys() == {
        *(("work", path) for path in ("AGENTS.md", "config.toml", "hooks/new.sh")),
        *(("claude", path) for path in ("settings.json", "skills/lint/SKILL.md")),
        ("fresh", "skills/mj/SKILL.md"),
    }
    assert keys(found["work", "config.toml"]) == [
        ("mcp_servers.db.env.PASS", "(sensitive)", "(sensitive)"),
        ("model", "old", "new"),
    ]
    assert found["work", "AGENTS.md"]["diff"][1:] == [" one", "-two", "+2"]
    assert found["work", "hooks/new.sh"]["note"] == "executable"
    assert keys(found["claude", "settings.json"]) == [("permissions.allow[]", None, "Edit")]
    assert found["claude", "skills/lint/SKILL.md"]["diff"][1:] == ["-first", "+second"]
    for form in ("text", "markdown"):
        printed = box.mj("diff", "HEAD~1", "--format", form).stdout
        assert 'model = "old" -> "new"' in printed
        assert SECRET not in printed


def test_diff_sees_nothing_of_this_machine(box, repo):
    fill(box.home / ".codex", {"config.toml": "not toml", "AGENTS.override.md": "mine"})
    fill(repo, {"config.local.toml": '[profiles.work]\nsettings.model = "x"', "codex/a.log": "x"})
    write(repo / "claude/settings.json", '{\n"model": "opus", "permissions": {"allow": ["Read"]}}')
    before = tree(box.root)
    assert box.mj("diff", "HEAD").stdout == "No profile changes.\n"
    assert tree(box.root) == before


def test_diff_keeps_users_text_inside_the_code_block(box, repo):
    write(repo / "codex/AGENTS.md", "````\n</details>@everyone \x1b[2J\n")
    write(repo / "codex/skills/a\n```\n# b/SKILL.md", "x\n")
    lines = box.mj("diff", "HEAD", "--format", "markdown").stdout.splitlines()
    start = lines.index("`````diff")
    assert lines.index("`````") == len(lines) - 1
    assert not re.search(r"everyone|# b", "\n".join(lines[:start]))
    assert all(line[:1] in "+-~ " for line in lines[start + 1 : -1])
    assert "\\x1b[2J" in "".join(lines)


def test_diff_fits_a_comment(box, repo):
    fill(repo / "codex/skills", {f"s{n}/SKILL.md": "a line of text\n" * 100 for n in range(60)})
    printed = box.mj("diff", "HEAD", "--format", "markdown").stdout
    assert len(printed) < 65_536
    assert "more lines are left out" in printed


def test_diff_reports_a_broken_profile_and_does_not_show_it_as_emptied(box, repo):
    fill(repo, {"claude/settings.json": "{", "codex/AGENTS.md": "changed\n"})
    report = box.json("diff", "HEAD", status=1)
    assert [found["code"] for found in report["diagnostics"]] == ["MJ102"]
    assert list(changes(report)) == [("work", "AGENTS.md")]


def test_diff_against_a_commit_without_a_config_or_an_unknown_one(box):
    commit(box, {"README": ""})
    write(box.repo / "sub dir/config.toml", '[profiles.a]\nkind = "grok"\nsettings.x = 1')
    report = box.json("diff", "HEAD", "-c", box.repo / "sub dir")
    assert keys(changes(report)["a", "config.toml"]) == [("x", None, 1)]
    refused = box.mj("diff", "-c", box.repo / "sub dir", "--", "--output=x", status=1)
    assert "MJ106" in refused.stderr


@pytest.fixture
def layered(box):
    home = {
        "config.toml": 'a = 1\nmodel = "home"\n[agents]\nmax_threads = 2\n',
        "p.config.toml": '\n\nc = 3\nmodel = "profile"\n[[skills.config]]\nname = "x"\n',
        "AGENTS.md": "home",
        "skills/s/SKILL.md": "",
    }
    fill(box.home / ".codex", home)
    files = '\nb = 2\nmodel = "files"\n[[skills.config]]\nname = "y"\n'
    fill(box.repo / "f", {"config.toml": files, "AGENTS.md": "files"})
    write(box.repo / "secrets.toml", f'T = "{SECRET}"')
    write(box.repo / "config.local.toml", "\n[profiles.work.settings]\ne = 5\n")
    box.config("""\
        [profiles.work]
        kind = "codex"
        home = "~/.codex"
        files = "f"
        codex_profile = "p"
        environment.TOKEN = { from_secret = "T" }
        [profiles.work.settings]
        d = 4
        model = "settings"
        """)


def source(row):
    return row["layer"], row["file"] and Path(row["file"]).name, row["line"]


@pytest.mark.usefixtures("layered")
def test_explain_names_the_layer_and_line_of_every_value(box):
    report = box.json("explain", "work")
    found = {(row["path"], row["key"]): source(row) for row in report["values"]}
    expected = {
        ("config.toml", "a"): ("home", "config.toml", 1),
        ("config.toml", "agents.max_concurrent_threads_per_session"): ("home", "config.toml", 4),
        ("config.toml", "b"): ("files", "config.toml", 2),
        ("config.toml", "skills.config[0]"): ("files", "config.toml", 4),
        ("config.toml", "c"): ("codex_profile", "p.config.toml", 3),
        ("config.toml", "skills.config[1]"): ("codex_profile", "p.config.toml", 5),
        ("config.toml", "d"): ("settings", "config.toml", 8),
        ("config.toml", "e"): ("settings", "config.local.toml", 3),
        ("config.toml", "features.shell_snapshot"): ("mj", None, None),
        ("AGENTS.md", None): ("files", "AGENTS.md", None),
        ("skills/s/SKILL.md", None): ("home", "SKILL.md", None),
        ("environment", "TOKEN"): ("environment", "config.toml", 6),
        ("environment", "CODEX_HOME"): ("mj", None, None),
    }
    assert {key: found.get(key) for key in expected} == expected
    assert SECRET not in json.dumps(report) + box.mj("explain", "work").stdout


@pytest.mark.usefixtures("layered")
def test_explain_of_one_key_lists_what_it_overrides(box):
    (row,) = box.json("explain", "work", "config.toml", "model")["values"]
    assert (row["value"], source(row)) == ("settings", ("settings", "config.toml", 9))
    assert [(lower["layer"], lower["line"]) for lower in row["overrides"]] == [
        ("codex_profile", 4),
        ("files", 3),
        ("home", 2),
    ]
    assert "`model`?" in box.mj("explain", "work", "config.toml", "modle", status=1).stderr
    assert "`config.toml`?" in box.mj("explain", "work", "config.tml", status=1).stderr


def test_schema_accepts_good_configs_and_rejects_bad_ones(box):
    schema = json.loads(box.mj("schema").stdout)
    Draft202012Validator.check_schema(schema)
    is_valid = Draft202012Validator(schema).is_valid
    good = [*ROOT.glob("examples/*/config.toml"), *ROOT.glob("tests/config/data/*.toml")]
    assert len(good) >= 3
    assert [path.name for path in good if not is_valid(tomllib.loads(path.read_text()))] == []
    for bad in (
        'profiles.a = { kind = "codex", enabeld = false }',
        'profiles.a = { kind = "gemini" }',
        'profiles.a = { kind = "codex", environment.K = { from_vault = "x" } }',
        'sessions.b = { profile = "a", count = "2" }',
        'machines.m = { kind = "ssh" }',
        'doctor.ignore = ["MJ999"]',
        "projet = 1",
    ):
        assert not is_valid(tomllib.loads(bad)), bad
    assert "login" in schema["$defs"]["Profile"]["properties"]["home"]["description"]


def test_diff_is_empty_when_git_converts_line_endings(box, repo):
    commit(box, {".gitattributes": "* text eol=crlf\n"})
    write(repo / "codex/AGENTS.md", b"one\r\ntwo\r\n")
    assert box.mj("diff", "HEAD").stdout == "No profile changes.\n"


def test_diff_compares_a_submodule_by_its_commit(box, repo):
    vendored = fill(repo / "codex/skills/vendored", {"SKILL.md": "one"})
    for args in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "one")):
        git(box, *args, cwd=vendored)
    commit(box, {})
    assert box.mj("diff", "HEAD").stdout == "No profile changes.\n"
    git(box, "commit", "-qm", "two", "--allow-empty", cwd=vendored)
    commit(box, {})
    report = box.json("diff", "HEAD~1...HEAD")
    assert (report["profiles"], len(report["notes"])) == ([], 1)
    assert "codex/skills/vendored" in report["notes"][0]


def test_diff_follows_a_config_that_was_moved_and_notes_a_new_project(box):
    config = '[profiles.a]\nkind = "codex"\nfiles = "f"\n'
    commit(box, {"old/config.toml": config, "old/f/config.toml": "a = 1"})
    git(box, "mv", "old", "new")
    write(box.repo / "new/config.toml", f'project = "other"\n{config}')
    report = box.json("diff", "HEAD", "-c", box.repo / "new")
    assert report["profiles"] == []
    assert "new, empty home" in report["notes"][0]


def test_setup_from_a_url_names_a_config_in_a_subfolder(box):
    commit(box, {"agents/config.toml": '[profiles.a]\nkind = "grok"'})
    done = box.mj("setup", "--from", box.repo, "-c", box.home / "second")
    assert f"export MJ_CONFIG_DIR={box.home}/second/agents" in done.stdout


def test_setup_does_not_take_a_home_that_is_out_of_reach_for_none(box):
    write(box.bin / "codex", "#!/bin/sh\n", 0o755)
    (home := box.home / ".codex").symlink_to(home)  # Unlike a permission, a loop stops root too.
    assert str(home) in box.mj("setup", status=1).stderr
    assert not (box.repo / "config.toml").exists()
