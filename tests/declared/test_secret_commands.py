import json
import os

import pytest

from tests.declared.support import SECRET, Repo, holders, only_error, profiles
from tests.doctor.support import custom
from tests.support.batch import fill, variables
from tests.support.live import read
from tests.support.provider import Provider
from tests.support.sandbox import write

USES = """
environment = { A = { from_secret = "VAULT" }, B = { from_secret = "VAULT" } }
[mcp_servers.web]
url = "https://mcp.example.test"
bearer_token = { from_secret = "VAULT" }
"""


@pytest.fixture
def calls(box):
    """The arguments of each run of a password manager."""
    write(box.bin / "vault", f'#!/bin/sh\necho "$1" >> ~/calls\necho {SECRET}\n', 0o755)
    text = """
        VAULT = { command = ["vault", "$HOME; *"] }
        UNUSED = { command = ["vault", "unused"] }
    """
    write(box.repo / "secrets.toml", text, 0o600)
    box.config(profiles("claude", "codex") + USES)
    return lambda: (read(box.home / "calls") or "").splitlines()


def test_command_runs_once_with_no_shell_and_only_for_a_launch(box, calls):
    for command in ("plan", "apply --yes", "status", "doctor", "explain codex", "plan --check"):
        box.mj(*command.split())
    assert calls() == []
    seen = variables(box.mj("exec", "codex", "--", "env").stdout)
    assert seen["A"] == seen["B"] == seen["MJ_SECRET_VAULT"] == SECRET
    assert calls() == ["$HOME; *"]
    assert holders(box.data, SECRET) == []


def test_providers_key_is_needed_for_a_fetch_and_not_for_a_cached_catalog(box, calls):
    with Provider() as provider:
        fill(box.repo / "own", custom(provider.url))
        box.config(profiles("codex") + 'files = "own"\nenvironment.KEY.from_secret = "VAULT"')
        box.apply()
        box.mj("plan", "--check")
    assert provider.requests[0]["headers"]["authorization"] == f"Bearer {SECRET}"
    assert len(calls()) == 1


def test_dsh_takes_its_key_from_a_command(box, calls):
    box.config(profiles("dsh") + 'environment.DEEPSEEK_API_KEY.from_secret = "VAULT"')
    box.apply()
    assert calls() == []
    assert f"DEEPSEEK_API_KEY={SECRET}" in box.mj("exec", "dsh", "--", "env").stdout


@pytest.mark.parametrize("linked", [False, True])
def test_tracked_file_runs_nothing(box, calls, linked):
    if linked:
        (box.repo / "secrets.toml").rename(box.repo / "other.toml")
        (box.repo / "secrets.toml").symlink_to("other.toml")
        write(box.repo / ".gitignore", "secrets.toml")
    Repo(box, "repo").commit()
    assert "MJ314" in box.mj("exec", "codex", "--", "true", status=1).stderr
    assert calls() == []


@pytest.mark.parametrize("script", [f"echo {SECRET}; echo {SECRET} >&2; exit 3", "echo", None])
def test_failing_command_stops_the_launch_and_shows_none_of_its_output(box, calls, script):
    write(box.bin / "vault", f"#!/bin/sh\n{script}\n", 0o755 if script else 0o644)
    done = box.mj("exec", "codex", "--", "env", status=1)
    assert (done.stdout, SECRET in done.stderr) == ("", False)
    assert "secrets.toml:2" in done.stderr


@pytest.mark.parametrize("command", ["vault read", [], ["vault", 1]])
def test_command_must_be_an_array_of_words(box, calls, command):
    write(box.repo / "secrets.toml", f"VAULT.command = {json.dumps(command)}")
    only_error(box, "MJ104", "plan", "codex")


def test_config_itself_can_hold_no_command(box, calls):
    box.config(profiles("codex") + 'environment.A.command = ["vault", "x"]')
    only_error(box, "MJ104")
    assert calls() == []


def test_command_may_start_with_a_tilde_and_leave_an_agent_running(box, calls):
    write(box.home / "vault", "#!/bin/sh\necho token\ncat ~/gate &\n", 0o755)
    os.mkfifo(box.home / "gate")
    write(box.repo / "secrets.toml", 'VAULT.command = ["~/vault"]')
    assert variables(box.mj("exec", "codex", "--", "env").stdout)["A"] == "token"
    (box.home / "gate").write_text("")


def test_several_lines_are_no_token_and_stop_only_an_optional_server(box, calls):
    write(box.bin / "vault", f"#!/bin/sh\necho {SECRET}\necho notes\n")
    assert "several lines" in box.mj("exec", "claude", "--", "env", status=1).stderr
    box.config(profiles("claude", "codex") + USES + "optional = true")
    done = box.mj("exec", "claude", "--", "env")
    assert "MJ703" in done.stderr
    assert SECRET not in done.stdout


def test_file_that_others_can_write_runs_nothing(box, calls):
    (box.repo / "secrets.toml").chmod(0o666)
    box.mj("exec", "codex", "--", "true", status=1)
    assert calls() == []
