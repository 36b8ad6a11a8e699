"""A thread with a set of things to do, and a time for each."""

import threading
import time
from collections.abc import Callable

# An editor or `git checkout` that never goes quiet is waited for this long.
_MAX_SETTLING_SECONDS = 3


class Lane:
    def __init__(
        self, work: Callable[[set[str]], None], on_crash: Callable[[], None], quiet: float = 0
    ) -> None:
        """`work` starts once nothing new has come due for `quiet` seconds."""
        self._work, self._on_crash, self._quiet = work, on_crash, quiet
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._closed = False
        self.thread = threading.Thread(target=self._serve)
        # Held during work.
        self.busy = threading.Lock()

    def schedule(self, name: str, seconds: float = 0) -> None:
        """A name that is due sooner stays so."""
        with self._changed:
            self._due[name] = min(self._due.get(name, float("inf")), time.monotonic() + seconds)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _serve(self) -> None:
        try:
            while names := self._take(float("inf")):
                deadline = time.monotonic() + _MAX_SETTLING_SECONDS
                while time.monotonic() < deadline and (more := self._take(self._quiet)):
                    names |= more
                with self.busy:
                    if not self._closed:
                        self._work(names)
        except BaseException:
            self._on_crash()
            raise

    def _take(self, timeout: float) -> set[str]:
        """Waits for what is due. Empty after `timeout`, or once closed."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                ready = {name for name, due in self._due.items() if due <= now}
                if ready or now >= deadline:
                    self._due = {name: due for name, due in self._due.items() if name not in ready}
                    return ready
                self._changed.wait(min(deadline, now + 3600, *self._due.values()) - now)
        return set()
