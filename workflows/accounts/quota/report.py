"""What is known of one profile's quota, and the summary of several."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from math import ceil

from mj.providers.quota.reading import USAGE_PRICED, Reading, Window
from mj.schema.diagnostics import Diagnostic
from mj.schema.values import Table


@dataclass(frozen=True)
class Report:
    profile: str
    harness: str
    # When the service was asked.
    at: float
    provider: str | None = None
    # With an error, the last good one.
    reading: Reading = field(default_factory=Reading)
    read_at: float | None = None
    error: str | None = None
    held_until: float | None = None
    # False if it is blocked or signed out, so that a session would not work either.
    usable: bool = True
    identity: str = ""
    # False if it was answered from memory.
    is_new: bool = True
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def tightest(self) -> Window | None:
        """The lowest of the windows that limit the whole account and have not reset."""
        current = (w for w in self.reading.windows if not w.model_scope and not has_reset(w))
        return min(current, key=lambda window: window.remaining_percent, default=None)

    def remaining(self) -> int | None:
        """In percent, None if unknown. A usage-priced profile counts as fully available."""
        if self.reading.extra == USAGE_PRICED:
            return 100
        window = self.tightest()
        return window.remaining_percent if window and self.usable else None

    def body(self, reading: Reading) -> Table:
        """Mjolnir's quota report."""
        optional = {
            "banked_resets": reading.banked_resets,
            "rate_limited_until_epoch_seconds": self.held_until and ceil(self.held_until),
        }
        return {
            "profile_id": self.profile,
            "harness": self.harness,
            "windows": [
                asdict(window) | {"resets": local_time(window.resets_at_epoch_seconds)}
                for window in reading.windows
            ],
            "extra": reading.extra,
            "error": self.error,
            "refreshed_at_epoch_seconds": int(self.at),
        } | {name: value for name, value in optional.items() if value is not None}

    def fields(self) -> Table:
        return self.body(self.reading) | {
            "provider": self.provider,
            "remaining_percent": self.remaining(),
            "read_at_epoch_seconds": self.read_at and int(self.read_at),
        }


@dataclass(frozen=True)
class Summary:
    provider: str
    profiles: list[str]
    # Those of them whose share is not known.
    unknown: list[str]
    # The lowest share, and whose it is.
    remaining_percent: int | None = None
    profile: str | None = None
    window: str | None = None


def summarise(reports: Iterable[Report]) -> list[Summary]:
    """Allowances are never added or averaged: profiles may share an account."""
    by_provider: dict[str, list[Report]] = {}
    for report in reports:
        if report.provider:
            by_provider.setdefault(report.provider, []).append(report)
    summaries = []
    for provider, group in by_provider.items():
        known = [
            (window.remaining_percent, report.profile, window.label)
            for report in group
            if report.usable and (window := report.tightest())
        ]
        unknown = [report.profile for report in group if report.remaining() is None]
        lowest = min(known, default=(None, None, None))
        summaries.append(Summary(provider, [report.profile for report in group], unknown, *lowest))
    return summaries


def has_reset(window: Window) -> bool:
    return (window.resets_at_epoch_seconds or float("inf")) < time.time()


def local_time(seconds: float | None) -> str | None:
    return time.strftime("%a %d %b %H:%M", time.localtime(seconds)) if seconds else None
