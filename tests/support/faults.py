"""Runs mj in a forked process, where a test can step in before each call that writes."""

import builtins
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
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from mj.reconciler.host import syscalls
from mj.schema import loader
from tests.support.sandbox import Sandbox, write

FAULTS = ("SIGKILL", "ENOSPC", "EACCES")
# The calls that still work on a full disk.
_FREEING = ("unlink", "rmdir", "chmod", "fchmod", "utime")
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
            if not self.exchange:
                syscalls.exchange = lambda *_: False
            _skip_flushes()
            if on_write:
                _intercept(on_write)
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
        if now == step or (now > step and fault == "ENOSPC" and name not in _FREEING):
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
    command = typer.main.get_command(sys.modules["mj.cli.main"].app)
    command.make_context("mj", ["apply"])
    command.commands["apply"].make_context("apply", ["--yes"])
    return command


def _skip_flushes():
    """Only a power cut could tell, and they take half the time. `on_write` still sees them."""

    def connect(*args, **options):
        database = real(*args, **options)
        with suppress(sqlite3.DatabaseError):
            database.execute("pragma synchronous = off")
        return database

    real, sqlite3.connect = sqlite3.connect, connect
    os.fsync = syscalls.flush_file_system = lambda _: None


def _intercept(on_write):
    def wrap(owner, name, writes=lambda *_, **__: True, label=None):
        real = getattr(owner, name)

        def call(*args, **options):
            if writes(*args, **options):
                on_write(label or name, *args, *options.values())
            return real(*args, **options)

        setattr(owner, name, call)

    def is_new(path, dir_fd=None):
        return not os.access(path, os.F_OK, dir_fd=dir_fd)

    for name in ("write", "fsync", "ftruncate", "rename", "replace", "link", *_FREEING):
        wrap(os, name)
    wrap(os, "mkdir", lambda path, mode=0, dir_fd=None: is_new(path, dir_fd))
    wrap(os, "open", lambda p, flags, mode=0, dir_fd=None: flags & os.O_CREAT and is_new(p, dir_fd))
    wrap(builtins, "open", lambda path, mode="r", *_, **__: "w" in mode)
    wrap(syscalls, "exchange")
    wrap(syscalls, "flush_file_system")

    class Connection(sqlite3.Connection):
        def __exit__(self, *error):
            if self.in_transaction and self.total_changes and not error[0]:
                on_write("sql", "commit")
            return super().__exit__(*error)

    def changes_rows(_, statement, *__):
        return statement.split()[0].lower() in ("create", "insert", "replace", "update", "delete")

    wrap(Connection, "execute", changes_rows, "sql")
    wrap(Connection, "executemany", changes_rows, "sql")
    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **options: connect(*args, factory=Connection, **options)
