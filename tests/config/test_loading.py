"""Loading config.toml, config.local.toml and secrets.toml."""

import os
from pathlib import Path

import pytest

from tests.support.batch import Batch, each, line_at, load
from tests.support.sandbox import Sandbox, write

DATA = Path(__file__).with_name("data")
GOOD = '[profiles.good]\nkind = "codex"\n'
CODEX = 'kind = "codex"\n'
DSH = 'kind = "dsh"\nenvironment.DEEPSEEK_API_KEY = "made-up"\n'
ROLE = CODEX + 'aws.role_arn = "arn:aws:iam::123456789012:role/r"\n'
SSH = 'kind = "ssh"\nhost = "builder.example.test"\n'
ONE_REFERENCE = '{ from_env = "NAME" } or { from_secret = "NAME" }'

# Table -> its body, the code, and a part of the remedy. The fault is on the table's last line.
BAD_TABLES = {
    "profiles.no-kind": ("", "MJ105", "Add `kind`"),
    "profiles.misspelt-kind": ('kind = "cluade"', "MJ104", "Did you mean `claude`?"),
    "profiles.former-kind": ('kind = "deepseek"', "MJ104", 'kind = "dsh"'),
    "profiles.kind-as-array": ('kind = ["codex"]', "MJ104", "codex"),
    "profiles.misspelt-key": (CODEX + "enabeld = false", "MJ103", "Did you mean `enabled`?"),
    "profiles.quoted-bool": (CODEX + 'enabled = "false"', "MJ104", "true or false"),
    "profiles.blank-home": (CODEX + 'home = ""', "MJ104", "Give it a value"),
    "profiles.number-home": (CODEX + "home = 7", "MJ104", "a string"),
    "profiles.variable-home": (CODEX + 'home = "$HOME/.codex"', "MJ104", "`~/`"),
    "profiles.other-users-home": (CODEX + 'home = "~agent/.codex"', "MJ104", "`~/`"),
    "profiles.absent-home": (CODEX + 'home = "~/absent"', "MJ201", "optional = true"),
    "profiles.absent-files": (CODEX + 'files = "absent"', "MJ203", "the config's folder"),
    "profiles.muse-home": ('kind = "muse"\nhome = "~/.muse"', "MJ104", "muse-home/muse"),
    "profiles.opencode-home": ('kind = "open-code"\nhome = "~/oc"', "MJ104", "/opencode"),
    "profiles.model": (CODEX + 'model = "m"', "MJ104", "`settings`"),
    "profiles.effort": (CODEX + 'reasoning_effort = "low"', "MJ104", "`settings`"),
    "profiles.small-window": (CODEX + "context_window_bytes = 32767", "MJ104", "32768"),
    "profiles.off-and-bad": (CODEX + "enabled = false\nmodels = 'm'", "MJ104", "an array"),
    "profiles.misspelt-auth": (CODEX + 'auth = "apikey"', "MJ104", "`api-key`"),
    "profiles.text-settings": (CODEX + 'settings = "m"', "MJ104", "a table"),
    "profiles.date-in-json": ('kind = "claude"\nsettings.a = 2030-01-01', "MJ104", ""),
    "profiles.nan-in-json": ('kind = "claude"\nsettings.a = nan', "MJ104", ""),
    "profiles.reference-in-settings": (
        CODEX + 'settings.a = { from_secret = "A" }',
        *("MJ104", "`environment`"),
    ),
    "profiles.dsh-settings": (DSH + 'settings.model = "m"', "MJ104", "Remove"),
    "profiles.dsh-login": (DSH + 'auth = "login"', "MJ104", "Remove"),
    "profiles.dotted-overlay": (CODEX + 'codex_profile = "a.b"', "MJ104", "ASCII letters"),
    "profiles.absent-overlay": (CODEX + 'codex_profile = "fast"', "MJ203", "Create the file"),
    "profiles.claude-overlay": ('kind = "claude"\ncodex_profile = "a"', "MJ104", "Remove"),
    "profiles.blank-guardian": (CODEX + 'guardian_review_model = " "', "MJ104", "a value"),
    "profiles.openai-guardian": (CODEX + 'guardian_review_model = "m"', "MJ104", "Remove"),
    "profiles.kimi-guardian": ('kind = "kimi"\nguardian_review_model = "m"', "MJ104", "Remove"),
    "profiles.codex-review": (CODEX + "muse_auto_review = false", "MJ104", "Remove"),
    "profiles.codex-mode": (CODEX + 'claude_permission_mode = "auto"', "MJ104", "Remove"),
    "profiles.blank-variable": (CODEX + 'environment." " = "x"', "MJ104", "not blank"),
    "profiles.equals-variable": (CODEX + 'environment."A=B" = "x"', "MJ104", "no `=`"),
    **{
        f"profiles.value-{number}": (CODEX + f"environment.A = {value}", "MJ104", ONE_REFERENCE)
        for number, value in enumerate(
            ("1", "true", "{}", '{ from_env = "" }', '{ from_file = "A" }'),
        )
    },
    "profiles.two-references": (
        CODEX + 'environment.A = { from_env = "A", from_secret = "A" }',
        *("MJ104", ONE_REFERENCE),
    ),
    "profiles.unset": (CODEX + 'environment.A = { from_env = "UNSET" }', "MJ301", "Export UNSET"),
    "profiles.blank": (CODEX + 'environment.A = { from_env = "BLANK" }', "MJ301", "Export BLANK"),
    "profiles.unsaved": (CODEX + 'environment.A = { from_secret = "B" }', "MJ301", "secrets.toml"),
    **{
        f"profiles.{kind}-{name}": (f'kind = "{kind}"\nenvironment.{name} = "x"', "MJ104", remedy)
        for kind, name, remedy in (
            ("codex", "CODEX_HOME", "`home`"),
            ("claude", "CLAUDE_CONFIG_DIR", "`home`"),
            ("kimi", "KIMI_CODE_HOME", "`home`"),
            ("grok", "GROK_HOME", "`home`"),
            ("muse", "XDG_CONFIG_HOME", "`home`"),
            ("muse", "XDG_DATA_HOME", "`home`"),
            ("opencode", "XDG_CONFIG_HOME", "`home`"),
            ("opencode", "XDG_DATA_HOME", "`home`"),
            ("dsh", "DSH_ACP_DATA_DIR", "`home`"),
            ("dsh", "DSH_ACP_SYSTEM_PROMPT", "AGENTS.md"),
            ("dsh", "DSH_ACP_PERMISSION_MODE", "target"),
        )
    },
    "profiles.no-role": (CODEX + "aws.source_identity = true", "MJ105", "`role_arn`"),
    "profiles.bad-role": (CODEX + 'aws.role_arn = "arn:aws:iam::1:role/r"', "MJ104", "12-digit"),
    "profiles.bad-policy": (ROLE + 'aws.session_policy = "[]"', "MJ104", "JSON"),
    "profiles.bad-arn": (ROLE + 'aws.session_policy_arns = ["x"]', "MJ104", "`arn:`"),
    "profiles.negative-life": (ROLE + "aws.duration_seconds = -1", "MJ104", "equal to 0"),
    "profiles.aws-key": (ROLE + "aws.duration_second = 1", "MJ103", "`duration_seconds`"),
    'profiles."a b"': ("", "MJ104", "ASCII letters"),
    'profiles.".."': ("", "MJ104", "ASCII letters"),
    "profiles." + "x" * 65: ("", "MJ104", "1 to 64"),
    "profiles.GOOD": ("", "MJ107", "more than case"),
    "sessions.no-profile": ("", "MJ105", "Add `profile`"),
    "sessions.misspelt-profile": ('profile = "goood"', "MJ106", "`good`"),
    "sessions.misspelt-target": ('profile = "good"\ntarget = "localhots"', "MJ106", "`localhost`"),
    "sessions.misspelt-count": ('profile = "good"\ncuont = 2', "MJ103", "`count`"),
    "sessions.negative": ('profile = "good"\ncount = -1', "MJ104", "equal to 0"),
    "sessions.huge": ('profile = "good"\ncount = 5001', "MJ111", "Lower"),
    "sessions.container": ('profile = "good"\ntarget = "docker"', "MJ509", '"localhost"'),
    "machines.second-local": ('kind = "local"', "MJ104", "Change the id"),
    "machines.spaced-host": ('kind = "ssh"\nhost = "a b"', "MJ104", "Remove"),
    "machines.user-at-host": (SSH + 'user = "a@b"', "MJ104", "`host`"),
    "machines.root-prefix": (SSH + 'workspace_prefix = "/"', "MJ104", "below the home"),
    "machines.climbing-prefix": (SSH + 'workspace_prefix = "a/../b"', "MJ104", "`..`"),
    "targets.misspelt-machine": ('kind = "bare"\nmachine = "bilder"', "MJ106", "`builder`"),
    "targets.local-permissions": ('kind = "bare"\npermissions = "yolo"', "MJ104", "Remove"),
    "targets.container-cache": ('kind = "docker"\nbuild_cache = {}', "MJ104", "Remove"),
    "targets.container-on-ec2": ('kind = "docker"\nmachine = "cloud"', "MJ104", "Remove"),
    "targets.number-cpus": ('kind = "docker"\ncpus = 2', "MJ104", "a string"),
    "targets.pull-policy": ('kind = "docker"\npull_policy = "allways"', "MJ104", "`always`"),
    "targets.docker-storage": (
        'kind = "docker"\nworkspace_storage.kind = "container-layer"',
        *("MJ104", "Remove"),
    ),
    "targets.fused-kind": ('kind = "local-bare"', "MJ104", 'kind = "bare"'),
}


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    batch = Batch(Sandbox(tmp_path_factory.mktemp("config")))
    batch.add("good", "codex", 'environment.GROK_HOME = "another harness"', {"AGENTS.md": "hi"})
    batch.declare(f"[machines.builder]\n{SSH}")
    batch.declare('[machines.cloud]\nkind = "aws-ec2"\nregion = "r"\nlaunch_template = "t"')
    batch.declare('ssh_user = "admin"')
    batch.lines = {}
    for table, (body, *_) in BAD_TABLES.items():
        batch.declare(f"[{table}]\n{body}".strip())
        batch.lines[table] = batch.text.count("\n")
    return batch.apply(env={"BLANK": " "}, status=1)


@each(BAD_TABLES)
def test_bad_table_gets_one_diagnostic_at_its_line(bad, name):
    _, code, remedy = BAD_TABLES[name]
    [found] = [found for found in bad.report["diagnostics"] if found["line"] == bad.lines[name]]
    assert (found["code"], found["file"]) == (code, str(bad.box.repo / "config.toml"))
    assert remedy in found["remedy"]


def test_bad_tables_block_only_themselves(bad):
    assert len(bad.report["diagnostics"]) == len(BAD_TABLES)
    assert os.listdir(bad.box.data / "default/homes") == ["good"]
    assert (bad.staged("good") / "AGENTS.md").read_text() == "hi"
    assert {action for name, action in bad.actions.items() if name != "good"} == {"blocked"}


@pytest.mark.parametrize(
    ("text", "code", "line", "remedy"),
    [
        ("", "MJ108", 1, "[profiles.codex]"),
        (GOOD + "home = ~/.codex", "MJ102", 3, "need quotes"),
        (GOOD + "home = \u201c~/.codex\u201d", "MJ102", 3, "curly quotes"),
        (GOOD + 'home = "C:\\Users"', "MJ102", 3, "backslash"),
        (GOOD + GOOD, "MJ102", 3, "defined twice"),
        (GOOD + "<<<<<<< HEAD\n", "MJ102", 3, "merge conflict"),
        (GOOD.encode() + b"# caf\xe9", "MJ102", 3, "UTF-8"),
        ('requires_mj = ">=99"\nnew_key = 1\n' + GOOD, "MJ109", 1, "Install"),
        ('requires_mj = "latest"\n' + GOOD, "MJ104", 1, ">=0.1"),
        ('\ndefault_profile = "god"\n' + GOOD, "MJ106", 2, "`good`"),
    ],
)
def test_fault_at_the_top_level_fails_the_whole_file(box, text, code, line, remedy):
    path = box.config(text)
    error, place, hint = box.apply(status=1).stderr.splitlines()
    assert error.startswith(f"error[{code}]: ")
    assert place.startswith(f"  --> {path}:{line}:")
    assert remedy in hint
    assert not box.data.exists()


@pytest.mark.parametrize(
    "lines",
    [
        {
            "version = 0": "equal to 1",
            'project = "../up"': "ASCII letters",
            'defualt_profile = "good"': "`default_profile`",
            'subagents.subtle = { model = "m" }': "Set both",
            'review.reviewers = [{ model = " " }]': "Give it a value",
        },
        {
            "version = 99": "less than or equal",
            "sessions = 1": "a table",
            "subagents.max_concurrent = 65": "64",
            'subagents.oracle = { model = "m", effort = "adaptive" }': "leave `effort` out",
            "review.reviewers = [" + '{ model = "m" },' * 4 + "]": "at most 3",
        },
    ],
)
def test_every_top_level_fault_is_reported_at_once(box, lines):
    box.config("\n".join([*lines, GOOD]))
    found = {line_at(one): one["remedy"] for one in box.json("plan", status=1)["diagnostics"]}
    assert found.keys() == lines.keys()
    assert all(remedy in found[line] for line, remedy in lines.items()), found


def test_machine_and_target_tables_are_checked_as_a_whole(box):
    box.config(f"""version = 11\n{GOOD}
[machines.one]\n{SSH}
[machines.same]\n{SSH}
[machines.no-host]\nkind = "ssh"
[targets.no-permissions]\nkind = "ssh-bare"\nhost = "h"
[targets.lenient]\nkind = "docker"\nimag = "i"
""")
    assert [(line_at(d), d["code"]) for d in box.json("plan", status=1)["diagnostics"]] == [
        ("[machines.same]", "MJ104"),
        ("[machines.no-host]", "MJ105"),
        ("[targets.no-permissions]", "MJ104"),
        ('imag = "i"', "MJ110"),
    ]


@pytest.mark.parametrize(
    ("version", "created", "ignored"),
    [
        (11, ["codex"], []),
        (
            21,
            ["codex", "claude", "kimi", "grok", "muse", "opencode", "dsh"],
            ['kind = "mimo"'],
        ),
    ],
)
def test_mjolnir_config_applies_as_it_is(box, version, created, ignored):
    for home in (".codex", ".claude", ".kimi-code", ".grok", ".config/muse", ".config/opencode"):
        (box.home / home).mkdir(parents=True)
    config = DATA / f"mjolnir-{version}.toml"
    report = box.json("apply", "--yes", "-c", config, env={"MY_KEY": "made-up"})
    assert [row["id"] for row in report["sessions"] if row["action"] == "create"] == created
    assert [line_at(found) for found in report["diagnostics"]] == ignored


def test_references_resolve_at_launch_and_reach_no_file(box):
    write(box.repo / "secrets.toml", 'SAVED = " made-up-$saved "', 0o600)
    box.env["EXPORTED"] = "made-up-exported"
    batch = Batch(box)
    table = """
        environment.A = { from_env = "EXPORTED" }
        environment.B = { from_secret = "SAVED" }
        environment.C = "$HOME"
        environment.D = ""
        """
    batch.add("work", "grok", table)
    assert "made-up" not in batch.apply(status=0).output
    seen = batch.environment("work")
    assert [seen[name] for name in "ABCD"] == ["made-up-exported", " made-up-$saved ", "$HOME", ""]
    assert not [p for p in box.data.rglob("*") if p.is_file() and b"made-up" in p.read_bytes()]


@pytest.mark.parametrize(
    ("second_line", "code"), [("B = made-up-secret", "MJ102"), ('B.C = "made-up-secret"', "MJ104")]
)
def test_broken_secrets_file_blocks_only_its_users_and_is_not_quoted(box, second_line, code):
    path = write(box.repo / "secrets.toml", f'A = "a"\n{second_line}\n', 0o600)
    batch = Batch(box)
    batch.add("user", "grok", 'environment.A = { from_secret = "A" }')
    batch.add("other", "grok")
    found = batch.apply(status=1).blocked("user", code)
    assert (found["file"], found["line"], batch.actions["other"]) == (str(path), 2, "create")
    assert "made-up-secret" not in batch.output


def test_local_file_is_layered_last(box):
    batch = Batch(box)
    table = """
        settings = { a = 1, b = [1], c = 1 }
        environment.KEY = { from_secret = "ABSENT" }
        """
    batch.add("work", "grok", table)
    batch.add("off", "grok")
    batch.add("bad", "grok", "optional = true")
    local = write(
        box.repo / "config.local.toml",
        """\
        profiles.work.settings = { a = 2, b = [2] }
        profiles.work.environment.KEY = { from_env = "HOME" }
        profiles.off.enabled = false
        profiles.bad.optional = "yes"
        profiles.mine.kind = "grok"
        """,
    )
    found = batch.apply(status=1).blocked("bad", "MJ104")
    assert (found["file"], found["line"]) == (str(local), 4)
    assert batch.actions == {"work": "create", "off": "skipped", "bad": "blocked", "mine": "create"}
    assert load(batch.staged("work") / "config.toml") == {"a": 2, "b": [2], "c": 1}


def test_optional_forgives_only_a_missing_home_or_key(box):
    batch = Batch(box)
    batch.add("no-home", "codex", "optional = true").rmdir()
    batch.add("no-key", "dsh", "optional = true")
    batch.add("broken", "codex", "optional = true", {"config.toml": "model = "})
    batch.apply(status=1).blocked("broken", "MJ102")
    assert batch.actions == {"no-home": "skipped", "no-key": "skipped", "broken": "blocked"}
    assert len(batch.report["diagnostics"]) == 1


def test_paths_start_at_the_config_and_state_is_named_after_the_project(box):
    write(box.repo / "account/AGENTS.md", "relative")
    write(box.cwd / "account/AGENTS.md", "wrong")
    box.config(f'\ufeffproject = "acme"\n{GOOD}home = "account"'.replace("\n", "\r\n"))
    del box.env["MJ_DATA_DIR"]
    box.apply()
    staged = box.home / ".local/share/mj/acme/homes/good/codex"
    assert (staged / "AGENTS.md").read_text() == "relative"


def test_config_in_the_current_directory_is_only_suggested(box):
    write(box.cwd / "config.toml", GOOD)
    [found] = box.json("plan", status=1)["diagnostics"]
    assert found["code"] == "MJ101"
    assert "-c ." in found["remedy"]
