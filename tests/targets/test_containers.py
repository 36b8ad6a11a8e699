"""Sessions in the real Podman, on this machine and over SSH."""

import os
import select
import shutil
import signal
import subprocess
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import tomlkit

from tests.harnesses.agents import KEY, Codex, Turn, skill
from tests.harnesses.conftest import _installed_and_offline, provider  # noqa: F401
from tests.logins.world import background
from tests.support.batch import variables
from tests.support.live import until
from tests.support.provider import REPLY
from tests.support.sandbox import MJ
from tests.support.terminal import on_terminal
from tests.targets.podman import IMAGE, Podman
from tests.targets.sshd import descendants

# ruff: noqa: F811

SECRET = "canary7Zq"
WAIT = "touch started; while :; do sleep 0.1; done"
everywhere = pytest.mark.parametrize("machine", ["local", "far"])


@pytest.fixture(scope="module")
def podman():
    # Podman limits the length of its folders' paths.
    podman = Podman(folder := Path(tempfile.mkdtemp(prefix="mj-")))
    yield podman
    podman("rm", "--all", "--force", "--time=0")
    shutil.rmtree(folder)


@pytest.fixture
def machine():
    return "local"


@pytest.fixture
def workspace(box, machine):
    return box.cwd if machine == "local" else box.root / "far/.local/share/hel/workspaces/boxed"


@pytest.fixture
def declare(request, box, podman, machine, source):
    far = request.getfixturevalue("far") if machine == "far" else None
    ((far.login_bin if far else box.bin) / "podman").symlink_to(podman.program)

    def declare(profile=None, tables=None, **target):
        config = {
            "profiles": {"work": profile or {"kind": "codex", "home": str(source)}},
            "sessions": {"boxed": {"profile": "work", "target": "pod"}},
            "targets": {"pod": {"kind": "podman", "machine": machine, "image": IMAGE} | target},
            **({"machines": tomllib.loads(far.tables)["machines"]} if far else {}),
        }
        box.config(tomlkit.dumps(config | (tables or {})))
        box.mj("apply", "boxed", "--yes")

    yield declare
    assert podman.containers() == []


@everywhere
def test_codex_completes_a_turn_and_runs_a_command_unasked(box, provider, declare, workspace):
    codex = Codex(box, provider, True)
    codex.files({"AGENTS.md": "mark-house", "skills/one/SKILL.md": skill("one")})
    codex.will_call(cmd='touch made "$CODEX_HOME/outside-the-workspace"')
    declare(codex.profile)
    done = box.mj("run", "boxed", "--", *codex.prompt)
    assert REPLY in done.stdout
    turn = Turn(codex.model_requests()[-1], done)
    assert (turn.marks, turn.keys) == ({"house", "one"}, [KEY])
    assert "This environment is disposable" in turn.text
    assert (workspace / "made").stat().st_uid == os.getuid()
    assert (box.staged("boxed") / "outside-the-workspace").exists()
    box.mj("plan", "--check", "boxed")


@everywhere
def test_only_the_declared_variables_get_in(box, podman, declare, source):
    own = {"A_TOKEN": {"from_env": "SOURCE"}, "BOTH": "profile"}
    given = {"BOTH": "target", "LINES": f"{SECRET}\n b=#", "PATH": "/none:/bin", "ODD": ' "$a" #'}
    given |= {"TABS": "\ta\t", "LONG_PATH": "é" * 32_000, "LONGER": "é" * 40_000}
    box.env |= {"SOURCE": SECRET, "PRIVATE": "mine"}
    declare({"kind": "codex", "home": str(source), "environment": own}, environment=given)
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
def test_arguments_input_terminal_and_status(box, declare, workspace):
    declare()
    script = 'printf "%s|" "$@" "$PWD"; cat; echo warned >&2; exit 7'
    done = box.mj("exec", "boxed", "--", "sh", "-c", script, "-", "a b", "", stdin="in", status=7)
    assert (done.stdout, done.stderr[-7:]) == (f"a b||{workspace}|in", "warned\n")
    script = '[ -t 0 ] && [ -t 1 ] && read line && echo "got $line"; exit 5'
    shown = on_terminal(box, "exec", "boxed", "--", "sh", "-c", script, typed="hello\n", status=5)
    assert "got hello" in shown


def test_no_keys_detach_from_the_container(box, declare):
    declare()
    command, pipe = [MJ, "exec", "boxed", "--", "cat"], subprocess.PIPE
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, stdin=pipe, stdout=pipe) as mj:
        # The runtime looks for them only where each comes alone.
        for key in (b"a", b"\x10", b"\x11", b"b"):
            os.write(mj.stdin.fileno(), key)
            assert select.select([mj.stdout], [], [], 20)[0]
            assert os.read(mj.stdout.fileno(), 1) == key


def test_a_signal_reaches_the_command(box, declare, workspace):
    declare()
    with background(box, "exec", "boxed", "--", "sh", "-c", f"trap 'exit 9' TERM; {WAIT}") as mj:
        until((workspace / "started").exists)
        assert box.json("status", "boxed", status=None)["sessions"][0]["running"]
        mj.terminate()
        assert mj.wait() == 9


@pytest.mark.parametrize(
    ("machine", "killed"), [("local", "mj"), ("local", "podman"), ("far", "mj")]
)
def test_the_container_goes_when_its_session_is_killed(box, podman, declare, workspace, killed):
    declare()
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


def test_the_least_version_is_asked_of_the_image(box, declare):
    (box.bin / "codex").write_text("#!/bin/sh\necho 0.0.1")
    (box.bin / "codex").chmod(0o755)
    declare(tables={"policy": {"min_versions": {"codex": "0.100"}}})
    box.mj("exec", "boxed", "--", "id")
    assert "this one is 0.0.1" in box.mj("exec", "work", "--", "true", status=1).stderr
    declare(tables={"policy": {"min_versions": {"codex": "999"}}})
    assert "needs Codex 999 or newer" in box.mj("exec", "boxed", "--", "id", status=1).stderr
