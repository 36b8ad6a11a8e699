"""Runs a child so that the terminal, signals and exit status behave as if mj were not there."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from types import FrameType

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# Sent to the whole job when the child uses the terminal from the background.
_FROM_BACKGROUND = (signal.SIGTTIN, signal.SIGTTOU)


class Child:
    def __init__(self, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        """Starts it. The forwarded signals stay caught after its end, for mj to finish up."""
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._continued = False
        # A signal that comes just before a blocking call would not end it. A byte in a pipe does.
        self._wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, self._on_signal)
        for number in (*_FORWARDED, *_FROM_BACKGROUND, signal.SIGCONT):
            # An ignored signal, as under nohup, must stay ignored in the child.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        # mj's own descriptors close on exec. The caller's, and the session's lease, are passed on.
        self._process = subprocess.Popen(argv, env=variables, close_fds=False)
        for pending in self._early:
            os.kill(self._process.pid, pending)

    def wait(self, at_rest: Callable[[], AbstractContextManager[None]]) -> int:
        """Returns the status as a shell reports it. mj is suspended only inside `at_rest`."""
        assert self._process
        while os.WIFSTOPPED(status := self._next_status(self._process.pid)):
            self._continued = False
            if _terminal_group() is not None:
                # The shell sees only this process, so it has to stop too.
                with at_rest():
                    if not self._continued:
                        os.kill(os.getpid(), signal.SIGSTOP)
                os.kill(self._process.pid, signal.SIGCONT)
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        for number in _FROM_BACKGROUND:
            signal.signal(number, signal.SIG_DFL)
        return code if code >= 0 else 128 - code

    def _next_status(self, pid: int) -> int:
        while not (found := os.waitpid(pid, os.WUNTRACED | os.WNOHANG))[0]:
            # With a timeout, because the caller may have left SIGCHLD blocked.
            if select.select([self._wakeups], [], [], 1)[0]:
                os.read(self._wakeups, 4096)
        return found[1]

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if number not in _FORWARDED:
            self._continued |= number == signal.SIGCONT
        elif self._process is None:
            self._early.append(number)
        elif self._process.returncode is None and not _child_has_it(number):
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)


def _terminal_group() -> int | None:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _child_has_it(number: int) -> bool:
    """A terminal signals every process of its foreground job."""
    return number in _FROM_KEYBOARD and _terminal_group() == os.getpgrp()
