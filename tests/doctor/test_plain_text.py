"""What counts as a secret in git, and what only looks like one."""

import pytest

from tests.support.batch import fill

PROFILE = '[profiles.p]\nkind = "codex"\nfiles = "f"\n'
HEX = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
CASES = {
    "url-password": ('environment.DB = "postgres://u:hunter2pass@db/x"', {}, ["MJ312"]),
    "option": (f'settings.notify = ["x", "--api-key", "{HEX}"]', {}, ["MJ312"]),
    "query": (f'settings.mcp_servers.s.url = "https://x.test/?key={HEX}"', {}, ["MJ312"]),
    "script": ("", {"f/run.sh": "DB_PASSWORD=hunter2hunter2\n"}, ["MJ312"]),
    "script-reference": ("", {"f/run.sh": 'DB_PASSWORD="$FROM_THE_OUTSIDE"\n'}, []),
    "path": ('environment.GOOGLE_APPLICATION_CREDENTIALS = "creds/sa.json"', {}, []),
    "prose": ("", {"f/AGENTS.md": "Use sk-learn-compatible-estimators-v2 here."}, []),
    "harmless-dotenv": ("", {"f/.env": "RUST_LOG=info\n"}, []),
    "dotenv": ("", {"f/.env": "SOME_API_KEY=abc\n"}, ["MJ314"]),
    "stray-login": ("", {".codex/auth.json": {"tokens": {"refresh_token": "r"}}}, ["MJ314"]),
    "other-auth-json": ("", {"docs/auth.json": {"realm": "x"}}, []),
    "pasted-key": (f'environment.A = {{ from_secret = "{HEX}" }}', {}, ["MJ104"]),
    "unloadable": ("oops", {"secrets.toml": ""}, ["MJ102", "MJ314"]),
}


def codes(box, **options):
    checks = box.json("doctor", "--ci", status=None, **options)
    return [check["code"] for check in checks if check["code"] not in (None, "MJ001")]


def track(box, files):
    fill(box.repo, files)
    box.run("sh", "-c", "git init -q && git add -A", cwd=box.repo)


@pytest.mark.parametrize(("line", "files", "expected"), CASES.values(), ids=CASES)
def test_secret_is_found_and_never_shown(box, line, files, expected):
    track(box, {"config.toml": PROFILE + line, "f/AGENTS.md": "", **files})
    assert codes(box) == expected
    shown = box.mj("doctor", "--ci", status=None).stdout
    assert HEX not in shown
    assert "hunter2" not in shown


def test_conversations_of_a_home_in_the_repository_are_guarded(box):
    config = '[profiles.p]\nkind = "codex"\nhome = "h"'
    track(box, {"config.toml": config, ".gitignore": "auth.json\n", "h/AGENTS.md": ""})
    fill(box.repo, {"h/sessions/2027/rollout.jsonl": "{}"})
    assert codes(box) == ["MJ314"]
    box.mj("doctor", "--ci", "--fix", "--strict")


def test_private_exclude_file_does_not_count_as_ignoring(box):
    track(box, {"config.toml": PROFILE + 'environment.A.from_secret = "A"', "f/AGENTS.md": ""})
    fill(box.repo, {".git/info/exclude": "secrets.toml\n"})
    assert codes(box) == ["MJ315"]


def test_repository_that_git_refuses_is_an_error(box):
    track(box, {"config.toml": PROFILE, "f/AGENTS.md": "", "secrets.toml": ""})
    fill(box.repo, {".git/index": "damaged"})
    assert codes(box) == ["MJ515"]
