"""Kernel locks, which die with their holder, and the lock directories of the harnesses."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from . import safe

_OPEN = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK


def open_lock(path: str) -> int:
    safe.make_private_folders(os.path.dirname(path))
    return os.open(path, _OPEN, 0o600)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def exclusive(path: str, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    with safe.closing(open_lock(path)) as descriptor:
        if not try_lock(descriptor):
            if on_wait:
                on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def take_lease(work: str) -> int:
    """Marks a session as running for as long as any process keeps the descriptor."""
    while True:
        descriptor = open_lock(f"{work}/lease")
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        # `mj gc` may have deleted the file while this waited for it.
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


@contextmanager
def leased(work: str) -> Iterator[None]:
    with safe.closing(take_lease(work)):
        yield


def is_running(work: str) -> bool:
    with safe.if_there(), safe.closing(os.open(f"{work}/lease", safe.READ)) as descriptor:
        return not try_lock(descriptor)
    return False


@contextmanager
def harness_lock(home: str, path: str, stale_after: float | None, wait: float) -> Iterator[None]:
    """Hold a harness's own lock: flock on a file, or else a directory that goes stale."""
    with safe.parent_of(home, path, create=True) as (folder, name):
        if stale_after is None:
            with safe.closing(os.open(name, _OPEN, 0o600, dir_fd=folder)) as descriptor:
                _wait_for(lambda: try_lock(descriptor), wait, f"{home}/{path}")
                yield
            return
        _wait_for(lambda: _make_lock_folder(folder, name, stale_after), wait, f"{home}/{path}")
        released = threading.Event()

        def keep_fresh() -> None:
            while not released.wait(1):
                with suppress(OSError):
                    os.utime(name, dir_fd=folder, follow_symlinks=False)

        heartbeat = threading.Thread(target=keep_fresh, daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()
            with suppress(OSError):
                os.rmdir(name, dir_fd=folder)


def _make_lock_folder(folder: int, name: str, stale_after: float) -> bool:
    try:
        os.mkdir(name, 0o700, dir_fd=folder)
    except FileExistsError:
        with safe.if_there():
            touched = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mtime
            if time.time() - touched > stale_after:
                os.rmdir(name, dir_fd=folder)
        return False
    return True


def _wait_for(take: Callable[[], bool], seconds: float, path: str) -> None:
    deadline = time.monotonic() + seconds
    while not take():
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "another process holds this lock", path)
        time.sleep(0.005)
