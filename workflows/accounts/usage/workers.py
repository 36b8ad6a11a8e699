"""Forked processes that read ahead while this one stores what they have read."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO

# More would only wait for the one that stores.
_MAX_WORKERS = 4


def in_order[Item, Piece](
    work: Callable[[Item], Iterable[Piece]], items: Sequence[Item]
) -> Iterator[Iterator[Piece]]:
    """The pieces of each item. If a worker dies, its items are done here, from their start.

    A full pipe holds a worker back, so memory does not grow with the job, as it would in a pool.
    """
    count = min(os.process_cpu_count() or 1, _MAX_WORKERS, len(items))
    # A fork beside other threads can inherit a lock that nobody will release.
    if count < 2 or threading.active_count() > 1:
        yield from (iter(work(item)) for item in items)
        return
    with ExitStack() as stack:
        pipes: list[BinaryIO] = []
        for number in range(count):
            reading, writing = os.pipe()
            pipes.append(stack.enter_context(open(reading, "rb")))
            with open(writing, "wb") as pipe, suppress(OSError):
                if not (worker := os.fork()):
                    _serve(map(work, items[number::count]), pipe, pipes)
                stack.callback(_end, worker)
        for number, item in enumerate(items):
            yield _received(pipes[number % count], work, item)


def _end(worker: int) -> None:
    # If mj was started with SIGCHLD ignored, a worker that has ended is gone already.
    with suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(worker, os.WNOHANG)[0]:
            os.kill(worker, signal.SIGKILL)
            os.waitpid(worker, 0)


def _serve[Piece](
    results: Iterable[Iterable[Piece]], pipe: BinaryIO, inherited: list[BinaryIO]
) -> None:
    try:
        # So that the pipes break, and the workers end, if the parent is killed.
        for other in inherited:
            other.close()
        for pieces in results:
            for piece in pieces:
                pickle.dump(piece, pipe)
            pickle.dump(None, pipe)
            pipe.flush()
    finally:
        os._exit(0)


def _received[Item, Piece](
    pipe: BinaryIO, work: Callable[[Item], Iterable[Piece]], item: Item
) -> Iterator[Piece]:
    try:
        yield from iter(lambda: pickle.load(pipe), None)
    except EOFError, pickle.UnpicklingError:
        yield from work(item)
