"""`mj run` and `mj exec` around a running child."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from tests.support.live import codex_login, read, until
from tests.support.paths import MJ
from tests.support.sandbox import write

SKILL = "skills/a/SKILL.md"
LAUNCHERS = {"exec": ("exec", "work", "--", "codex"), "run": ("run", "work", "--")}
# Says what it hears, and ends with 7 at the end of its input.
LISTENER = """
import os, signal, sys
for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1":
    signal.signal(getattr(signal, name), lambda number, _: os.write(1, b"signal %d\\n" % number))
print("ready", flush=True)
for line in sys.stdin:
    print("heard", line.strip(), flush=True)
sys.exit(7)
"""


@pytest.fixture
def box(box, provider):
    box.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{provider.url}/oauth/token"
    box.config('[profiles.work]\nkind = "codex"\nhome = "~/work"')
    write(box.home / "work/auth.json", codex_login(0))
    write(box.home / "work" / SKILL, "first")
    write(box.bin / "codex", f"#!{sys.executable}\n{LISTENER}", 0o755)
    return box


@pytest.fixture
def home(box):
    return box.home / "work"


@pytest.fixture
def staged(box):
    return box.data / "default/homes/work/codex"


@pytest.fixture
def start(box):
    started = []

    def start(*args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [MJ, *args], env=box.env, cwd=box.cwd, text=True, start_new_session=True, **pipes
        )
        started.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_logins_and_skills_sync_while_the_child_runs(start, home, staged, launcher):
    process = start(*LAUNCHERS[launcher])
    for generation, (source, target) in enumerate([(staged, home), (home, staged)], 1):
        write(source / "auth.json", login := codex_login(generation))
        until(lambda target=target, login=login: read(target / "auth.json") == login)
    write(home / SKILL, "edited")
    until(lambda: read(staged / SKILL) == "edited")
    out, err = process.communicate(timeout=30)
    assert (process.returncode, out, len(err.splitlines())) == (7, "", 1)


@pytest.mark.parametrize(("flags", "skill"), [((), "last\n"), (("--no-apply",), "first")])
def test_last_changes_sync_after_the_child_ends(box, home, staged, flags, skill):
    box.apply()
    script = f'cat > "$CODEX_HOME/auth.json"; echo last > ~/work/{SKILL}'
    box.mj("exec", "work", *flags, "--", "sh", "-c", script, stdin=codex_login(1))
    assert (read(home / "auth.json"), read(staged / SKILL)) == (codex_login(1), skill)


def test_provider_without_a_catalog_causes_no_error_afterwards(box, home, provider):
    provider.routes["/models"] = lambda request: (404, {})
    settings = f"""
        model_provider = "mock"
        model_providers.mock = {{ name = "Mock", base_url = "{provider.url}", env_key = "KEY" }}
    """
    write(home / "config.toml", settings)
    write(home / "models.json", {"models": [{"slug": "mock-model"}]})
    assert "error" not in box.mj("exec", "work", "--", "true", env={"KEY": "made-up"}).stderr


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 3", 3), ("kill $$", 143), ("kill -9 $$", 137)]
)
def test_status_is_the_childs(box, script, status):
    box.mj("exec", "work", "--", "sh", "-c", script, status=status)


def test_missing_command_is_a_diagnostic(box):
    assert "`nowhere` cannot be started" in box.mj("exec", "work", "--", "nowhere", status=1).stderr


def test_input_and_output_pass_byte_for_byte(box):
    data = bytes(range(256)) * 1000
    command = [MJ, "exec", "work", "--", "cat"]
    done = subprocess.run(command, env=box.env, input=data, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, data)


def test_signals_to_mj_reach_the_child(start):
    process = start(*LAUNCHERS["exec"])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        process.send_signal(number)
        assert process.stdout.readline() == f"signal {number:d}\n"
    assert (process.communicate(timeout=30)[0], process.returncode) == ("", 7)


def test_ignored_signal_stays_ignored(box):
    script = f"trap '' HUP; exec {MJ} exec work -- sh -c 'kill -HUP $$; echo alive'"
    assert box.run("sh", "-c", script).stdout == "alive\n"


def test_child_keeps_the_session_running_after_mj_is_killed(box, start):
    def running():
        return box.json("status")["sessions"][0]["running"]

    script = "exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; exec codex"
    process = start("exec", "work", "--", "sh", "-c", script)
    process.kill()
    process.wait()
    assert running()
    process.stdin.close()
    until(lambda: not running())


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, box):
        self.terminal, inner = os.openpty()
        self.unread = ""
        self.process = subprocess.Popen(
            [box.bin / "bash", "--norc", "--noediting", "-i", "-b"],
            env=box.env | {"PS1": "prompt> "},
            cwd=box.cwd,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        )
        os.close(inner)

    def type(self, keys, expected):
        """Returns what was shown before `expected`."""

        def shown():
            while select.select([self.terminal], [], [], 0)[0]:
                self.unread += os.read(self.terminal, 4096).decode()
            return expected in self.unread

        os.write(self.terminal, keys.encode())
        until(shown)
        before, _, self.unread = self.unread.partition(expected)
        return before


@pytest.fixture
def shell(box):
    shell = Shell(box)
    shell.type("", "prompt> ")
    yield shell
    os.close(shell.terminal)
    shell.process.wait(30)


def test_ctrl_c_reaches_the_child_once_and_spares_mj(shell):
    shell.type(f"{MJ} run work\n", "ready")
    shell.type("\x03", "signal 2")
    assert "signal" not in shell.type("on\n", "heard on") + shell.type("\x04", "prompt> ")
    shell.type("echo status $?\n", "status 7")


def test_ctrl_c_that_ends_the_child_still_sends_the_login_home(shell, home, staged):
    shell.type(f"{MJ} exec work -- sh -c 'echo $((6 * 7))nd; exec cat'\n", "42nd")
    write(staged / "auth.json", codex_login(1))
    assert "Traceback" not in shell.type("\x03", "prompt> ")
    shell.type("echo status $?\n", "status 130")
    assert read(home / "auth.json") == codex_login(1)


def test_ctrl_z_suspends_and_fg_resumes(shell, home, staged):
    shell.type(f"{MJ} run work\n", "ready")
    for text in ("one", "two"):
        shell.type("\x1a", "Stopped")
        write(home / SKILL, text)
        shell.type("fg\n", "run work\r\n")
        shell.type(f"{text}\n", f"heard {text}")
        until(lambda text=text: read(staged / SKILL) == text)
    shell.type("\x04", "prompt> ")
    shell.type("echo status $?\n", "status 7")


def test_background_job_stops_at_its_first_read_and_fg_resumes(shell):
    shell.type(f"{MJ} run work &\n", "Stopped")
    shell.type("fg\non\n", "heard on")
    shell.type("\x04", "prompt> ")


def test_suspended_job_holds_no_lock(box, shell, home, staged):
    shell.type(f"{MJ} run work\n", "ready")
    (ledger,) = box.data.glob(".user/logins/*.json")
    recorded = read(ledger)
    # The harness's own lock keeps mj in the middle of a sync when Ctrl-Z comes.
    with (home / "auth.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write(staged / "auth.json", codex_login(1))
        until(lambda: read(ledger) != recorded)
        shell.type("\x1a", "^Z")
    shell.type("", "Stopped")
    box.apply()
    assert read(home / "auth.json") == codex_login(1)
    shell.type("fg\non\n", "heard on")
    shell.type("\x04", "prompt> ")
