"""Finds programs on a host, and hands a command to the process that will start it."""

from __future__ import annotations

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from . import credentials, locks, safe
from .supervisor import Command, swept, variables_of

_PROBE_SECONDS = 5
_PROBE_BYTES = 1 << 16
_COMMAND_SECONDS = 60
# An image may have to be pulled first.
_CONTAINER_SECONDS = 900
# Between NULs, because a profile may print anything before it, and a logout script after.
_PRINT_PATH = "printf '\\000%s\\000' \"$PATH\""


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


def user_ids() -> tuple[int, int]:
    return os.getuid(), os.getgid()


def _output(command: Command, *arguments: str) -> bytes | None:
    """None if it fails."""
    with suppress(OSError, subprocess.SubprocessError), swept(command):
        return subprocess.run(
            [*command["argv"], *arguments],
            env=variables_of(command),
            cwd=command["cwd"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CONTAINER_SECONDS if command["sweep"] else _COMMAND_SECONDS,
            check=True,
        ).stdout
    return None


def printed(command: Command) -> str:
    return (_output(command) or b"")[:_PROBE_BYTES].decode(errors="replace")


def import_logins(home: str, work: str, database: str, command: Command) -> str:
    """Run `command` on the logins that wait for the harness's database. Empty on success."""
    with locks.exclusive(f"{work}/import.lock"):
        if waiting := credentials.waiting_file(home, database):
            if _output(command, waiting) is None:
                return "failed"
            credentials.absorb_waiting_rows(home, database)
    return ""


@contextmanager
def begun(function: Callable[..., str], arguments: tuple[Any, ...]) -> Iterator[Future[str]]:
    work: Future[str] = Future()

    def run() -> None:
        try:
            work.set_result(function(*arguments))
        except Exception as error:
            work.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    yield work


def outcome(work: Future[str]) -> str | None:
    """None while it goes on."""
    return work.result() if wait([work], 0.25).done else None


@contextmanager
def piped(pipe: str, content: bytes) -> Iterator[None]:
    """The first to read the named pipe gets the content, which so lies in no file and no argv."""
    os.mkfifo(pipe, 0o600)

    def hand_over() -> None:
        with suppress(OSError), safe.closing(os.open(pipe, os.O_WRONLY)) as descriptor:
            os.unlink(pipe)
            safe.write_all(descriptor, content)

    threading.Thread(target=hand_over, daemon=True).start()
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.unlink(pipe)
