"""The parent of a session's process on an SSH host. It runs alone, so it imports no sibling.

ssh itself reports every death by a signal as 255, and with no terminal it hangs up on nobody.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

# Shell scripts take the descriptors below this for their own redirections.
LEASE_DESCRIPTOR = 10
# Waits for its input to end, however that comes about. It fails only if the container stays.
_SWEEP = 'read _; "$@" || ! "$1" inspect "$0"'


class Command(TypedDict):
    argv: list[str]
    cwd: str
    # Laid over the host's own environment, after `removed` has been taken out of that.
    variables: dict[str, str]
    removed: list[str]
    leases: list[str]
    # Removes its container, whose name is the last word. Empty if it has none.
    sweep: list[str]


def variables_of(command: Command) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in command["removed"]}
    return {**kept, "PWD": command["cwd"], **command["variables"]}


@contextmanager
def swept(command: Command) -> Iterator[None]:
    """A container outlives a killed client. This removes it, even if this process is killed."""
    if not (sweep := command["sweep"]):
        yield
        return
    lease = _leased(command["leases"][0])
    with subprocess.Popen(
        ["/bin/sh", "-c", _SWEEP, sweep[-1], *sweep],
        env=variables_of(command),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lease],
        start_new_session=True,
    ) as sweeper:
        os.close(lease)
        yield
    if sweeper.returncode:
        print(f"mj: the container is still there. Run `{' '.join(sweep)}`.", file=sys.stderr)


def _leased(path: str) -> int:
    lease = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    fcntl.flock(lease, fcntl.LOCK_SH)
    return lease


def supervise(command: Command) -> int:
    """Returns the status as a shell reports it."""
    signal.alarm(0)
    for path in command["leases"]:
        fcntl.fcntl(_leased(path), fcntl.F_DUPFD, LEASE_DESCRIPTOR)
    with swept(command):
        return _run(command)


def _run(command: Command) -> int:
    # The terminal sends these to the child too. A handler, unlike SIG_IGN, is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(
            command["argv"], env=variables_of(command), cwd=command["cwd"], close_fds=False
        )
    except (OSError, ValueError) as error:  # A ValueError's text can quote a variable.
        why = getattr(error, "strerror", "a variable cannot be encoded there")
        print(f"mj: `{command['argv'][0]}` cannot be started: {why}", file=sys.stderr)
        return 126
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda received, _: child.send_signal(received))
    threading.Thread(target=_hang_up_with_the_connection, args=(child,), daemon=True).start()
    status = child.wait()
    return status if status >= 0 else 128 - status


def _hang_up_with_the_connection(child: subprocess.Popen[bytes]) -> None:
    if not os.isatty(2):
        closed = select.poll()
        closed.register(2, select.POLLHUP)
        closed.poll()
        if os.getpgrp() == os.getsid(0):
            os.killpg(0, signal.SIGHUP)  # As a terminal would, to the child's children too.
        else:
            child.send_signal(signal.SIGHUP)
