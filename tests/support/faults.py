"""A sandbox in which a test can step in before each call of mj's that writes, and make it fail."""

import errno
import os
import signal
import sqlite3
from functools import partial

from tests.support import writes
from tests.support.sandbox import Sandbox

FAULTS = ("SIGKILL", "ENOSPC", "EACCES")


class FaultSandbox(Sandbox):
    """Its `mj` is always a fork.

    on_write  an option of `mj`. A copy of it is called in mj's process, as
              on_write(name, *arguments), before each call that writes
    exchange  False for a file system that cannot swap two entries in one step
    """

    exchange = True
    step_in = staticmethod(writes.step_in)

    @property
    def folder(self):
        """Where the homes lie, with their work folders and what was set aside."""
        return self.data / "default"

    def mj(self, *args, on_write=None, **options):
        before = partial(self.step_in, on_write, exchange=self.exchange)
        return super().mj(*args, before=before, **options)

    def close(self):
        """End whatever the sandbox runs by itself."""


def failing(step, fault, reached):
    """An `on_write` that fails at write number `step`, and makes `reached/<call>` to say so.

    A full disk stays full for the rest of the run. A refusal happens once.
    """
    now, mkdir = -1, os.mkdir

    def on_write(name, *_):
        nonlocal now
        if (now := now + 1) == step:
            mkdir(reached)
            mkdir(reached / name)
        if now == step or (now > step and fault == "ENOSPC" and name not in writes.FREEING):
            if fault == "SIGKILL":
                os.kill(os.getpid(), signal.SIGKILL)
            number = getattr(errno, fault)
            if name == "sql":
                raise sqlite3.OperationalError(os.strerror(number))
            raise OSError(number, os.strerror(number))

    return on_write


def once(call, action):
    """An `on_write` that does `action` just before the first `call`."""
    waiting = [action]

    def on_write(name, *_):
        if name == call and waiting:
            waiting.pop()()

    return on_write
