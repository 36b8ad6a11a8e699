"""Sessions in the real Podman, on this machine and over SSH."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.logins.world import background
from tests.support.agents import KEY, Codex, Turn, skill
from tests.support.batch import variables
from tests.support.live import until
from tests.support.paths import MJ
from tests.support.provider import REPLY
from tests.support.terminal import on_terminal
from tests.targets.sshd import descendants
from tests.targets.support import everywhere

pytestmark = pytest.mark.targets


SECRET = "canary7Zq"
WAIT = "touch started; while :; do sleep 0.1; done"


@everywhere
def test_codex_completes_a_turn_and_runs_a_command_unasked(box, provider, in_container, workspace):
    codex = Codex(box, provider, True)
    codex.files({"AGENTS.md": "mark-house", "skills/one/SKILL.md": skill("one")})
    codex.will_call(cmd='touch made "$CODEX_HOME/outside-the-workspace"')
    in_container(codex.profile)
    done = box.mj("run", "boxed", "--", *codex.prompt)
    assert REPLY in done.stdout
    turn = Turn(codex.model_requests()[-1], done)
    assert (turn.marks, turn.keys) == ({"house", "one"}, [KEY])
    assert "This environment is disposable" in turn.text
    assert (workspace / "made").stat().st_uid == os.getuid()
    assert (box.staged("boxed") / "outside-the-workspace").exists()
    box.mj("plan", "--check", "boxed")


@everywhere
def test_only_the_declared_variables_get_in(box, podman, in_container, source):
    own = {"A_TOKEN": {"from_env": "SOURCE"}, "BOTH": "profile"}
    given = {"BOTH": "target", "LINES": f"{SECRET}\n b=#", "PATH": "/none:/bin", "ODD": ' "$a" #'}
    given |= {"TABS": "\ta\t", "LONG_PATH": "é" * 32_000, "LONGER": "é" * 40_000}
    box.env |= {"SOURCE": SECRET, "PRIVATE": "mine"}
    in_container({"kind": "codex", "home": str(source), "environment": own}, environment=given)
    printed = box.mj("exec", "boxed", "--", "env").stdout
    found = variables(printed)
    assert (found["A_TOKEN"], found["BOTH"], found["ODD"]) == (SECRET, "profile", given["ODD"])
    assert (found["PATH"], found["CODEX_HOME"]) == ("/none:/bin", str(box.staged("boxed")))
    assert all(found[name] == given[name] for name in ("TABS", "LONG_PATH", "LONGER"))
    assert f"LINES={SECRET}\n b=#\n" in printed
    assert not found.keys() & {"SOURCE", "PRIVATE", "HTTPS_PROXY", "MJ_DATA_DIR", "OPENAI_API_KEY"}
    assert SECRET not in podman.log.read_text()
    files = (path for path in box.root.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == ["config.toml"]


@everywhere
def test_arguments_input_terminal_and_status(box, in_container, workspace):
    in_container()
    script = 'printf "%s|" "$@" "$PWD"; cat; echo warned >&2; exit 7'
    done = box.mj("exec", "boxed", "--", "sh", "-c", script, "-", "a b", "", stdin="in", status=7)
    assert (done.stdout, done.stderr[-7:]) == (f"a b||{workspace}|in", "warned\n")
    script = '[ -t 0 ] && [ -t 1 ] && read line && echo "got $line"; exit 5'
    shown = on_terminal(box, "exec", "boxed", "--", "sh", "-c", script, typed="hello\n", status=5)
    assert "got hello" in shown


def test_no_keys_detach_from_the_container(box, in_container):
    in_container()
    command, pipe = [MJ, "exec", "boxed", "--", "cat"], subprocess.PIPE
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, stdin=pipe, stdout=pipe) as mj:
        # The runtime looks for them only where each comes alone.
        for key in (b"a", b"\x10", b"\x11", b"b"):
            os.write(mj.stdin.fileno(), key)
            assert select.select([mj.stdout], [], [], 20)[0]
            assert os.read(mj.stdout.fileno(), 1) == key


def test_a_signal_reaches_the_command(box, in_container, workspace):
    in_container()
    with background(box, "exec", "boxed", "--", "sh", "-c", f"trap 'exit 9' TERM; {WAIT}") as mj:
        until((workspace / "started").exists)
        assert box.json("status", "boxed", status=None)["sessions"][0]["running"]
        mj.terminate()
        assert mj.wait() == 9


@pytest.mark.parametrize(
    ("machine", "killed"), [("local", "mj"), ("local", "podman"), ("far", "mj")]
)
def test_the_container_goes_when_its_session_is_killed(
    box, podman, in_container, workspace, killed
):
    in_container()
    with background(box, "exec", "boxed", "--", "sh", "-c", WAIT) as mj:
        until((workspace / "started").exists)
        assert len(podman.containers()) == 1
        for pid in descendants(mj.pid):
            with suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().strip() in ("podman", "ssh"):
                    os.kill(pid, signal.SIGKILL)
        if killed == "mj":
            mj.kill()
        until(lambda: not podman.containers())
    until(lambda: not box.json("status", "boxed", status=None)["sessions"][0]["running"])


def test_the_least_version_is_asked_of_the_image(box, in_container):
    (box.bin / "codex").write_text("#!/bin/sh\necho 0.0.1")
    (box.bin / "codex").chmod(0o755)
    in_container(tables={"policy": {"min_versions": {"codex": "0.100"}}})
    box.mj("exec", "boxed", "--", "id")
    assert "this one is 0.0.1" in box.mj("exec", "work", "--", "true", status=1).stderr
    in_container(tables={"policy": {"min_versions": {"codex": "999"}}})
    assert "needs Codex 999 or newer" in box.mj("exec", "boxed", "--", "id", status=1).stderr
