import json

import pytest

from tests.declared.support import Repo, errors, home, only_error, profiles, settings
from tests.support.batch import each, fill
from tests.support.sandbox import write

POLICY = """
[policy]
providers = ["openai", "anthropic", "*.example.test"]
models = ["good-*"]
mcp_servers = ["tracker", "*.Example.test"]
permission_modes = ["guardian"]
"""
MODEL = {"kimi": 'default_model = "good-1"', "opencode": 'model = "openai/good-1"'}
MODEL |= {"grok": 'models.default = "good-1"'}
BREACHES = {
    "codex model": 'review_model = "bad"',
    "codex provider": 'model_provider = "ollama"',
    "codex endpoint": 'openai_base_url = "https://bad.test/v1"',
    "codex server": 'mcp_servers.bad.command = "x"',
    "codex mode": 'sandbox_mode = "danger-full-access"',
    "claude model": 'env.ANTHROPIC_MODEL = "bad"',
    "claude provider": 'env.ANTHROPIC_BASE_URL = "https://bad.test"',
    "claude backslash": r"env.ANTHROPIC_BASE_URL = 'https://bad.test\@a.example.test'",
    "claude mode": 'permissions.defaultMode = "bypassPermissions"',
    "opencode model": 'small_model = "openai/bad"',
    "opencode provider": 'provider.bad.options.baseURL = "https://bad.test"',
    "opencode server": 'mcp.servers.bad = { type = "local", command = ["x"] }',
    "opencode mode": 'permission = "allow"',
    "opencode built-in provider": 'provider.openai.options.baseURL = "https://bad.test"',
    "opencode any tool": 'permission."*" = "allow"',
    "codex server named as a host": 'mcp_servers."a.example.test".url = "https://bad.test"',
    "kimi provider": 'providers.bad = { type = "openai", base_url = "https://bad.test" }',
    "kimi mode": 'default_permission_mode = "auto"',
}


def governed(box, kind, more="", policy=POLICY):
    model = MODEL.get(kind, 'model = "good-1"')
    box.config(profiles(kind) + f"[profiles.{kind}.settings]\n{model}\n{more}\n{policy}")


@each(BREACHES)
def test_breach_blocks_plan_and_launch_and_fails_ci_at_its_line(box, name):
    governed(box, kind := name.split()[0])
    box.apply()
    governed(box, kind, BREACHES[name])
    assert only_error(box, "MJ707")["line"] == 5
    assert "MJ707" in box.mj("exec", kind, "--no-apply", "--", "true", status=1).stderr
    assert "MJ707" in box.mj("doctor", "--ci", status=1).stdout


def test_model_that_the_harness_would_pick_is_a_breach_unless_ci_cannot_know(box):
    (box.home / ".codex").mkdir()
    box.config(profiles("codex") + 'home = "~/.codex"' + POLICY)
    assert "would pick its own" in only_error(box, "MJ707")["cause"]
    box.mj("doctor", "--ci")


def test_what_the_session_added_or_chose_counts(box):
    fill(box.repo, {"own/settings.json": {"model": "good-1"}})
    box.config(profiles("codex", "claude") + f'files = "own"{POLICY}kinds = ["claude"]')
    box.apply()
    state, chosen = home(box, "claude") / ".claude.json", home(box, "claude") / "settings.json"
    write(state, {"projects": {"/src": {"mcpServers": {"bad": {"command": "x"}}}}})
    assert only_error(box, "MJ707")["file"] == str(state)
    box.mj("exec", "claude", "--", "true", status=1)
    box.mj("exec", "codex", "--", "true")
    write(state, {"mcpServers": {"tracker": {"command": "x"}}})
    box.mj("exec", "claude", "--", "true")
    write(chosen, json.loads(chosen.read_text()) | {"model": "bad"})
    assert only_error(box, "MJ707")["file"] == str(chosen)


def test_drift_that_an_apply_undoes_blocks_only_a_launch_without_one(box):
    governed(box, "codex")
    box.apply()
    write(home(box, "codex") / "config.toml", 'model = "bad"')
    assert "MJ707" in box.mj("exec", "codex", "--no-apply", "--", "true", status=1).stderr
    box.mj("exec", "codex", "--", "true")


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("codex", "-m bad"),
        ("codex", "exec -mbad"),
        ("codex", "--yolo"),
        ("codex", "-c mcp_servers.bad.command=x"),
        ("codex", '--config=model="bad"'),
        ("codex", "-p other"),
        ("claude", "--model=bad"),
        ("claude", "--dangerously-skip-permissions"),
        ("claude", "--mcp-config x.json"),
        ("kimi", "--auto"),
        ("opencode", "run -m other/good-1"),
    ],
)
def test_arguments_of_a_launch_count(box, kind, arguments):
    governed(box, kind)
    write(box.bin / kind, "#!/bin/sh\necho started\n", 0o755)
    assert (
        box.mj(
            "run", kind, "--", "--model", "openai/good-2" if kind == "opencode" else "good-2"
        ).stdout
        == "started\n"
    )
    done = box.mj("run", kind, "--", *arguments.split(), status=1)
    assert (done.stdout, "MJ707" in done.stderr) == ("", True)


def test_callers_variables_count_at_launch(box):
    governed(box, "claude")
    box.mj("exec", "claude", "--", "true", env={"ANTHROPIC_BASE_URL": "https://ai.example.test"})
    box.mj("exec", "claude", "--", "true", env={"ANTHROPIC_BASE_URL": "https://bad.test"}, status=1)


@pytest.mark.parametrize(
    ("printed", "status"),
    [("codex-cli 0.100.0", 0), ("0.100", 0), ("0.99.9", 1), ("0.100.0-alpha.1", 1), ("unknown", 1)],
)
def test_minimum_version_is_judged_on_the_installed_harness(box, printed, status):
    box.config(profiles("codex") + '[policy.min_versions]\ncodex = "0.100"')
    program = write(box.bin / "codex", "#!/bin/sh\necho 1.0.0\n", 0o755)
    box.apply()
    write(program, f"#!/bin/sh\necho {printed}\n")
    assert [found["code"] for found in errors(box, status=status)] == ["MJ707"] * status
    box.mj("run", "codex", status=status)
    assert "not checked: the installed version" in box.mj("doctor", "--ci").stdout


def test_local_file_and_include_can_only_tighten(box):
    governed(box, "codex", 'review_model = "bad"')
    local = write(box.repo / "config.local.toml", '[policy]\nmodels = ["*"]\nprofiles = []')
    only_error(box, "MJ707")
    governed(box, "codex")
    local.write_text('policy.models = ["good-2"]')
    only_error(box, "MJ707")
    local.unlink()
    Repo(box, "team").commit({"config.toml": 'policy.models = ["good-2"]'})
    governed(box, "codex", policy=POLICY + '[include.acme]\ngit = "../team"\nprofiles = ["codex"]')
    box.mj("lock")
    assert "`include.acme`" in only_error(box, "MJ707")["cause"]
    box.mj("doctor", "--ci", "--fetch", status=1)


def test_policy_that_does_not_load_blocks_instead_of_lapsing(box):
    governed(box, "codex", policy='[policy]\nmodles = ["good-1"]')
    assert "`models`" in only_error(box, "MJ103", "apply", "--yes")["remedy"]
    assert not home(box, "codex").exists()


def test_doctor_says_who_enforces_each_rule(box):
    governed(box, "claude", policy=POLICY.replace("good-*", "good-1"))
    said = {
        c["id"].rpartition(".")[2]: c["detail"]
        for c in box.json("doctor", "--ci")
        if ".policy." in c["id"]
    }
    assert "Claude Code enforces `availableModels`" in said["models"]
    assert "Claude Code enforces `permissions.disableBypass" in said["permission_modes"]
    assert "Claude Code does not enforce" in said["providers"]
    assert "Claude Code does not enforce" in said["mcp_servers"]
    box.apply()
    assert settings(box, "claude", "settings.json")["availableModels"] == ["good-1"]


def test_breach_cannot_be_silenced_or_hidden_in_a_variable(box):
    governed(
        box,
        "codex",
        'review_model = "bad"  # mj: ignore[MJ707]',
        POLICY + '[doctor]\nignore = ["MJ707"]',
    )
    box.mj("doctor", "--ci", status=1)
    governed(box, "opencode", 'mcp.a = { type = "remote", url = "https://A.example.test" }')
    box.mj("exec", "opencode", "--", "true")
    box.mj("exec", "opencode", "--", "true", env={"OPENCODE_CONFIG_CONTENT": "{}"}, status=1)
