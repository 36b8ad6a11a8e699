"""Shares work among forked processes. Threads would spend it all on passing the GIL around."""

from __future__ import annotations

import marshal
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_PROCESSES = 4


def in_shares(work: Callable[[list[Item]], list[Result]], items: list[Item]) -> list[Result]:
    """`work` returns builtins, and must be safe to repeat: a share that fails is done again."""
    count = min(os.cpu_count() or 1, _MAX_PROCESSES, len(items))
    # A fork beside other threads can inherit a lock that nobody will release.
    if count < 2 or threading.active_count() > 1:
        return work(items)
    size = -(-len(items) // count)
    own, *others = (items[start : start + size] for start in range(0, len(items), size))
    collectors = [_start(work, share) for share in others]
    results = work(own)
    for collect, share in zip(collectors, others):
        results += collect() or work(share)
    return results


def _start(work: Callable[[list[Item]], list[Result]], share: list[Item]) -> Callable[[], Any]:
    reading, writing = os.pipe()
    child = None
    with suppress(OSError):
        child = os.fork()
    if child == 0:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(marshal.dumps(work(share)))
        finally:
            os._exit(0)
    os.close(writing)

    def collect() -> Any:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        if child:
            with suppress(ChildProcessError):  # mj may have been started with SIGCHLD ignored.
                os.waitpid(child, 0)
        with suppress(EOFError, ValueError):
            return marshal.loads(answer)
        return None

    return collect
