"""Finds programs on a host, and hands a command to the process that will start it."""

from __future__ import annotations

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

from . import credentials, locks, safe
from .supervisor import Command, variables_of

_PROBE_SECONDS = 5
_PROBE_BYTES = 1 << 16
_IMPORT_SECONDS = 60
# Between NULs, because a profile may print anything before it, and a logout script after.
_PRINT_PATH = "printf '\\000%s\\000' \"$PATH\""


class Order(TypedDict):
    # The source of `supervisor`, which the process at the other end of the pipe runs.
    code: str
    command: Command


def login_path(environ: dict[str, str] | None) -> str:
    """PATH as the user's login shell sets it, or as it is if the shell does not say in time."""
    variables = dict(os.environ) if environ is None else environ
    # A file, since a daemon that a profile starts would keep a pipe open.
    with suppress(OSError, KeyError), tempfile.TemporaryFile() as output:
        shell = variables.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
        with subprocess.Popen(
            [shell, "-l", "-c", _PRINT_PATH],
            env=variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as probe:
            try:
                probe.wait(_PROBE_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(probe.pid, signal.SIGKILL)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _PROBE_BYTES))
        if len(parts := output.read(_PROBE_BYTES).split(b"\0")) > 2 and parts[-2]:
            return os.fsdecode(parts[-2])
    return variables.get("PATH", os.defpath)


def which(name: str, search_path: str, cwd: str) -> str | None:
    if "/" in name:
        return shutil.which(os.path.join(cwd, name))
    return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, search_path.split(":"))))


def import_logins(home: str, work: str, database: str, command: Command) -> bool:
    """Run `command` on the file of logins that wait for the harness to make its database."""
    with locks.exclusive(f"{work}/import.lock"):
        if waiting := credentials.waiting_file(home, database):
            try:
                subprocess.run(
                    [*command["argv"], waiting],
                    env=variables_of(command),
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_IMPORT_SECONDS,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError):
                return False
            credentials.absorb_waiting_rows(home, database)
    return True


@contextmanager
def offered(pipe: str, order: Order) -> Iterator[None]:
    """The first to read the named pipe gets the order, which so lies in no file and no argv."""
    safe.make_private_folders(order["command"]["cwd"])
    os.mkfifo(pipe, 0o600)

    def hand_over() -> None:
        with suppress(OSError), safe.closing(os.open(pipe, os.O_WRONLY)) as descriptor:
            os.unlink(pipe)
            safe.write_all(descriptor, json.dumps(order).encode())

    threading.Thread(target=hand_over, daemon=True).start()
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.unlink(pipe)
