"""`mj run`, `mj exec` and `mj shim`, with shell scripts for harnesses."""

import pytest

from tests.support.batch import CHATGPT_LOGIN, CLAUDE_LOGIN, Batch, fill, load, variables
from tests.support.paths import MJ
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

# It prints its name, each argument and the session, then copies its input.
HARNESS = '#!/bin/sh\nprintf "%s|" "${0##*/}" "$@" "$MJ_SESSION_ID"\ncat\n'
HOOK = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "notify"}]}]}}


@pytest.fixture
def batch(box):
    return Batch(box)


def install(box, *names):
    for name in names:
        write(box.bin / name, HARNESS, 0o755)


@pytest.mark.parametrize(
    ("kind", "acp"),
    [
        ("codex", "codex-acp"),
        ("claude", "claude-agent-acp"),
        ("kimi", "kimi|acp"),
        ("grok", "grok|agent|stdio"),
        ("muse", "muse-acp"),
        ("opencode", "opencode|acp"),
    ],
)
def test_run_starts_the_cli_or_the_acp_server(box, batch, kind, acp):
    install(box, kind, acp.partition("|")[0])
    batch.add("work", kind)
    done = box.mj("run", "--", "-c", "two words", "--", "", stdin="input")
    assert done.stdout == f"{kind}|-c|two words|--||work|input"
    assert box.mj("run", "work", "--acp").stdout == f"{acp}|work|"


def test_dsh_runs_only_as_an_acp_server(box, batch):
    install(box, "dsh", "dsh-acp")
    batch.add("work", "dsh", 'environment.DEEPSEEK_API_KEY = "made-up"')
    assert "Pass --acp" in box.mj("run", status=1).stderr
    assert box.mj("run", "--acp").stdout == "dsh-acp|work|"


def test_run_says_in_one_line_what_it_changed_and_passes_on_the_status(box, batch):
    home = batch.add("work", "claude", home={".credentials.json": CLAUDE_LOGIN})
    write(home / ".claude.json", {"oauthAccount": {"emailAddress": "work@example.test"}})
    batch.apply()
    write(home / "CLAUDE.md", "new")
    done = box.mj("exec", "work", "--", "sh", "-c", "cat $CLAUDE_CONFIG_DIR/*.md; exit 7", status=7)
    [line] = done.stderr.splitlines()
    assert done.stdout == "new"
    assert "work@example.test" in line
    assert line.endswith("updated CLAUDE.md")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run work", "`grok` is not on PATH"),
        ("exec work -- absent", "`absent` cannot be started"),
        ("exec off -- true", "the profile is disabled"),
        ("exec bad -- true", "MJ103"),
        ("exec pair -- true", "`pair-1`"),
        ("exec work --no-apply -- true", "has not been applied"),
        ("run", "Name one of work, bad"),
    ],
)
def test_launch_that_cannot_happen_says_why(box, batch, args, message):
    for name, table in (("work", ""), ("off", "enabled = false"), ("bad", "enabeld = 1")):
        batch.add(name, "grok", table)
    batch.declare('[sessions.pair]\nprofile = "work"\ncount = 2')
    assert message in box.mj(*args.split(), status=1).stderr


def test_run_without_a_name_takes_the_nearest_directory_or_else_the_default(box, batch):
    install(box, "grok")
    batch.declare('default_profile = "own"')
    batch.add("own", "grok")
    batch.add("outer", "grok", 'directories = ["~/src"]')
    batch.add("inner", "grok", 'directories = ["~/src/acme"]')
    for folder, name in (("src/acme/app", "inner"), ("src/acme2", "outer"), ("other", "own")):
        assert box.mj("run", cwd=fill(box.home / folder, {})).stdout == f"grok|{name}|"


def test_key_reaches_only_a_profile_that_is_meant_to_pay_with_it(box, batch):
    declared = 'environment.OPENAI_API_KEY = "declared"'
    batch.add("login", "codex", declared, {"auth.json": CHATGPT_LOGIN})
    batch.add("meant", "codex", 'auth = "api-key"', {"auth.json": CHATGPT_LOGIN})
    batch.add("saved", "codex", home={"auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "k"}})
    box.env["OPENAI_API_KEY"] = "exported"
    assert batch.apply(status=0).codes("login") == ["MJ110"]
    seen = [batch.environment(name).get("OPENAI_API_KEY") for name in batch.homes]
    assert seen == [None, "exported", "exported"]
    assert not (batch.staged("meant") / "auth.json").exists()


def test_key_in_settings_that_would_replace_a_subscription_is_an_error(box, batch):
    login, helper = {".credentials.json": CLAUDE_LOGIN}, 'settings.apiKeyHelper = "vault"'
    batch.add("helper", "claude", helper, login)
    batch.add("meant", "claude", f'{helper}\nauth = "api-key"', login)
    batch.add("work", "claude", home=login)
    assert batch.apply(status=1).blocked("helper", "MJ302")["line"] == 4
    path = write(box.cwd / ".claude/settings.local.json", {"env": {"ANTHROPIC_API_KEY": "made-up"}})
    refusal = box.mj("exec", "work", "--", "true", status=1).stderr
    assert f"{path}:1:" in refusal
    assert "made-up" not in refusal
    box.mj("exec", "meant", "--", "true")


def test_declared_claude_key_is_not_outranked_by_an_exported_one(box, batch):
    batch.add("work", "claude", 'environment.ANTHROPIC_API_KEY = "declared"')
    exported = {"ANTHROPIC_AUTH_TOKEN": "exported", "CLAUDE_CODE_USE_BEDROCK": "1"}
    seen = batch.environment("work", env=exported)
    assert (seen["ANTHROPIC_API_KEY"], exported.keys() & seen.keys()) == ("declared", set())


def test_claude_setup_token_is_passed_at_launch(box, batch):
    batch.add("work", "claude")
    write(box.repo / "profiles/work/claude-oauth-token", "made-up-token\n", 0o600)
    seen = batch.environment("work", env={"ANTHROPIC_API_KEY": "exported"})
    assert (seen["CLAUDE_CODE_OAUTH_TOKEN"], seen.get("ANTHROPIC_API_KEY")) == (
        "made-up-token",
        None,
    )


def test_secrets_reach_no_other_profile_even_from_inside_a_session(box, batch):
    write(box.repo / "secrets.toml", 'SAVED = "made-up-saved"', 0o600)
    box.env |= {"OUTER_TOKEN": "made-up-exported", "DB": "postgres://u:made-up@db.example.test"}
    table = """
        environment.TRACKER = { from_secret = "SAVED" }
        environment.API_TOKEN = { from_env = "OUTER_TOKEN" }
        environment.DATABASE_URL = { from_env = "DB" }
        """
    batch.add("outer", "muse", table)
    batch.add("inner", "grok")
    assert "made-up" not in str(batch.environment("inner"))
    nested = box.mj("exec", "outer", "--", MJ, "exec", "inner", "--", "env").stdout
    assert "made-up" not in nested
    assert variables(nested)["GROK_HOME"] == str(batch.staged("inner"))
    assert not {"XDG_CONFIG_HOME", "XDG_DATA_HOME"} & variables(nested).keys()


def test_mj_inside_a_session_finds_the_same_config_and_state(box, batch):
    batch.add("work", "opencode")
    (box.repo / "config.toml").rename(box.repo / "team.toml")
    del box.env["MJ_CONFIG_DIR"], box.env["MJ_DATA_DIR"]
    inside = ("sh", "-c", f"cd / && {MJ} plan --check")
    done = box.mj("exec", "-c", "../repo/team.toml", "work", "--", *inside)
    assert done.stdout == "No changes. Sessions: 1 unchanged.\n"


def test_new_hook_waits_for_a_yes(box, batch):
    home = batch.add("work", "claude", home={"settings.json": {"theme": "dark"}})
    staged, ran = batch.apply().staged("work") / "settings.json", box.root / "ran"
    write(home / "settings.json", HOOK)
    command = ("exec", "work", "--", "touch", str(ran))
    assert "mj apply work" in box.mj(*command, status=1).stderr
    assert "notify" in on_terminal(box, *command, typed="n\n", status=1)
    assert not ran.exists()
    box.mj("exec", "work", "--no-apply", "--", "true")
    assert load(staged) == {"theme": "dark"}
    on_terminal(box, *command, typed="y\n")
    assert (load(staged), ran.exists()) == (HOOK, True)


def test_new_command_or_provider_url_is_not_applied_unasked(box, batch):
    changes = {
        "server": 'settings.mcpServers.a.command = "a"',
        "url": 'settings.env.ANTHROPIC_BASE_URL = "http://127.0.0.1:1"',
        "variable": 'environment.ANTHROPIC_BASE_URL = "http://127.0.0.1:1"',
    }
    for name in changes:
        batch.add(name, "claude")
    batch.apply()
    write(
        box.repo / "config.local.toml", "\n".join(f"profiles.{n}.{c}" for n, c in changes.items())
    )
    for name in changes:
        assert "MJ505" in box.mj("exec", name, "--", "true", status=1).stderr


def test_shim_runs_the_session_from_a_bare_environment(box, batch):
    install(box, "claude")
    batch.add("work", "claude", home={"CLAUDE.md": "hi"})
    shim = box.mj("shim", "work").stdout.strip()
    write(box.cwd / "mj.py", "raise SystemExit('the repository shadowed mj')")
    box.env = {"HOME": str(box.home), "PATH": str(box.root / "tmp")}
    assert box.run(shim, "-p", "two words", stdin="in").stdout == "claude|-p|two words|work|in"
    assert (batch.staged("work") / "CLAUDE.md").read_text() == "hi"


def test_shim_neither_replaces_the_harness_nor_calls_itself(box, batch):
    install(box, "grok")
    batch.add("work", "grok")
    assert "not a shim" in box.mj("shim", "work", "--out", box.bin / "grok", status=1).stderr
    box.mj("shim", "work", "--out", shim := box.root / "first/grok")
    assert box.run(shim, env={"PATH": f"{shim.parent}:{box.bin}"}).stdout == "grok|work|"


def test_new_hook_is_asked_about_even_if_the_session_broke_its_settings(box):
    box.config('[profiles.a]\nkind = "claude"\nsettings.theme = "dark"\n')
    box.apply()
    (box.staged("a") / "settings.json").write_text("{")
    box.config('[profiles.a]\nkind = "claude"\nsettings.statusLine.command = "run-me"\n')
    assert "MJ505" in box.mj("exec", "a", "--", "true", status=1).stderr


def test_claude_copy_has_no_refresh_token_and_loses_a_withdrawn_console_key(box):
    home = box.home / "claude"
    tracker = {"accessToken": "mcp-access", "refreshToken": "mcp-refresh"}
    write(home / ".credentials.json", CLAUDE_LOGIN | {"mcpOAuth": {"tracker": tracker}})
    write(home / ".claude.json", {"primaryApiKey": "console-key", "theme": "dark"})
    box.config('[profiles.a]\nkind = "claude"\nhome = "~/claude"\n')
    assert "console-key" not in box.apply().stdout
    staged = box.staged("a")
    assert load(staged / ".credentials.json")["mcpOAuth"] == {
        "tracker": {"accessToken": "mcp-access"}
    }
    write(home / ".claude.json", {"theme": "dark"})
    box.apply()
    assert load(staged / ".claude.json") == {"theme": "dark"}
