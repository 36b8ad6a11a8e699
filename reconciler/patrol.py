"""Looks after the connections of a loop: polls logins on other hosts, and reconnects."""

import threading
from collections.abc import Callable, Iterable

from mj.reconciler.host import scan
from mj.reconciler.hosts import Host
from mj.reconciler.sites import Sites, site_in

_POLL_SECONDS = 1
# Beyond this many hosts, each is polled less often.
_POLLS_A_SECOND = 50
_MAX_RETRY_SECONDS = 60


class Patrol:
    """A thread for each host, so that one that hangs delays no other."""

    def __init__(self, on_change: Callable[[set[str]], None], on_link: Callable[[], None]) -> None:
        """`on_link` is called when a host is lost, and when it is back."""
        self._on_change, self._on_link = on_change, on_link
        self._beats: dict[Host, tuple[Sites, list[str]]] = {}
        self._walking: set[Host] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def watch(self, sites: Sites, homes: Iterable[str], files: Iterable[str]) -> None:
        """Both are addresses. Each new file is reported once."""
        beats: dict[Host, tuple[Sites, list[str]]] = {
            sites.host(site): (sites, []) for site in set(map(site_in, homes)) if site
        }
        for address in files:
            beats.setdefault(sites.host(site_in(address)), (sites, []))[1].append(address)
        with self._lock:
            self._beats = beats
            for host in beats.keys() - self._walking:
                self._walking.add(host)
                threading.Thread(target=self._walk, args=(host,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _walk(self, host: Host) -> None:
        seen: dict[str, object] = {}
        failures = 0 if host.is_at_hand else 1
        while not self._closed.wait(self._pause(failures)):
            with self._lock:
                if host not in self._beats:
                    self._walking.remove(host)
                    return
                sites, files = self._beats[host]
            host.revive()
            try:
                host.connect()
                found = host.call(scan.stamps, list(map(sites.path, files)))
                now: dict[str, object] = dict(zip(files, host.as_many(found, files), strict=True))
            except OSError:
                if (failures := failures + 1) == 1:
                    self._on_link()
                continue
            if failures:
                self._on_link()
            self._on_change({address for address, _ in now.items() - seen.items()})
            seen, failures = now, 0

    def _pause(self, failures: int) -> float:
        backed_off: float = min(_POLL_SECONDS * 2 ** min(failures, 10), _MAX_RETRY_SECONDS)
        return max(backed_off, len(self._beats) / _POLLS_A_SECOND)
