"""What each harness's staged home holds, and the environment that points at it."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.batch import CHATGPT_LOGIN, CLAUDE_LOGIN, Batch, each, fill, load, tree
from tests.support.sandbox import Sandbox, write

KEY = "DEEPSEEK_API_KEY"
COMMON = ["skills/lint/SKILL.md", "skills/lint/scripts/run.py"]
PRIVATE = ["history.jsonl", "sessions/old.jsonl", "cache/x", "logs/x", ".ssh/id", ".aws/config"]
# Kind -> the plain files that are staged, and those that are not.
ENTRIES = {
    "codex": (
        "AGENTS.md AGENTS.override.md instructions.md rules/a.rules prompts/a.md agents/a.toml",
        "skills/.system/a/SKILL.md shell_snapshots/a.sh state_5.sqlite fast.config.toml",
    ),
    "claude": (
        "CLAUDE.md plugins/cache/a/x agents/a.md commands/a.md rules/a.md projects/p/memory/a.md",
        "skills/synced/a/SKILL.md skills/.trash/a/SKILL.md projects/p/old.jsonl backups/a",
    ),
    "kimi": ("AGENTS.md SYSTEM.md device_id agents/a.md plugins/a/x", "session_index.jsonl"),
    "grok": ("AGENTS.md agent_id plugins/a/x", "downloads/grok"),
    "muse": ("AGENTS.md rules/a.md", ".data/muse/sessions/old"),
    "opencode": ("AGENTS.md agents/a.md commands/a.md", "node_modules/a/x .data/opencode/log/a"),
    "dsh": ("AGENTS.md", ".credentials.yaml .env config.toml"),
}
# Kind -> its settings and logins, which arrive with the same values.
RECORDS = {
    "codex": {"config.toml": 'model = "m" # why\n', "auth.json": CHATGPT_LOGIN},
    "claude": {"settings.json": {"model": "m"}, ".claude.json": {"theme": "dark"}},
    "kimi": {
        "config.toml": 'default_model = "m"\n',
        "mcp.json": {"mcpServers": {"a": {"command": "a"}}},
        "credentials/kimi-code.json": {"access_token": "a", "expires_at": 4e9},
    },
    "grok": {
        "config.toml": '[models]\ndefault = "m"\n',
        "auth.json": {"issuer": {"key": "a", "expires_at": "2099-01-01T00:00:00Z"}},
    },
    "muse": {
        "trust.json": {"projects": {"/src": "trusted"}},
        "auth.json": {"providers": {"meta": {"access_token": "a", "expires_at": 4e9}}},
    },
    "opencode": {"opencode.json": {"model": "p/m"}, "opencode.jsonc": {"theme": "dark"}},
    "dsh": {},
}
ADDED = {"claude": {".credentials.json"}, "muse": {"settings.json"}, "opencode": {"service.json"}}
XDG = {"XDG_CONFIG_HOME": "{home.parent}", "XDG_DATA_HOME": "{home}/.data"}
# Kind -> what mj sets, and what it takes out of the caller's environment.
VARIABLES = {
    "codex": (
        {"CODEX_HOME": "{home}"},
        "OPENAI_API_KEY CODEX_API_KEY CODEX_ACCESS_TOKEN OPENAI_BASE_URL",
    ),
    "claude": (
        {"CLAUDE_CONFIG_DIR": "{home}"},
        "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_OAUTH_TOKEN",
    ),
    "kimi": ({"KIMI_CODE_HOME": "{home}"}, "KIMI_API_KEY"),
    "grok": ({"GROK_HOME": "{home}"}, "XAI_API_KEY"),
    "muse": (XDG | {"MUSE_APPROVAL_MODE": "promptUnmatched"}, "META_API_KEY"),
    "opencode": (XDG, ""),
    "dsh": ({"DSH_ACP_DATA_DIR": "{home}"}, "DSH_ACP_SYSTEM_PROMPT DSH_ACP_PERMISSION_MODE"),
}


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    batch = Batch(Sandbox(tmp_path_factory.mktemp("homes")))
    batch.box.env[KEY] = "made-up"
    for kind, (staged, left) in ENTRIES.items():
        names = [*COMMON, *PRIVATE, *staged.split(), *left.split()]
        batch.add(kind, kind, home={name: f"# {name}" for name in names} | RECORDS[kind])
    write(batch.homes["claude"] / ".credentials.json", CLAUDE_LOGIN)
    batch.before = tree(batch.box.home)
    return batch.apply(status=0)


@each(ENTRIES)
def test_staged_home_holds_what_the_harness_loads_and_no_more(seven, name):
    home, plain = seven.staged(name), [*COMMON, *ENTRIES[name][0].split()]
    staged = {path: raw for path, raw in tree(home).items() if not path.endswith(".lock")}
    assert staged.keys() == {*plain, *RECORDS[name], *ADDED.get(name, ())}
    assert [staged[path].decode() for path in plain] == [f"# {path}" for path in plain]
    for path, content in RECORDS[name].items():
        assert content == (staged[path].decode() if path.endswith("toml") else load(home / path))
    assert home.stat().st_mode & 0o777 == 0o700
    for path in staged:
        if "auth" in path or "credentials" in path:
            assert (home / path).stat().st_mode & 0o777 == 0o600


@each(VARIABLES)
def test_environment_points_at_the_staged_home_and_drops_competitors(seven, name):
    wanted, dropped = VARIABLES[name]
    outer = dict.fromkeys([*wanted, *dropped.split(), "OPENROUTER_API_KEY"], "outer")
    seen = seven.environment(name, env=outer)
    wanted = {key: value.format(home=seven.staged(name)) for key, value in wanted.items()}
    assert {key: seen[key] for key in outer if key in seen} == {
        **wanted,
        "OPENROUTER_API_KEY": "outer",
    }
    assert (seen["MJ_SESSION_ID"], seen["HOME"]) == (name, str(seven.box.home))


def test_sources_are_left_as_they_were(seven):
    after = tree(seven.box.home)
    assert {path: raw for path, raw in after.items() if not path.endswith(".lock")} == seven.before


def test_folders_that_the_harness_owns_survive_a_skills_change(box):
    batch = Batch(box)
    owned = {"codex": ["skills/.system/a"], "claude": ["skills/synced/a", "skills/.trash/a"]}
    for kind in owned:
        batch.add(kind, kind, home={"skills/old/SKILL.md": ""})
    batch.apply()
    for kind, paths in owned.items():
        fill(batch.staged(kind), dict.fromkeys(paths, ""))
        (batch.homes[kind] / "skills/old").rename(batch.homes[kind] / "skills/new")
    batch.apply(status=0)
    for kind, paths in owned.items():
        assert tree(batch.staged(kind)).keys() == {"skills/new/SKILL.md", *paths}


def test_default_claude_home_brings_the_state_file_beside_it(box):
    write(box.home / ".claude.json", {"mcpServers": {"a": {"command": "a"}}})
    write(box.home / ".claude/.credentials.json", CLAUDE_LOGIN)
    box.config('[profiles.work]\nkind = "claude"\nhome = "~/.claude"')
    box.apply()
    home = box.staged("work")
    assert load(home / ".claude.json") == {"mcpServers": {"a": {"command": "a"}}}
    oauth = {"accessToken": "access-1", "expiresAt": 4e12}
    assert load(home / ".credentials.json") == {"claudeAiOauth": oauth}


def test_muse_always_asks_and_keeps_its_sandbox(box):
    batch = Batch(box)
    settings = {"model": "m", "permissions": {"default_profile": ":auto-review"}}
    for name, arguments in (("some", "-v --disable-sandbox -x"), ("none", "--disable-sandbox")):
        table = f'environment.MUSE_SERVE_ARGS = "{arguments}"'
        batch.add(name, "muse", table, {"settings.json": settings})
    assert batch.environment("some")["MUSE_SERVE_ARGS"] == "-v -x"
    assert "MUSE_SERVE_ARGS" not in batch.environment("none", env={"MUSE_SERVE_ARGS": "-v"})
    assert load(batch.staged("some") / "settings.json") == {
        "model": "m",
        "schema_version": 1,
        "permissions": {"schema_version": 1, "default_profile": ":ask-me"},
    }


SAVED = f"version: 1\nrefs:\n  {KEY}: from-dsh\n"


def test_dsh_takes_the_first_of_its_four_keys(box):
    batch = Batch(box)
    dotenv = f"{KEY}=earlier\nnot a line\nexport {KEY}='from-dotenv' # a comment\n"
    home = batch.add("dsh", "dsh", f'environment.{KEY} = "from-profile"', {".env": dotenv})
    saved, exported = write(home / ".credentials.yaml", SAVED, 0o600), {KEY: "from-shell"}
    assert batch.environment("dsh", env=exported)[KEY] == "from-dsh"
    saved.chmod(0o640)
    assert batch.environment("dsh", env=exported)[KEY] == "from-shell"
    assert batch.environment("dsh")[KEY] == "from-dotenv"
    write(home / ".env", f"{KEY}=\n")
    assert batch.environment("dsh")[KEY] == "from-profile"


# Profile -> its .credentials.yaml, and a part of the refusal.
KEYLESS = {
    "exposed": (SAVED, "chmod 600"),
    "signed-in": ("version: 1\nrecords:\n  deepseek-account-platform/default: {}", "signed in"),
    "other-version": (SAVED.replace("1", "2"), "from_secret"),
    "two-documents": (f"{SAVED}---\n{SAVED}", "from_secret"),
    "not-yaml": ("refs: [from-dsh", "from_secret"),
    "number": (f"{KEY}: 1", "from_secret"),
}
# Profile -> its AGENTS.md, the code, and a part of the cause.
BAD_INSTRUCTIONS = {
    "long": ({"AGENTS.md": "x" * (2**20 + 5)}, "MJ206", "5 bytes over"),
    "latin-1": ({"AGENTS.md": b"caf\xe9"}, "MJ102", "not UTF-8"),
    "folder": ({"AGENTS.md/x": ""}, "MJ206", "not a regular file"),
}


@pytest.fixture(scope="module")
def dsh(tmp_path_factory):
    batch, keyed = Batch(Sandbox(tmp_path_factory.mktemp("dsh"))), f'environment.{KEY} = "k"'
    for name, (saved, _) in (KEYLESS | {"unversioned": (f"{KEY}: from-dsh", "")}).items():
        mode = 0o644 if name == "exposed" else 0o600
        write(batch.add(name, "dsh") / ".credentials.yaml", saved, mode)
    for name, (home, *_) in BAD_INSTRUCTIONS.items():
        batch.add(name, "dsh", keyed, home)
    batch.add("at-the-limit", "dsh", keyed, {"AGENTS.md": "x" * 2**20})
    batch.add("replaced", "dsh", keyed, {"AGENTS.md": b"\xff"}, {"AGENTS.md": "sound"})
    batch.add("no-home", "dsh", keyed).rmdir()
    return batch.apply(status=1)


@each(KEYLESS)
def test_dsh_without_a_usable_key_says_why(dsh, name):
    found = dsh.blocked(name, "MJ301")
    assert KEYLESS[name][1] in found["cause"] + found["remedy"]
    assert "from-dsh" not in dsh.output


@each(BAD_INSTRUCTIONS)
def test_dsh_refuses_instructions_that_it_could_not_read(dsh, name):
    _, code, cause = BAD_INSTRUCTIONS[name]
    found = dsh.blocked(name, code)
    assert cause in found["cause"]
    assert found["file"] == str(dsh.homes[name] / "AGENTS.md")


@each(["unversioned", "at-the-limit", "replaced", "no-home"])
def test_dsh_accepts(dsh, name):
    assert (dsh.actions[name], dsh.codes(name)) == ("create", [])


MIGRATION = "20260805200742_import_legacy_credentials"
LEGACY = {
    "acme": {"type": "api", "key": "legacy"},
    "openai": {"type": "oauth", "refresh": "r", "access": "a", "expires": 4e12, "accountId": "w"},
    "https://sso.example.test/": {"type": "wellknown", "key": "NAME", "token": "t"},
}


def make_database(folder, rows, migration=""):
    """Each row is an id, an integration, and whether it is active."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript(
            "create table credential (id primary key, integration_id, label, active, value,"
            " time_created, time_updated); create table session (title);"
            "insert into session values ('private talk');"
            f"create table migration (id); insert into migration values ('{migration}');"
        )
        for age, (name, integration, active) in enumerate(rows):
            value = json.dumps({"type": "key", "key": f"key-{name}"})
            row = (name, integration, "API key", active, value, age, age)
            database.execute("insert into credential values (?, ?, ?, ?, ?, ?, ?)", row)


@pytest.fixture(scope="module")
def opencode(tmp_path_factory):
    batch = Batch(box := Sandbox(tmp_path_factory.mktemp("opencode")))
    rows = [("a", "acme", 1), ("b", "acme", 0), ("c", "zed", None), ("d", "zed", None)]
    for name, table in (("rows", ""), ("by-key", 'auth = "api-key"')):
        make_database(
            batch.add(name, "opencode", table) / ".data/opencode", [*rows, ("e", None, 1)]
        )
    for name, migration in (("legacy", ""), ("migrated", MIGRATION)):
        home = batch.add(name, "opencode", home={".data/opencode/auth.json": LEGACY})
        make_database(home / ".data/opencode", rows[:1], migration)
    batch.add("corrupt", "opencode", home={".data/opencode/opencode.db": "not a database" * 99})
    jsonc = '{\n// why\n"url": "https://example.test", "key": "{env:ACME_KEY}",}'
    batch.add("commented", "opencode", home={"opencode.json": jsonc})
    both = {"opencode.json": {"a": 1}, "opencode.jsonc": '{"model": "old", /* why */ "b": 2,}'}
    batch.add("both", "opencode", 'settings.model = "new"', both)
    prompt = {"opencode.json": '{\n"prompt": "{file:./notes/a.md}"}'}
    batch.add("refers", "opencode", home=prompt | {"notes/a.md": "note"})
    batch.add("dangles", "opencode", home=prompt)

    batch.homes["default"] = fill(box.home / ".config/opencode", {})
    batch.declare('[profiles.default]\nkind = "opencode"\nhome = "~/.config/opencode"')
    make_database(box.home / ".local/share/opencode", [("own", "acme", 1)])
    batch.before = tree(box.home)
    return batch.apply(status=1, env={"ACME_KEY": "made-up"})


def logins(batch, name):
    return load(batch.staged(name) / ".data/opencode/mjolnir-credentials.json")


def test_opencode_gets_the_logins_of_its_database_and_nothing_else(opencode):
    assert sorted(logins(opencode, "rows"), key=lambda row: row["id"]) == [
        {"id": name, "integrationID": integration, "label": "API key", "active": active}
        | {"value": {"type": "key", "key": f"key-{name}"}}
        for name, integration, active in (
            *(("a", "acme", True), ("b", "acme", False)),
            *(("c", "zed", False), ("d", "zed", True)),
        )
    ]
    assert b"private talk" not in b"".join(tree(opencode.box.data).values())
    assert tree(opencode.box.home) == opencode.before
    assert tree(opencode.staged("by-key")).keys() == {"service.json"}


def test_only_the_default_opencode_home_uses_the_shared_data_folder(opencode):
    assert [row["id"] for row in logins(opencode, "default")] == ["own"]
    assert not (opencode.staged("both") / ".data/opencode/mjolnir-credentials.json").exists()


def test_legacy_logins_fill_gaps_until_opencode_has_migrated_them(opencode):
    assert {row["integrationID"]: row["value"] for row in logins(opencode, "legacy")} == {
        "acme": {"type": "key", "key": "key-a"},
        "https://sso.example.test": {"type": "key", "key": "t"},
        "openai": {"type": "oauth", "methodID": "chatgpt-browser", "refresh": "r", "access": "a"}
        | {"expires": 4e12, "metadata": {"accountID": "w"}},
    }
    assert [row["id"] for row in logins(opencode, "migrated")] == ["a"]


def test_unreadable_opencode_database_blocks_its_profile(opencode):
    assert opencode.blocked("corrupt", "MJ202")["file"].endswith("opencode.db")


def test_opencode_settings_keep_comments_and_variable_references(opencode):
    original = (opencode.homes["commented"] / "opencode.json").read_text()
    assert (opencode.staged("commented") / "opencode.json").read_text() == original


def test_settings_go_into_the_opencode_file_that_wins(opencode):
    assert load(opencode.staged("both") / "opencode.json") == {"a": 1}
    assert load(opencode.staged("both") / "opencode.jsonc") == {"model": "new", "b": 2}


def test_file_that_opencode_settings_name_is_staged_or_an_error(opencode):
    assert (opencode.staged("refers") / "notes/a.md").read_text() == "note"
    assert opencode.blocked("dangles", "MJ203")["line"] == 2
