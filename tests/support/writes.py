"""Steps in before each call that writes, in mj's process or in its counterpart on a host."""

import builtins
import os
import sqlite3
import stat
from contextlib import suppress
from functools import wraps

from mj.reconciler.host import syscalls

# The calls that still work on a full disk.
FREEING = ("unlink", "rmdir", "chmod", "fchmod", "utime")


def step_in(on_write, *, exchange):
    if not exchange:
        syscalls.exchange = lambda *_: False
    if on_write:
        _intercept(on_write)


def skip_flushes():
    """Only a power cut could tell, and they take half the time. `on_write` still sees them."""

    def connect(*args, **options):
        database = real(*args, **options)
        with suppress(sqlite3.DatabaseError):
            database.execute("pragma synchronous = off")
        return database

    real, sqlite3.connect = sqlite3.connect, connect
    os.fsync = lambda _: None
    # It keeps its name, by which a host is asked to call it.
    syscalls.flush_file_system = wraps(syscalls.flush_file_system)(lambda _: None)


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

    # Not what is written to a connection.
    wrap(os, "write", lambda descriptor, _: stat.S_ISREG(os.fstat(descriptor).st_mode))
    for name in ("fsync", "ftruncate", "rename", "replace", "link", *FREEING):
        wrap(os, name)
    wrap(os, "mkdir", lambda path, mode=0, dir_fd=None: is_new(path, dir_fd))
    wrap(os, "open", lambda p, flags, mode=0, dir_fd=None: flags & os.O_CREAT and is_new(p, dir_fd))
    wrap(builtins, "open", lambda path, mode="r", *_, **__: "w" in mode and path != os.devnull)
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
