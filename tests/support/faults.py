"""Runs mj in a forked process, where a test can step in before each call that writes."""

import errno
import gc
import importlib
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from itertools import count
from pathlib import Path

from mj.schema import loader
from tests.support import writes
from tests.support.sandbox import Sandbox, write

FAULTS = ("SIGKILL", "ENOSPC", "EACCES")
_PRELOADED = (
    *("mj.cli.main", "mj.cli.plan_view", "mj.reconciler.describe", "mj.reconciler.migrations"),
    *("mj.workflows.running", "mj.workflows.saved_plans", "mj.workflows.status"),
    *("mj.renderers.harnesses.claude", "mj.renderers.harnesses.codex", "mj.providers.git"),
    *("ctypes", "shutil", "tomlkit", "rich.console"),
)


class ForkingSandbox(Sandbox):
    """Its `mj` is the same command line, without the cost of starting Python each time.

    on_write  called in mj's process as on_write(name, *arguments), before each call that writes
    exchange  False for a file system that cannot swap two entries in one step
    """

    exchange = True

    @property
    def folder(self):
        """Where the homes lie, with their work folders and what was set aside."""
        return self.data / "default"

    def mj(self, *args, env=None, status=0, on_write=None):
        command = _command()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if (pid := os.fork()) == 0:
                self._child(command, list(map(str, args)), env or {}, out, err, on_write)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            out.seek(0)
            err.seek(0)
            done = subprocess.CompletedProcess(args, code, out.read(), err.read())
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert status in (None, code), (code, done.stdout, done.stderr)
        return done

    def close(self):
        """End whatever the sandbox runs by itself."""

    def step_in(self, on_write):
        writes.step_in(on_write, exchange=self.exchange)

    def _child(self, command, args, env, out, err, on_write):
        code = 70
        try:
            gc.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os.environ.clear()
            os.environ.update(self.env | env)
            os.chdir(self.cwd)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
            sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, out, err
            self.step_in(on_write)
            command(args, prog_name="mj")
        except SystemExit as stop:
            code = stop.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            out.flush()
            err.flush()
            os._exit(code)


def failing(step, fault, reached):
    """An `on_write` that fails at write number `step`, and makes `reached/<call>` to say so.

    A full disk stays full for the rest of the run. A refusal happens once.
    """
    steps, mkdir = count(), os.mkdir

    def on_write(name, *_):
        if (now := next(steps)) == step:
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


@cache
def _command():
    import typer

    for module in _PRELOADED:
        importlib.import_module(module)
    # The validators are built on first use, which would otherwise be in every child.
    with tempfile.TemporaryDirectory() as folder:
        config = '[profiles.a]\nkind = "codex"\n[sessions.b]\nprofile = "a"'
        loader.load(write(Path(folder, "config.toml"), config), Path(folder))
    command = typer.main.get_command(sys.modules["mj.cli.main"].build_app())
    command.make_context("mj", ["apply"])
    command.commands["apply"].make_context("apply", ["--yes"])
    return command
