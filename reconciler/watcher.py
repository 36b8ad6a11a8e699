"""Reports which of a set of paths may have changed. Whoever hears of one reads the files."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

lazy import watchfiles

from mj.reconciler.host.fingerprints import stamp

_STEP_MS = 25
_POLL_SECONDS = 0.2


class _Spot(NamedTuple):
    """Where a path's changes show. Links are resolved: the kernel has one name for a folder."""

    path: str
    real: str
    # The folder that holds it, or the nearest that exists. A watch does not outlive the inode.
    folder: str
    inode: int


class Watcher:
    def __init__(
        self, on_change: Callable[[set[str]], None], on_polling: Callable[[], None]
    ) -> None:
        self._on_change = on_change
        self._on_polling = on_polling
        self._spots: set[_Spot] = set()
        # From the path of an event to the watched paths at or below it.
        self._routes: dict[str, set[str]] = {}
        self._threads: list[threading.Thread] = []
        # The numbers of the newest thread, and of the newest whose watches are in place.
        self._started = self._in_place = 0
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def watch(self, paths: Iterable[str]) -> None:
        """A path that ends in `/` stands for all that is directly in that folder.

        Each new path is reported once, since it may have changed before its watch was in place.
        """
        with self._lock:
            spots = set(_locate(paths))
            if spots == self._spots or self._closed.is_set():
                return
            new, self._spots = {spot.path for spot in spots - self._spots}, spots
            self._routes, self._started = _routes(spots), self._started + 1
            folders = sorted({spot.folder for spot in spots})
            thread = threading.Thread(target=self._run, args=(self._started, folders, new))
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        for thread in self._threads:
            thread.join()

    def _run(self, number: int, folders: list[str], new: set[str]) -> None:
        superseded = False
        for batch in self._batches(folders):
            with self._lock:
                self._in_place = max(self._in_place, number)
                keys = batch | {os.path.join(os.path.dirname(path), "") for path in batch}
                touched = new.union(*(self._routes.get(key, ()) for key in keys))
                if touched:
                    self._on_change(touched)
                # A folder on the way to a path may have come, gone or been replaced.
                if new or any(map(self._holds_a_spot, batch & self._routes.keys())):
                    self.watch([spot.path for spot in self._spots])
            # One more round after a successor is in place, so that no event falls between them.
            if superseded:
                return
            new, superseded = set(), self._in_place > number

    def _holds_a_spot(self, path: str) -> bool:
        return any(spot.real.startswith(f"{path}/") for spot in self._spots)

    def _batches(self, folders: list[str]) -> Iterator[set[str]]:
        """The paths of events, several times a second even if there are none."""
        try:
            for batch in watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=False,
                step=_STEP_MS,
                debounce=_STEP_MS,
                rust_timeout=200,
                yield_on_timeout=True,
                stop_event=self._closed,
                force_polling=False,
            ):
                yield {path for _, path in batch}
        except OSError, RuntimeError, ValueError:
            # The kernel's limits have run out, or a folder has gone or has a name that is no text.
            if not (gone := {folder for folder in folders if not os.path.isdir(folder)}):
                self._on_polling()
            # watchfiles can poll too, but misses a second change within the same second.
            before = _stamps(folders)
            yield gone
            while not self._closed.wait(_POLL_SECONDS):
                now = _stamps(folders)
                yield {path for path, _ in now.items() ^ before.items()}
                before = now


def _locate(paths: Iterable[str]) -> Iterator[_Spot]:
    known: dict[str, tuple[str, str, int]] = {}
    for path in paths:
        parent, name = os.path.split(path)
        if parent not in known:
            known[parent] = (real := os.path.realpath(parent)), *_nearest_folder(real)
        real, folder, inode = known[parent]
        yield _Spot(path, os.path.join(real, name), folder, inode)


def _nearest_folder(path: str) -> tuple[str, int]:
    while True:
        with suppress(OSError):
            return path, os.stat(f"{path}/.").st_ino
        path = os.path.dirname(path)


def _routes(spots: set[_Spot]) -> dict[str, set[str]]:
    routes: dict[str, set[str]] = {}
    for spot in spots:
        routes.setdefault(above := spot.real, set()).add(spot.path)
        while above := above.rpartition("/")[0]:
            routes.setdefault(above, set()).add(spot.path)
    return routes


def _stamps(folders: list[str]) -> dict[str, object]:
    found: dict[str, object] = {}
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                with suppress(OSError):
                    # A folder's times move with every write inside it, which is no event here.
                    found[entry.path] = (
                        entry.inode()
                        if entry.is_dir(follow_symlinks=False)
                        else stamp(entry.stat(follow_symlinks=False))
                    )
    return found
