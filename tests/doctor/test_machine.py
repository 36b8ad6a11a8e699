"""What doctor says about this machine, without `--ci`."""

import pytest

from tests.doctor.support import checks, custom, faults, install, sign_in, unchecked
from tests.support.batch import CLAUDE_LOGIN, Batch, each, fill, tree
from tests.support.provider import Provider
from tests.support.sandbox import Sandbox, write

# For each profile: what doctor says pays for it, and the codes that it reports.
EXPECTED = {
    "login": ("work@example.test (signed in); $OPENAI_API_KEY is not passed on", []),
    "twin": ("work@example.test (signed in); $OPENAI_API_KEY is not passed on", []),
    "exported": ("KEY from $KEY in the environment", []),
    "stored": ("KEY from ACME in secrets.toml", []),
    "dotenv": ("KEY from ~/dotenv/codex/.env", []),
    "inline": ("a key in its settings", []),
    "keyed": ("ANTHROPIC_API_KEY from ACME in secrets.toml", []),
    "open": ("OPENAI_API_KEY from $OPENAI_API_KEY in the environment", []),
    "token": ("CLAUDE_CODE_OAUTH_TOKEN from /repo/profiles/token/claude-oauth-token", []),
    "default": ("signed in", []),
    "lapsed": (None, ["MJ316"]),
    "helper": (None, ["MJ001"]),
    "absent": (None, ["MJ001"]),
    "own-path": (None, ["MJ316", "MJ512"]),
    "blocked": (None, ["MJ001", "MJ208", "MJ301", "MJ512"]),
    "listed": ("KEY from $KEY in the environment", ["MJ404", "MJ404"]),
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    batch = Batch(box := Sandbox(tmp_path_factory.mktemp("machine")))
    install(box, "codex", "claude", "opencode")
    write(box.repo / "secrets.toml", 'ACME = "canary-stored"', 0o600)
    stored, path = '= { from_secret = "ACME" }', 'environment.PATH = "/nowhere"'
    with Provider() as provider:
        sign_in(batch.add("login", "codex"), 0)
        (box.home / "link").symlink_to(batch.homes["login"])
        batch.declare('[profiles.twin]\nkind = "codex"\nhome = "~/link"')
        batch.add("exported", "codex", home=custom(provider.url))
        batch.add("stored", "codex", f"environment.KEY {stored}", custom(provider.url))
        dotenv = batch.add("dotenv", "codex", home=custom(provider.url)) / ".env"
        write(dotenv, "KEY=canary-dotenv", 0o600)
        inline = 'experimental_bearer_token = "canary-inline"'
        batch.add("inline", "codex", home=custom(provider.url, key=inline))
        batch.add("keyed", "claude", f"environment.ANTHROPIC_API_KEY {stored}")
        batch.add("open", "opencode")
        batch.add("token", "claude")
        write(box.repo / "profiles/token/claude-oauth-token", "canary-token", 0o644)
        write(box.home / ".claude/.credentials.json", CLAUDE_LOGIN, 0o600)
        batch.declare('[profiles.default]\nkind = "claude"\nhome = "~/.claude"')
        lapsed = {"claudeAiOauth": {"accessToken": "canary-access", "expiresAt": 1000}}
        write(batch.add("lapsed", "claude") / ".credentials.json", lapsed, 0o600)
        batch.add("helper", "claude", 'auth = "api-key"', {"settings.json": {"apiKeyHelper": "a"}})
        batch.declare('[profiles.absent]\nkind = "codex"\nhome = "~/absent"\noptional = true')
        batch.add("own-path", "codex", path)
        unset = 'environment.A = { from_env = "A" }'
        batch.add("blocked", "codex", f"{path}\n{unset}", {"skills/a/SKILL.md": "Steps."})
        batch.add("listed", "codex", 'models = ["mock-flash", "gone"]', custom(provider.url))
        batch.declare('[profiles."no id"]\nkind = "codex"')
        found = checks(box, env={"KEY": "canary-exported", "OPENAI_API_KEY": "canary-ambient"})
    for check in found:
        check["detail"] = check["detail"].replace(str(box.home), "~").replace(str(box.root), "")
    return found


@each(EXPECTED)
def test_doctor_says_what_pays_for_each_profile(machine, name):
    own = [c for c in machine if c["id"].split(".")[:2] == ["harness", name]]
    paying = [c["detail"] for c in own if c["id"].endswith("credentials") and not c["code"]]
    codes = sorted(c["code"] for c in own if c["code"])
    assert (next(iter(paying), None), codes) == EXPECTED[name]


def test_no_key_is_shown(machine):
    assert "canary" not in repr(machine)


def test_token_file_has_its_mode_checked_and_one_home_shares_no_token_with_itself(machine):
    assert faults(c for c in machine if c["id"] == "logins") == [
        ("MJ304", "profiles/token/claude-oauth-token", None)
    ]


def test_profile_that_has_no_session_is_still_reported(machine):
    assert [c["code"] for c in machine if c["id"] == "harness.no id"] == ["MJ104"]


def test_default_claude_instructions_are_outside_only_for_other_homes(box):
    fill(box.home, {".claude/CLAUDE.md": "Mine.", "work/CLAUDE.md": "", ".agents/a": ""})
    (box.home / ".agents/skills").mkdir()
    box.config("""
        profiles.mine = { kind = "claude", home = "~/.claude" }
        profiles.work = { kind = "claude", home = "~/work" }
        profiles.codex = { kind = "codex" }
    """)
    outside = [(c["id"], c["file"]) for c in checks(box) if c["code"] == "MJ211"]
    assert outside == [("harness.work.outside", str(box.home / ".claude/CLAUDE.md"))]


def test_damaged_state_and_secrets_hide_no_other_fault(box):
    batch = Batch(box)
    batch.add("work", "codex", 'environment.A = { from_secret = "A" }', {"skills/a/SKILL.md": ""})
    batch.declare("[profiles.typo]\nkind = 1")
    write(box.repo / "secrets.toml", "A = ", 0o644)
    write(box.data / "default/mj.sqlite3", "not a database" * 100)
    codes = [code for code, *_ in faults(checks(box, status=1))]
    assert codes == ["MJ102", "MJ104", "MJ208", "MJ304", "MJ504", "MJ512"]


def test_doctor_renews_no_login_and_changes_no_home(box):
    batch = Batch(box)
    write(box.bin / "claude", f"#!/bin/sh\ntouch {box.home}/ran", 0o755)
    install(box, "codex")
    homes = [batch.add("codex", "codex", home={"config.toml": 'approval_policy = "never"'})]
    homes.append(batch.add("claude", "claude"))
    batch.apply(status=0)
    tokens = {"access_token": "made-up", "refresh_token": "made-up"}
    write(homes[0] / "auth.json", {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}, 0o600)
    expired = {"claudeAiOauth": CLAUDE_LOGIN["claudeAiOauth"] | {"expiresAt": 1000}}
    write(homes[1] / ".credentials.json", expired, 0o600)
    # An addition is no drift, and neither is a change of the source. An edit is.
    write(batch.staged("claude") / "settings.json", {"theme": "dark"})
    write(homes[1] / "CLAUDE.md", "New.")
    edited = write(batch.staged("codex") / "config.toml", 'approval_policy = "untrusted"')
    before = tree(box.home), tree(box.data / "default/homes"), tree(box.data / ".user")
    with Provider() as issuer:
        found = checks(box, "--refresh", env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": issuer.url})
    assert issuer.requests == []
    assert (tree(box.home), tree(box.data / "default/homes"), tree(box.data / ".user")) == before
    assert faults(found) == [("MJ514", str(edited), None)]
    assert [c["detail"] for c in found if c["id"].endswith("credentials")] == ["expired"] * 2
    assert unchecked(found) == ["what git tracks, as git finds no repository here"]
