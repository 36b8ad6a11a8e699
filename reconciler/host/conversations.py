"""Reads and writes conversations. No link below a root is followed."""

from __future__ import annotations

import errno
import fnmatch
import hashlib
import json
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import BinaryIO

from . import safe

_CHUNK = 1 << 20


def listing(root: str, folder: str) -> dict[str, tuple[int, int]]:
    """The size and modification time of each file, by its path inside the folder."""
    return {
        path.partition("/")[2]: (info.st_size, info.st_mtime_ns)
        for path in files_in(root, folder)
        if (info := safe.lstat(root, path))
    }


def is_taken(root: str, path: str) -> bool:
    return safe.lstat(root, path) is not None


def digest_of_start(root: str, path: str, length: int) -> str:
    seen = hashlib.sha256()
    with _open(root, path) as file:
        while piece := file.read(min(_CHUNK, length - file.tell())):
            seen.update(piece)
    return seen.hexdigest()


def read_piece(root: str, path: str, offset: int, length: int) -> bytes:
    with _open(root, path) as file:
        file.seek(offset)
        return file.read(length)


def write_piece(root: str, path: str, offset: int, data: bytes, modified: int | None) -> None:
    """The last piece comes with the file's time, and puts the whole in place."""
    with safe.parent_of(root, path, create=True) as (folder, name):
        temporary = safe.temporary_name(name)
        if not offset:
            with safe.if_there():
                os.unlink(temporary, dir_fd=folder)
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK if offset else safe.CREATE
        with safe.closing(os.open(temporary, flags, 0o600, dir_fd=folder)) as descriptor:
            try:
                if os.fstat(descriptor).st_size != offset:
                    raise OSError(errno.EAGAIN, "it changed while it was being copied", path)
                safe.write_all(descriptor, data)
                if modified is not None:
                    # "Continue" takes the conversation that was written last.
                    os.utime(descriptor, ns=(modified, modified))
                    os.fsync(descriptor)
                    os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(temporary, dir_fd=folder)
                raise
        if modified is not None:
            os.fsync(folder)


def merge_index(root: str, path: str, theirs: bytes, homes: tuple[str, str]) -> None:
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
