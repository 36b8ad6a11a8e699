"""`mj run` and `mj exec` on an SSH host."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.logins.world import background
from tests.support.batch import tree, variables
from tests.support.live import codex_login, read, until
from tests.support.paths import MJ
from tests.support.sandbox import write
from tests.support.terminal import on_terminal
from tests.targets.support import PROFILE, actions, session

pytestmark = pytest.mark.targets

SECRET = "canary7Zq"
WAIT = 'touch "$HOME/started"; until [ -e "$HOME/stop" ]; do sleep 0.1; done'


def running(box):
    return box.json("status", "there", status=None)["sessions"][0]["running"]


def test_the_command_gets_its_arguments_input_and_workspace(box, far, home):
    script = 'printf "%s|" "$@" "$PWD"; cat; echo warned >&2'
    words = "a b", "$HOME;'\"", ""
    done = box.mj("exec", "there", "--", "sh", "-c", script, "-", *words, stdin="typed")
    workspace = far.home / ".local/share/hel/workspaces/there"
    assert done.stdout == "|".join([*words, str(workspace), "typed"])
    assert done.stderr.endswith("warned\n")


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", 143)])
def test_the_status_is_passed_on(box, home, script, status):
    box.mj("exec", "there", "--", "sh", "-c", script, status=status)


def test_the_harness_is_found_by_the_login_shell_and_gets_a_terminal(box, far, home):
    assert "`codex` is not on PATH on `far`" in box.mj("run", "there", status=1).stderr
    agent = (
        '#!/bin/sh\n[ -t 0 ] && [ -t 1 ] && read line && echo "got $line in $CODEX_HOME"; exit 5'
    )
    write(far.login_bin / "codex", agent, 0o755)
    assert f"got hello in {home}\n" in on_terminal(
        box, "run", "there", typed="hello\n", status=5
    ).replace("\r", "")


def test_a_login_shell_that_hangs_leaves_the_path_of_ssh(box, far, home):
    write(far.home / ".profile", f"{far.bin}/sleep 600")
    assert variables(box.mj("exec", "there", "--", "env").stdout)["PATH"] == str(far.bin)


def test_only_the_profiles_variables_travel_and_leave_no_trace(box, network, far, source):
    declared = 'environment.A_TOKEN = { from_env = "SOURCE" }\n'
    box.config(PROFILE + declared + session("there", "far") + far.tables)
    write(far.config, far.config.read_text().replace("SetEnv", "SetEnv OPENAI_API_KEY=hosts-own"))
    far.stop()
    far.start()
    box.env |= {"SOURCE": SECRET, "PRIVATE": "mine"}
    box.apply()
    found = variables(box.mj("exec", "there", "--", "env").stdout)
    assert (found["A_TOKEN"], found["MJ_SESSION_ID"]) == (SECRET, "there")
    assert (found["HOME"], found["PATH"]) == (str(far.home), f"{far.login_bin}:{far.bin}")
    assert not found.keys() & {"SOURCE", "PRIVATE", "MJ_DATA_DIR", "OPENAI_API_KEY"}

    with background(box, "exec", "there", "--", "sh", "-c", WAIT) as process:
        until((far.home / "started").exists)
        for listing in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                assert SECRET.encode() not in listing.read_bytes()
        assert SECRET not in str(tree(far.home) | tree(box.data) | tree(network.folder / "far"))
        write(far.home / "stop", "")
        assert process.wait(60) == 0
    assert not list(far.home.rglob("start-*"))


def test_a_running_session_is_not_retired_and_its_logins_move(box, far, source, home):
    with background(box, "exec", "there", "--", "sh", "-c", WAIT) as process:
        until((far.home / "started").exists)
        write(home / "auth.json", codex_login(2))
        until(lambda: read(source / "auth.json") == codex_login(2))
        write(source / "auth.json", codex_login(3))
        until(lambda: read(home / "auth.json") == codex_login(3))
        write(source / "AGENTS.md", "new")
        until(lambda: read(home / "AGENTS.md") == "new")
        box.config(PROFILE)
        assert ("there", "far", "skipped") in actions(box.json("apply", "--yes"))
        write(far.home / "stop", "")
        assert process.wait(60) == 0
    box.apply()
    assert box.json("status", "there")["sessions"][0]["state"] == "retired"


def test_the_lease_lasts_as_long_as_any_process_there(box, far, home):
    box.mj("exec", "there", "--", "sh", "-c", f"(trap '' HUP; {WAIT}) >/dev/null 2>&1 &")
    assert running(box)
    write(far.home / "stop", "")
    until(lambda: not running(box))


def test_ending_mj_hangs_up_on_the_command(box, far, home):
    with background(box, "exec", "there", "--", "sh", "-c", WAIT):
        until((far.home / "started").exists)
        assert running(box)
    until(lambda: not running(box))


@pytest.mark.parametrize("spelling", ["-oControlPath=", "-S"])
def test_ending_mj_hangs_up_beside_a_shared_connection_too(box, far, source, spelling):
    # The path of a socket has to be short.
    with tempfile.TemporaryDirectory() as folder:
        shared = ["-oControlMaster=auto", "-oControlPersist=60", f"{spelling}{folder}/s"]
        box.config(PROFILE + session("there", "far") + far.tables + f"extra_args = {shared}")
        box.apply()
        with background(box, "exec", "there", "--", "sh", "-c", WAIT):
            until((far.home / "started").exists)
            assert Path(folder, "s").is_socket()
        until(lambda: not running(box))


def test_a_login_comes_home_after_the_connection_was_cut(box, far, source, home):
    with background(box, "exec", "there", "--", "sh", "-c", WAIT) as process:
        until((far.home / "started").exists)
        far.signal_connections()
        write(home / "auth.json", codex_login(2))
        assert process.wait(60) == 255
    assert (source / "auth.json").read_text() == codex_login(2)


def test_watch_keeps_its_connection_and_makes_a_new_one_when_it_must(
    box, network, far, source, home
):
    network.log.unlink()
    with subprocess.Popen([MJ, "watch"], env=box.env, stdout=subprocess.DEVNULL) as watch:
        try:
            write(home / "auth.json", codex_login(2))
            until(lambda: read(source / "auth.json") == codex_login(2))
            write(home / "auth.json", codex_login(3))
            until(lambda: read(box.data / "default/homes/work/codex/auth.json") == codex_login(3))
            box.config((box.repo / "config.toml").read_text() + session("later", "far"))
            until((home.parents[1] / "later/codex/auth.json").exists)
            assert len(network.log.read_text().splitlines()) == 1

            far.stop()
            write(source / "AGENTS.md", "new")
            write(home / "auth.json", codex_login(4))
            until(lambda: read(box.data / "default/homes/work/codex/AGENTS.md") == "new")
            far.start()
            until(lambda: read(home / "AGENTS.md") == "new")
            until(lambda: read(source / "auth.json") == codex_login(4))
        finally:
            watch.terminate()
    assert watch.returncode == 0


def test_a_clean_environment_here_is_that_of_a_login_shell(box, source):
    box.config(PROFILE + 'environment.MINE = { from_env = "SOURCE" }')
    write(box.home / ".profile", f"echo Welcome; PATH={box.root}/from-profile:{box.bin}")
    env = {"SHELL": "/bin/sh", "SOURCE": "wanted", "PRIVATE": "mine"}
    found = variables(box.mj("exec", "work", "--clean-env", "--", "env", env=env).stdout)
    assert (found["PATH"], found["MINE"]) == (f"{box.root}/from-profile:{box.bin}", "wanted")
    assert not found.keys() & {"SOURCE", "PRIVATE"}
