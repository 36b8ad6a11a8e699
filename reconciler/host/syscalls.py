"""The two system calls that Python's os module lacks."""

from __future__ import annotations

import errno
import os
import sys
from functools import cache
from typing import Any

from . import safe

# RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS.
_SWAP = 2
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@cache
def _libc_function(name: str) -> Any:
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), name, None)


def _check(result: int) -> None:
    if result != 0:
        import ctypes

        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def exchange(folder: int, name: str, other_folder: int, other_name: str) -> bool:
    """Swap two entries in one step. False if the file system cannot."""
    call = _libc_function("renameatx_np" if sys.platform == "darwin" else "renameat2")
    if call is None:
        return False
    try:
        _check(call(folder, os.fsencode(name), other_folder, os.fsencode(other_name), _SWAP))
    except OSError as error:
        if error.errno in UNSUPPORTED:
            return False
        raise
    return True


def flush_file_system(path: str) -> None:
    """One flush for everything written near `path`: far cheaper than one for each file."""
    if (call := _libc_function("syncfs")) is None:
        os.sync()
        return
    with safe.closing(os.open(path, os.O_RDONLY)) as descriptor:
        _check(call(descriptor))
