"""Every reading that was taken, in the `quota_history` table of mj.sqlite3."""

import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mj.providers.quota.reading import DAY, Reading
from mj.reconciler.host import locks
from mj.reconciler.project import Project, write_failure
from mj.reconciler.state import QuotaSample
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.workflows.accounts.quota.report import Report


@dataclass
class Series:
    profile: str
    # None for the line of a profile's failures.
    label: str | None
    times: array[int] = field(default_factory=lambda: array("q"))
    shares: array[int] = field(default_factory=lambda: array("b"))

    def columns(self, first: int, last: int, width: int) -> list[int | None]:
        """For each equal span of time, its lowest share, or None if it has no sample."""
        lowest: dict[int, int] = {}
        for at, share in zip(self.times, self.shares, strict=True):
            column = round((at - first) * (width - 1) / (last - first or 1))
            lowest[column] = min(share, lowest.get(column, share))
        return list(map(lowest.get, range(width)))


def record(project: Project, reports: Iterable[Report]) -> list[Diagnostic]:
    """A failure is stored as it came, without the last good windows."""
    rows = [
        QuotaSample(r.identity, r.profile, r.harness, int(r.at), body)
        for r in reports
        if r.is_new
        for body in [r.body(Reading() if r.error else r.reading)]
    ]
    try:
        if rows:
            project.check_owner()
            if not project.state.is_current():
                with locks.exclusive(f"{project.folder}/lock"):
                    project.state.migrate()
            project.state.add_quota(rows)
    except Fault as failure:
        # Another clone may read the quota, and writes nothing into this project's state.
        return [d for d in failure.diagnostics if d.rule is not Rule.OTHER_CONFIG]
    except OSError as error:
        return [write_failure(error, "the quota history was not written")]
    return []


def recent(project: Project, names: Sequence[str], days: int) -> Iterator[QuotaSample]:
    """Oldest first. Profiles that have left the config are still there."""
    known = set(project.config.top.profiles)
    for sample in project.state.quota_since(int(time.time()) - days * DAY):
        known.add(sample.profile_id)
        if not names or sample.profile_id in names:
            yield sample
    for name in names:
        if name not in known:
            cause = f"there is no profile `{name}`, and no sample of one in that time"
            raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known))


def series(samples: Iterable[QuotaSample]) -> list[Series]:
    """One for each profile and window."""
    found: dict[tuple[str, str | None], Series] = {}
    for sample in samples:
        points = [(w["label"], w["remaining_percent"]) for w in sample.body["windows"]]
        for label, share in [(None, 0)] if sample.body["error"] else points:
            if (key := (sample.profile_id, label)) not in found:
                found[key] = Series(*key)
            found[key].times.append(sample.sampled_at_epoch_seconds)
            found[key].shares.append(share)
    return sorted(found.values(), key=lambda line: (line.profile, line.label is None))
