"""One apply's work on one host, in as few steps as recording the intent allows."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Optional

from . import build, credentials, locks, publish, safe, syscalls
from .build import Contents, Job, Spool
from .credentials import Seed
from .fingerprints import CLOCK_TICK_NS, Stamp
from .safe import Failure, failure

# Up to this many files are flushed one by one. More are flushed together with their file system.
_FEW_FILES = 24
_LOCK_SECONDS = 10

# What was set aside, as (path in the home, where it is now), and what went wrong.
Settled = tuple[list[tuple[str, str]], Optional[Failure]]


class Staging:
    def __init__(self, folder: str, jobs: list[Job], key: bytes, held: ExitStack) -> None:
        self._folder, self._jobs, self._key, self._held = folder, jobs, key, held
        self._few = sum(map(build.size, jobs)) <= _FEW_FILES
        self._built: dict[int, dict[str, tuple[Stamp, str]]] = {}
        self._unsettled = False

    def stock(self, places: dict[str, list[tuple[str, str]]]) -> list[str]:
        """Look for each fingerprint at its (home, path)s. Returns those that have to be sent."""
        self._spool = self._held.enter_context(build.spooling(self._folder, self._key))
        return [wanted for wanted, there in places.items() if not self._spool.find(wanted, there)]

    def receive(self, pieces: list[tuple[str, bytes | None]]) -> None:
        for piece in pieces:
            self._spool.receive(*piece)

    def build(
        self,
        seeds: list[list[Seed]],
        contents: Contents | None,
        on_progress: Callable[[int, int], None] | None,
    ) -> list[Failure | None]:
        """With no `contents`, from what was stocked and received."""
        self._unsettled = True
        source: Contents | Spool = contents or self._spool
        results = build.build_all(self._jobs, source, on_progress, flush_each=self._few)
        failures: list[Failure | None] = []
        for number, (job, built) in enumerate(zip(self._jobs, results)):
            try:
                if isinstance(built, tuple):
                    raise OSError(*built)
                for seed in seeds[number]:
                    credentials.write_copy(build.built_path(job["work"], 0), *seed)
                self._built[number] = built
                failures.append(None)
            except OSError as error:
                failures.append(failure(error))
        if not self._few:
            built_at = time.time_ns()
            syscalls.flush_file_system(self._folder)
            # Files younger than a clock tick could not be entered in the index.
            time.sleep(max(0, built_at + CLOCK_TICK_NS - time.time_ns()) / 1e9)
        return failures

    def publish(self) -> list[tuple[bool, Settled]]:
        """For each job, whether its harness overtook it, and how it ended."""
        overtaken, failures = set(), {}
        for number, built in self._built.items():
            try:
                if not publish.publish(self._jobs[number], built, self._key):
                    overtaken.add(number)
                elif self._few:
                    publish.flush_renames(self._jobs[number])
            except OSError as error:
                failures[number] = failure(error)
        return [
            (number in overtaken, (displaced, failures.get(number, failed)))
            for number, (displaced, failed) in enumerate(self.settle())
        ]

    def settle(self) -> list[Settled]:
        jobs, self._unsettled = self._jobs if self._unsettled else [], False
        return build.share_out(
            lambda share: [_settle(job["home"], job["work"], self._key) for job in share], jobs
        )

    def flush(self) -> None:
        if not self._few:
            syscalls.flush_file_system(self._folder)


@contextmanager
def staging(folder: str, guarded: list[str], jobs: list[Job], key: bytes) -> Iterator[Staging]:
    """`guarded` are the folders in which a writer whose connection was cut may still be at work."""
    with ExitStack() as held:
        for other in guarded:
            held.enter_context(_guard(other))
        work = Staging(folder, jobs, key, held)
        held.callback(work.settle)
        yield work


def recover(folder: str, guarded: bool, spared: set[str], key: bytes) -> dict[str, Settled]:
    """Clear up after a killed apply, in all but the `spared` work folders. Keyed by their names."""
    work, found = f"{folder}/work", {}
    if not os.path.isdir(work):
        return {}
    with _guard(folder) if guarded else nullcontext():
        for name in set(os.listdir(work)) - spared:
            if os.path.lexists(f"{work}/{name}/build"):
                home = f"{folder}/homes/{'/'.join(name.rsplit('.', 1))}"
                found[name] = _settle(home, f"{work}/{name}", key, after_kill=True)
    return found


@contextmanager
def _guard(folder: str) -> Iterator[None]:
    if not safe.lstat(folder, ".gitignore"):
        safe.make_private_folders(folder)
        # Logins are kept here, and the home directory may be a repository.
        safe.replace(folder, ".gitignore", b"*\n", durable=False)
    with locks.harness_lock(folder, "lock", None, _LOCK_SECONDS):
        yield


def _settle(home: str, work: str, key: bytes, *, after_kill: bool = False) -> Settled:
    displaced: list[tuple[str, str]] = []
    try:
        publish.settle(home, work, key, displaced, after_kill=after_kill)
    except OSError as error:
        return displaced, failure(error)
    return displaced, None
