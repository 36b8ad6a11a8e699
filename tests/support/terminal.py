"""Runs mj on a pseudo-terminal."""

import os
import subprocess
from contextlib import suppress

from tests.support.paths import MJ


def on_terminal(box, *args, typed="", env=None, status=0):
    """All that the terminal showed. `typed` is waiting there when mj starts."""
    ours, theirs = os.openpty()
    os.write(ours, typed.encode())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env, shown = box.env | {"TERM": "xterm"} | (env or {}), b""
    with subprocess.Popen([MJ, *args], env=env, cwd=box.cwd, **streams) as process:
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == status, shown
    return shown.decode().replace("\r\n", "\n")
