"""File access that follows no link inside a staged home, since an agent writes there."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Optional

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Non-blocking, so that a pipe in a file's place cannot hang the reader.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
MAX_READ = 16 << 20

# The arguments of an OSError.
Failure = tuple[int, str, Optional[str]]


def failure(error: OSError) -> Failure:
    path = error.filename if isinstance(error.filename, str) else None
    return error.errno or 0, str(error.strerror), path


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def parent_of(root: str, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `root/path`, and the name in it."""
    *folders, name = path.split("/")
    descriptor = os.open(root, FOLDER)
    try:
        for folder in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(folder, 0o700, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(folder, FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor, name
    finally:
        os.close(descriptor)


@contextmanager
def if_there() -> Iterator[None]:
    """Stops quietly at a path that is missing, or that leads through a link."""
    try:
        yield
    except OSError as error:
        if error.errno not in NOT_THERE:
            raise


def lstat(root: str, path: str) -> os.stat_result | None:
    with if_there(), parent_of(root, path) as (folder, name):
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    return None


def read(root: str, path: str, limit: int = MAX_READ) -> bytes | None:
    """A regular file's bytes, or None if there is none. Reading stops just past `limit`."""
    with if_there(), parent_of(root, path) as (folder, name):
        with closing(os.open(name, READ, dir_fd=folder)) as descriptor:
            info = os.fstat(descriptor)
            if stat.S_ISREG(info.st_mode):
                with open(descriptor, "rb", closefd=False) as file:
                    return file.read() if info.st_size <= limit else file.read(limit + 1)
    return None


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, data[written:])


def temporary_name(name: str) -> str:
    """Fixed, so that the next writer clears what a killed one left. Writers hold a lock."""
    return f".{name}.mj-new"


@contextmanager
def replacing(root: str, path: str, *, durable: bool = True) -> Iterator[int]:
    """Write a private file so that a reader sees all of the old or all of the new."""
    with parent_of(root, path, create=True) as (folder, name):
        temporary = temporary_name(name)
        try:
            with if_there():
                os.unlink(temporary, dir_fd=folder)
            with closing(os.open(temporary, CREATE, 0o600, dir_fd=folder)) as descriptor:
                yield descriptor
                if durable:
                    os.fsync(descriptor)
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise
        if durable:
            os.fsync(folder)


def replace(root: str, path: str, data: bytes, *, durable: bool = True) -> None:
    with replacing(root, path, durable=durable) as descriptor:
        write_all(descriptor, data)


def size_of(path: str) -> int:
    return sum(
        os.lstat(name, dir_fd=folder).st_size
        for _, _, names, folder in os.fwalk(path)
        for name in names
    )


def unlink(root: str, path: str) -> None:
    with if_there(), parent_of(root, path) as (folder, name):
        os.unlink(name, dir_fd=folder)


def make_private_folders(path: str) -> None:
    """Like os.makedirs, which gives the mode only to the last folder."""
    if not os.path.isdir(path):
        make_private_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def _open_up(folder: str) -> None:
    if stat.S_ISDIR(mode := os.lstat(folder).st_mode) and ~mode & 0o700:
        os.chmod(folder, 0o700)


def remove_tree(path: str) -> None:
    """Remove whatever is at `path`, read-only folders included."""
    with if_there():
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        import shutil

        try:
            shutil.rmtree(path)
        except PermissionError:
            _open_up(path)
            for parent, folders, _ in os.walk(path):
                for name in folders:
                    _open_up(os.path.join(parent, name))
            shutil.rmtree(path)
