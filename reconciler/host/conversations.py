"""Reads and writes conversations. No link below a root is followed."""

from __future__ import annotations

import errno
import fnmatch
import hashlib
import json
import os
import sqlite3
import stat
from contextlib import closing, suppress

from . import records, safe, syscalls

_CHUNK = 1 << 20
_MAX_INDEX = 256 << 20
_FLUSHED_SINGLY = 32
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


def listing(root: str, folder: str) -> dict[str, tuple[int, int]]:
    """The size and modification time of each file, by its path inside the folder."""
    found = {}
    for path, stamp in records.files_in(root, folder):
        # To pass over it would make a copy look complete.
        if stamp is None:
            raise OSError(errno.EIO, "it cannot be read, or nests too deeply", f"{root}/{path}")
        if not path.endswith(safe.temporary_name("")[1:]):
            found[path[len(folder) + 1 :]] = stamp[1], stamp[2]
    return dict(sorted(found.items()))


def is_taken(root: str, path: str) -> bool:
    return safe.lstat(root, path) is not None


def digest_of_start(root: str, path: str, length: int) -> str:
    seen = hashlib.sha256()
    with records.open_file(root, path) as file:
        while piece := file.read(min(_CHUNK, length - file.tell())):
            seen.update(piece)
    return seen.hexdigest()


def read_piece(root: str, path: str, offset: int, length: int) -> bytes:
    with records.open_file(root, path) as file:
        file.seek(offset)
        return file.read(length)


def write_pieces(root: str, folder: str, pieces: list[tuple[str, int, bytes, int | None]]) -> None:
    """A file's last piece comes with its time, and puts the whole in place.

    The caller flushes the file system after the last file, which makes the renames last.
    """
    whole = [f"{folder}/{inner}" for inner, _, _, modified in pieces if modified is not None]
    few = len(whole) <= _FLUSHED_SINGLY
    try:
        for inner, offset, data, modified in pieces:
            _write_piece(root, f"{folder}/{inner}", offset, data, modified, flush=few)
        if not few:
            syscalls.flush_file_system(root)
        for path in whole:
            with safe.parent_of(root, path) as (parent, name):
                os.rename(safe.temporary_name(name), name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        for inner, *_ in pieces:
            with suppress(OSError), safe.parent_of(root, f"{folder}/{inner}") as (parent, name):
                os.unlink(safe.temporary_name(name), dir_fd=parent)
        raise


def _write_piece(
    root: str, path: str, offset: int, data: bytes, modified: int | None, *, flush: bool
) -> None:
    with safe.parent_of(root, path, create=True) as (folder, name):
        temporary = safe.temporary_name(name)
        if not offset:
            with safe.if_there():
                os.unlink(temporary, dir_fd=folder)
        flags = _APPEND if offset else safe.CREATE
        with safe.closing(os.open(temporary, flags, 0o600, dir_fd=folder)) as descriptor:
            if os.fstat(descriptor).st_size != offset:
                raise OSError(errno.EAGAIN, "it changed while it was being copied", path)
            safe.write_all(descriptor, data)
            if modified is not None:
                # "Continue" takes the conversation that was written last.
                os.utime(descriptor, ns=(modified, modified))
                if flush:
                    os.fsync(descriptor)


def merge_index(root: str, path: str, theirs: bytes, homes: tuple[str, str]) -> None:
    """Append the JSON lines that `root/path` lacks, with the one home's path made the other's."""
    old, new = (json.dumps(f"{home}/", ensure_ascii=False)[:-1].encode() for home in homes)
    if (info := safe.lstat(root, path)) and not stat.S_ISREG(info.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file", f"{root}/{path}")
    ours = read_index(root, path) or b""
    known = set(ours.splitlines())
    if lines := [line for line in theirs.replace(old, new).splitlines() if line not in known]:
        start = b"\n" if ours and not ours.endswith(b"\n") else b""
        with safe.parent_of(root, path) as (folder, name):
            with safe.closing(os.open(name, _APPEND | os.O_CREAT, 0o600, dir_fd=folder)) as file:
                safe.write_all(file, start + b"\n".join(lines) + b"\n")


def read_index(root: str, path: str) -> bytes | None:
    if (info := safe.lstat(root, path)) and info.st_size > _MAX_INDEX:
        raise OSError(errno.EFBIG, "it is over the limit of 256 MiB", f"{root}/{path}")
    return safe.read(root, path, _MAX_INDEX)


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
