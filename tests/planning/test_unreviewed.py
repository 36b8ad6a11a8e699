"""Until a person agrees, a changed config sends no key and no token anywhere new."""

import pytest

from tests.support.batch import CHATGPT_LOGIN, CLAUDE_LOGIN, fill, load
from tests.support.sandbox import write
from tests.support.terminal import on_terminal


def serve_from(box, url):
    write(box.repo / "secrets.toml", 'K = "made-up-key"', 0o600)
    box.config(f"""
        [profiles.p]
        kind = "codex"
        environment.KEY = {{ from_secret = "K" }}
        settings.model_provider = "x"
        settings.model_providers.x = {{ name = "x", base_url = "{url}", env_key = "KEY" }}
        """)


def test_key_goes_to_a_new_provider_only_after_a_yes(box, provider):
    serve_from(box, f"{provider.url}/old")
    box.apply()
    serve_from(box, f"{provider.url}/new")
    assert "MJ505" in box.mj("exec", "p", "--", "true", status=1).stderr
    box.mj("exec", "p", "--no-apply", "--", "true")
    box.mj("status")
    assert [request["path"] for request in provider.requests] == ["/old/models"]

    on_terminal(box, "exec", "p", "--", "true", typed="y\n")
    assert provider.requests[-1]["path"] == "/new/models"
    assert load(box.staged("p") / "models.json")["models"]
    box.mj("plan", "--check")


@pytest.mark.parametrize("consent", ["prompt", "saved plan", "--yes"])
def test_plan_and_doctor_do_not_send_the_key_to_a_changed_url(box, provider, consent):
    serve_from(box, f"{provider.url}/old")
    box.apply()
    serve_from(box, f"{provider.url}/new")
    provider.models["data"][0]["id"] = "only-at-the-new-url"
    assert "once you agree" in box.mj("plan", "--check", "--out", "plan.json", status=3).stdout
    assert "provider's new URL" in box.mj("doctor", status=None).stdout
    box.mj("apply", status=1)
    assert [request["path"] for request in provider.requests] == ["/old/models"]

    if consent == "prompt":
        on_terminal(box, "apply", typed="y\n")
    else:
        box.mj("apply", *(["--yes"] if consent == "--yes" else ["--plan", "plan.json"]))
    assert "only-at-the-new-url" in (box.staged("p") / "models.json").read_text()
    box.mj("plan", "--check")


def test_saved_plan_does_not_approve_a_url_that_changed_after_it(box, provider):
    serve_from(box, f"{provider.url}/old")
    box.apply()
    serve_from(box, f"{provider.url}/new")
    box.mj("plan", "--out", "plan.json")
    serve_from(box, f"{provider.url}/other")
    assert "has changed since the plan" in box.mj("apply", "--plan", "plan.json", status=1).stderr
    assert [request["path"] for request in provider.requests] == ["/old/models"]


def test_approved_url_that_fails_blocks_its_profile_and_stages_no_empty_catalog(box, provider):
    serve_from(box, f"{provider.url}/old")
    box.apply()
    before = load(box.staged("p") / "models.json")
    serve_from(box, f"{provider.url}/new")
    provider.routes["/new/models"] = lambda _: (500, {})
    box.mj("plan", "--out", "plan.json")
    assert "could not be fetched" in box.mj("apply", "--plan", "plan.json", status=1).stderr
    assert load(box.staged("p") / "models.json") == before


def test_no_apply_does_not_use_a_new_address_and_the_plan_shows_its_host(box):
    write(box.home / "c/.credentials.json", CLAUDE_LOGIN)
    profile = '[profiles.c]\nkind = "claude"\nhome = "~/c"\n'
    box.config(profile)
    box.apply()
    box.config(profile + 'environment.ANTHROPIC_BASE_URL = "https://u:pw@new.example/hidden"')
    assert "MJ505" in box.mj("exec", "c", "--no-apply", "--", "true", status=1).stderr
    assert "$ANTHROPIC_BASE_URL = https://new.example/(sensitive) " in box.mj("plan").stdout


def test_running_session_does_not_renew_at_an_issuer_that_nobody_approved(box, provider):
    box.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{provider.url}/usual/token"
    login = write(box.home / "w/auth.json", CHATGPT_LOGIN)
    profile = '[profiles.w]\nkind = "codex"\nhome = "~/w"\n'
    box.config(profile)
    changed = f'{profile}environment.CODEX_REFRESH_TOKEN_URL_OVERRIDE = "{provider.url}/new/token"'
    write(box.cwd / "config", changed)
    tokens = CHATGPT_LOGIN["tokens"] | {"refresh_token": "refresh-2"}
    write(
        box.cwd / "due", CHATGPT_LOGIN | {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    )
    provider.routes["/token"] = lambda _: (box.cwd.joinpath("asked").touch(), (500, {}))[1]
    script = f"cat config > {box.repo}/config.toml; sleep 2; cat due > {login}"
    box.mj("exec", "w", "--", "sh", "-c", f"{script}; until [ -e asked ]; do sleep 0.1; done")
    assert {request["path"] for request in provider.requests} == {"/usual/token"}


def test_losing_the_sandbox_is_asked_about(box):
    profile = '[profiles.p]\nkind = "codex"\nsettings.sandbox_mode = '
    box.config(f'{profile}"read-only"')
    box.apply()
    box.config(f'{profile}"workspace-write"')
    box.mj("exec", "p", "--", "true")
    box.config(f'{profile}"danger-full-access"')
    assert "MJ505" in box.mj("exec", "p", "--", "true", status=1).stderr


def test_typo_in_a_profile_does_not_hand_its_secret_to_the_others(box):
    box.config("""
        profiles.a = { kind = "grok" }
        profiles.z = { kind = "grok", hoem = "x", environment.T_TOKEN = { from_env = "WORK" } }
        """)
    assert "made-up" not in box.mj("exec", "a", "--", "env", env={"WORK": "made-up"}).stdout


@pytest.mark.parametrize("start", ["project/sub", "worktree/sub"])
def test_projects_key_is_found_from_any_folder_of_the_repository(box, start):
    write(box.home / "c/.credentials.json", CLAUDE_LOGIN)
    box.config('[profiles.c]\nkind = "claude"\nhome = "~/c"\n')
    key = {"env": {"ANTHROPIC_API_KEY": "made-up"}}
    fill(box.cwd / "project", {".git/HEAD": "", ".claude/settings.local.json": key})
    write(box.cwd / "worktree/.git", f"gitdir: {box.cwd}/project/.git/worktrees/w\n")
    refused = box.mj("exec", "c", "--", "true", cwd=fill(box.cwd / start, {}), status=1)
    assert "MJ302" in refused.stderr


def test_token_in_the_path_of_a_url_is_masked(box):
    url = "https://mcp.example/api/s/bWFkZS11cC10b2tlbi0xMjM0NTY3OA==/mcp"
    box.config(f'[profiles.p]\nkind = "codex"\nsettings.mcp_servers.s.url = "{url}"')
    assert '"https://mcp.example/api/s/(sensitive)/mcp"' in box.mj("plan").stdout
