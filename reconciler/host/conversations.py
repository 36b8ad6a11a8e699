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


def transfer(
    source: tuple[str, str], target: tuple[str, str], summaries: tuple[str, ...] = ()
) -> tuple[int, list[str]]:
    """Copy one folder into another, each given as (root, name). No link below a root is followed.

    A file is replaced only by one that continues it, or if it is one of the `summaries` by a newer
    one. Returns how many were copied, and the paths of those that have gone separate ways.
    """
    copied, root = 0, target[0]
    diverged: list[str] = []
    for found in sorted(files_in(*source), key=lambda path: os.path.basename(path) in summaries):
        inner = found.partition("/")[2]
        path, (folder, name) = f"{target[1]}/{inner}", os.path.split(inner)
        with _open(source[0], found) as theirs:
            info, present = os.fstat(theirs.fileno()), safe.lstat(root, path)
            if present is None:
                is_ahead = True
            elif name in summaries:
                in_step = not any(other.startswith(f"{folder}/") for other in diverged)
                is_ahead = in_step and info.st_mtime_ns > present.st_mtime_ns
            elif stat.S_ISREG(present.st_mode) and _agree(theirs, root, path):
                is_ahead = info.st_size > present.st_size
            else:
                diverged.append(inner)
                continue
            if is_ahead:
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


def files_in(root: str, folder: str) -> Iterator[str]:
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
