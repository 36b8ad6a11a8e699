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
from typing import TypedDict

# Shell scripts take the descriptors below this for their own redirections.
LEASE_DESCRIPTOR = 10


class Command(TypedDict):
    argv: list[str]
    cwd: str
    # Laid over the host's own environment, after `removed` has been taken out of that.
    variables: dict[str, str]
    removed: list[str]
    lease: str


def variables_of(command: Command) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in command["removed"]}
    return {**kept, "PWD": command["cwd"], **command["variables"]}


def supervise(command: Command) -> int:
    """Returns the status as a shell reports it."""
    signal.alarm(0)
    lease = os.open(command["lease"], os.O_RDWR | os.O_NOFOLLOW)
    fcntl.flock(lease, fcntl.LOCK_SH)
    fcntl.fcntl(lease, fcntl.F_DUPFD, LEASE_DESCRIPTOR)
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
