"""Finds and reads the records that a harness keeps in a staged home, a piece at a time."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any, BinaryIO

from . import safe
from .credentials import _database

MAX_LINE = 16 << 20
_MAX_DEPTH = 32
_BUFFER = 1 << 18
_ROW_SECONDS = 60

# Inode, size, and the times of modification and of change in nanoseconds.
Stamp = tuple[int, int, int, int]


def stamp_of(info: os.stat_result) -> Stamp:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def files_in(root: str, folder: str) -> Iterator[tuple[str, Stamp | None]]:
    """The regular files at any depth. A folder that cannot be listed comes with None."""
    try:
        with safe.if_there(), safe.parent_of(root, folder) as (parent, name):
            yield from _walk(parent, name, folder)
    except OSError:
        yield folder, None


def _walk(parent: int, name: str, path: str) -> Iterator[tuple[str, Stamp | None]]:
    if path.count("/") > _MAX_DEPTH:
        yield path, None
        return
    try:
        with safe.if_there(), safe.closing(os.open(name, safe.FOLDER, dir_fd=parent)) as folder:
            for entry in os.listdir(folder):
                try:
                    info = os.lstat(entry, dir_fd=folder)
                except FileNotFoundError:
                    continue
                if stat.S_ISDIR(info.st_mode):
                    yield from _walk(folder, entry, f"{path}/{entry}")
                elif stat.S_ISREG(info.st_mode):
                    yield f"{path}/{entry}", stamp_of(info)
    except OSError:
        yield path, None


def database_stamp(root: str, path: str) -> Stamp | None:
    """Covers the log too, where new rows wait."""
    main, log = (safe.lstat(root, name) for name in (path, f"{path}-wal"))
    if main is None or not stat.S_ISREG(main.st_mode):
        return None
    newest = max(main, log or main, key=lambda info: info.st_mtime_ns)
    size = main.st_size + (log.st_size if log else 0)
    return main.st_ino, size, newest.st_mtime_ns, main.st_mtime_ns


def open_file(root: str, path: str) -> BinaryIO:
    with safe.parent_of(root, path) as (folder, name):
        descriptor = os.open(name, safe.READ, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", f"{root}/{path}")
    return open(descriptor, "rb", buffering=_BUFFER)


def lines(file: BinaryIO | BufferedIOBase) -> Iterator[tuple[bytes, int]]:
    """Each line from the file's position, with its length: 0 for one that has not ended yet.

    Of a line longer than MAX_LINE, only the start is returned.
    """
    while True:
        line = rest = file.readline(MAX_LINE)
        length = len(line)
        while rest and not rest.endswith(b"\n"):
            if len(rest) < MAX_LINE:
                rest = b""
            else:
                rest = file.readline(MAX_LINE)
                length += len(rest)
        if line:
            yield line, length if rest else 0
        if not rest:
            return


def rows(root: str, path: str, queries: list[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
    """The rows of each query in turn, all from one moment."""
    with _database(root, path, writing=False) as database:
        if database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            # A view may never end. A large table takes long too, but keeps giving rows.
            last = time.monotonic()
            database.set_progress_handler(lambda: time.monotonic() > last + _ROW_SECONDS, 100_000)
            database.execute("begin")
            for query in queries:
                cursor = database.execute(*query)
                names = [column[0] for column in cursor.description]
                for row in cursor:
                    yield dict(zip(names, row))
                    last = time.monotonic()
