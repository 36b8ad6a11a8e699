"""Copies conversations between two homes without ever losing a line of either."""

from __future__ import annotations

import errno
import fnmatch
import json
import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

from . import safe

_CHUNK = 1 << 20


def transfer(source: tuple[str, str], target: tuple[str, str]) -> tuple[int, list[str]]:
    """Copy one folder into another, each given as (root, name). No link below a root is followed.

    A file is replaced only by one that continues it. Returns how many were copied, and the paths
    of those that have gone separate ways.
    """
    copied, diverged, root = 0, [], target[0]
    for found in _files(*source):
        inner = found.partition("/")[2]
        path = f"{target[1]}/{inner}"
        with _open(source[0], found) as theirs:
            if (present := safe.lstat(root, path)) is not None:
                if not stat.S_ISREG(present.st_mode) or not _agree(theirs, root, path):
                    diverged.append(inner)
                    continue
                if os.fstat(theirs.fileno()).st_size <= present.st_size:
                    continue
            _copy(theirs, root, path)
            copied += 1
    return copied, diverged


def merge_index(theirs: bytes, root: str, path: str, homes: tuple[str, str]) -> None:
    """Append the JSON lines that `root/path` lacks, with the one home's path made the other's."""
    old, new = (json.dumps(f"{home}/", ensure_ascii=False)[:-1].encode() for home in homes)
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with safe.parent_of(root, path) as (folder, name):
        with open(os.open(name, flags, 0o600, dir_fd=folder), "r+b") as file:
            ours = file.read()
            known = set(ours.splitlines())
            lines = [line for line in theirs.replace(old, new).splitlines() if line not in known]
            if lines:
                start = b"\n" if ours and not ours.endswith(b"\n") else b""
                file.write(start + b"\n".join(lines) + b"\n")


def read_index(root: str, path: str) -> bytes | None:
    with safe.if_there(), _open(root, path) as file:
        return file.read()
    return None


def request_rescan(root: str) -> None:
    """Codex lists conversations from a database, which it fills from the files only once."""
    for name in fnmatch.filter(os.listdir(root), "state_*.sqlite"):
        path = f"{root}/{name}"
        if any(os.path.islink(path + suffix) for suffix in ("", "-wal", "-shm", "-journal")):
            continue
        try:
            with closing(sqlite3.connect(path, timeout=10)) as database, database:
                if database.execute("pragma table_info(backfill_state)").fetchall():
                    database.execute(
                        "update backfill_state set status = 'pending', last_watermark = null"
                    )
        except sqlite3.Error as error:
            raise OSError(errno.EIO, str(error), path) from None


def _files(root: str, folder: str) -> Iterator[str]:
    with safe.if_there(), safe.parent_of(root, folder) as (parent, name):
        for path, _, names, descriptor in os.fwalk(name, dir_fd=parent):
            for file in sorted(names):
                regular = stat.S_ISREG(os.lstat(file, dir_fd=descriptor).st_mode)
                if regular and not file.endswith(safe.temporary_name("")[1:]):
                    yield f"{path}/{file}"


def _open(root: str, path: str) -> BinaryIO:
    with safe.parent_of(root, path) as (folder, name):
        return open(os.open(name, safe.READ, dir_fd=folder), "rb")


def _agree(theirs: BinaryIO, root: str, path: str) -> bool:
    """Whether one file is the start of the other."""
    with _open(root, path) as ours:
        while (one := theirs.read(_CHUNK)) and (other := ours.read(_CHUNK)):
            if not (one.startswith(other) or other.startswith(one)):
                return False
    return True


def _copy(theirs: BinaryIO, root: str, path: str) -> None:
    theirs.seek(0)
    info = os.fstat(theirs.fileno())
    with safe.replacing(root, path) as descriptor:
        with open(descriptor, "wb", closefd=False) as file:
            shutil.copyfileobj(theirs, file, _CHUNK)
        # "Continue" takes the conversation that was written last.
        os.utime(descriptor, ns=(info.st_atime_ns, info.st_mtime_ns))
