"""The last answers of a service for one login, so that every mj keeps to the same limits."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter

from mj.providers.quota.asking import Probe
from mj.providers.quota.reading import HOUR, NotRead, RateLimited, Reading, SignedOut
from mj.reconciler.host import locks, safe
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project

_LEAST_HOLD, _LONGEST_HOLD = 60, 6 * HOUR


@dataclass
class Memory:
    # The last good reading.
    reading: Reading = field(default_factory=Reading)
    read_at: float | None = None
    # The last request: its end, a keyed digest of its token, and how it failed.
    asked_at: float = 0
    token: str | None = None
    error: str | None = None
    remedy: str = ""
    signed_out: bool = False
    held_until: float = 0
    refusals: int = 0

    def is_held(self) -> bool:
        # The upper bound is for a clock that has been put back.
        return 0 < self.held_until - time.time() <= _LONGEST_HOLD + 1

    def note(self, reading: Reading) -> None:
        self.reading, self.read_at = reading, time.time()
        self.error, self.signed_out, self.held_until, self.refusals = None, False, 0, 0

    def note_failure(self, failure: NotRead, backoff: tuple[float, ...] = ()) -> None:
        self.error, self.remedy = str(failure), failure.remedy
        self.signed_out = isinstance(failure, SignedOut)
        if isinstance(failure, RateLimited):
            usual = backoff[min(self.refusals, len(backoff) - 1)]
            wait = usual if failure.retry_after is None else failure.retry_after
            self.held_until = time.time() + min(max(wait, _LEAST_HOLD), _LONGEST_HOLD)
            self.refusals += 1


_STORED = TypeAdapter(Memory)


def _folder(project: Project) -> str:
    """Shared by all projects, as their logins and the services' limits are."""
    return f"{project.user_folder}/quota"


def _name(project: Project, probe: Probe) -> str:
    # Not by a login's token, or a renewal would end a hold.
    whose = (probe.login[0].path, probe.login[1].account) if probe.login else probe.token
    return digest(project.key, json.dumps([probe.url, whose]))


def recall(project: Project, probe: Probe) -> Memory:
    with suppress(OSError, ValueError):
        stored = safe.read(_folder(project), f"{_name(project, probe)}.json")
        return _STORED.validate_json(stored or b"")
    return Memory()


@contextmanager
def remembering(project: Project, probe: Probe) -> Iterator[Memory]:
    """Whoever wants the same answer meanwhile waits for this one."""
    name = _name(project, probe)
    with locks.exclusive(f"{_folder(project)}/{name}.lock"):
        memory = recall(project, probe)
        before = asdict(memory)
        yield memory
        if (after := asdict(memory)) != before:
            safe.replace(
                _folder(project), f"{name}.json", json.dumps(after).encode(), durable=False
            )
