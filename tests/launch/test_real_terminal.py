"""The real Codex TUI, which by default leaves a daemon behind."""

import os
import select
import subprocess
import termios
import time

import pytest

from tests.support.agents import Codex
from tests.support.paths import MJ

pytestmark = pytest.mark.harnesses


@pytest.mark.parametrize("keyless", [False, True])
def test_session_stops_when_the_codex_tui_ends(box, provider, keyless):
    codex = Codex(box, provider, staged=True)
    codex.configure(f'projects."{box.cwd}".trust_level = "trusted"')
    if keyless:
        settings = codex.home / "config.toml"
        settings.write_text(settings.read_text().replace('env_key = "MOCK_KEY"', ""))
    codex.declare()
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env, deadline = box.env | {"TERM": "xterm"}, time.monotonic() + 60
    with subprocess.Popen([MJ, "run", "work", "--", "hi"], env=env, cwd=box.cwd, **streams) as mj:
        while mj.poll() is None and time.monotonic() < deadline:
            if select.select([ours], [], [], 0.3)[0]:
                os.read(ours, 65536)
            if codex.model_requests():
                os.write(ours, b"\x03")
        mj.kill()
    os.close(ours)
    os.close(theirs)
    assert codex.model_requests()
    assert box.json("status")["sessions"][0]["running"] is False
    assert not (box.staged("work") / "packages").exists()
