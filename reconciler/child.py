"""Runs a child so that the terminal, signals and exit status behave as if mj were not there."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_child(
    argv: Sequence[str], variables: Mapping[str, str], on_start: Callable[[], None]
) -> int:
    """Returns the status as a shell reports it. The signals stay caught, for mj to finish up."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif child.returncode is None and not (number in _FROM_KEYBOARD and _in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    for number in _FORWARDED:
        # An ignored signal, as under nohup, must stay ignored in the child.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, forward)
    # mj's own descriptors close on exec. The caller's, and the session's lease, are passed on.
    child = subprocess.Popen(argv, env=variables, close_fds=False)
    for pending in early:
        os.kill(child.pid, pending)
    on_start()

    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        if _terminal_group() is not None:
            # The shell sees only this process, so it has to stop too.
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    code = child.returncode = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _terminal_group() -> int | None:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _in_foreground() -> bool:
    """If so, the terminal has sent the child the same signal already."""
    return _terminal_group() == os.getpgrp()
