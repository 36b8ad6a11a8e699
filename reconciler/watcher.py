"""Reports changes in a set of folders. Events are only hints: whoever gets one reads the files."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from mj.reconciler.host.fingerprints import Stamp, stamp

_STEP_MS = 25
_POLL_SECONDS = 0.2


class Watcher:
    def __init__(
        self, on_change: Callable[[set[str] | None], None], on_polling: Callable[[], None]
    ) -> None:
        """`on_change` gets None when anything may have changed."""
        self._on_change = on_change
        self._on_polling = on_polling
        self._folders: dict[str, int] = {}
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._closed = False

    def watch(self, paths: Iterable[str]) -> None:
        """Watch the folder that holds each path, or the nearest one that exists."""
        # With the inode, because a watch does not survive its folder's replacement.
        folders = dict(map(_nearest_folder, {os.path.dirname(path) for path in paths}))
        with self._lock:
            if folders != self._folders and not self._closed:
                self._stop.set()
                self._folders, self._stop = folders, threading.Event()
                thread = threading.Thread(target=self._run, args=(list(folders), self._stop))
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
                thread.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop.set()
        for thread in self._threads:
            thread.join()

    def _run(self, folders: list[str], stop: threading.Event) -> None:
        import watchfiles

        try:
            batches = watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=False,
                step=_STEP_MS,
                debounce=_STEP_MS,
                rust_timeout=100,
                yield_on_timeout=True,
                stop_event=stop,
                force_polling=False,
            )
            for number, batch in enumerate(batches):
                # Only now is the watch known to be in place.
                if number == 0 or batch:
                    self._on_change({path for _, path in batch} if number else None)
        except (OSError, RuntimeError, ValueError):
            # The kernel's limits have run out, or a folder has gone or has a name that is no text.
            if all(map(os.path.isdir, folders)):
                self._on_polling()
            self._poll(folders, stop)

    def _poll(self, folders: list[str], stop: threading.Event) -> None:
        # watchfiles can poll too, but misses a second change within the same second.
        before = _stamps(folders)
        self._on_change(None)
        while not stop.wait(_POLL_SECONDS):
            now = _stamps(folders)
            if changed := {path for path, _ in now.items() ^ before.items()}:
                self._on_change(changed)
            before = now


def _nearest_folder(path: str) -> tuple[str, int]:
    while True:
        with suppress(OSError):
            return path, os.stat(f"{path}/.").st_ino
        path = os.path.dirname(path)


def _stamps(folders: list[str]) -> dict[str, Stamp]:
    found = {}
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                with suppress(OSError):
                    found[entry.path] = stamp(entry.stat(follow_symlinks=False))
    return found
