"""The index summed up by session or profile, model and stretch of time."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from mj.reconciler.project import Project
from mj.reconciler.sites import session_in, site_of
from mj.schema.diagnostics import Diagnostic, Rule, fault, suggest
from mj.workflows.accounts.usage import index
from mj.workflows.accounts.usage.indexing import update
from mj.workflows.accounts.usage.prices import PER_DOLLAR

_QUARTER = 900
TRAILING = {"hourly": 3600, "daily": 86400, "weekly": 7 * 86400, "monthly": 30 * 86400}
# Each names the stretch of local time that holds a moment.
_CALENDAR: dict[str, Callable[[datetime], str]] = {
    # With its offset, since one hour comes twice when the clocks go back.
    "hour": lambda at: at.replace(minute=0).isoformat(timespec="minutes"),
    "day": lambda at: f"{at:%Y-%m-%d}",
    "week": lambda at: f"{at - timedelta(at.weekday()):%Y-%m-%d}",
    "month": lambda at: f"{at:%Y-%m}",
}
_SUMS = ("input", "cache_read", "cache_write", "output", "partial", "requests", "unpriced", "cost")
_EACH_REQUEST = """(
select at, session, profile, model, input, cache_read, cache_write, output, partial,
  1 as requests, cost is null as unpriced, coalesce(cost, 0) as cost from requests)
"""


@dataclass(frozen=True)
class Question:
    sessions: Sequence[str] = ()
    profiles: Sequence[str] = ()
    # One of TRAILING.
    period: str | None = None
    # Local time. `until` is left out.
    since: datetime | None = None
    until: datetime | None = None
    # "hour", "day", "week" or "month".
    split: str | None = None
    by_profile: bool = False


@dataclass(frozen=True)
class Row:
    period: str | None
    session: str | None
    profile: str | None
    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float | None
    # The real figures may be higher.
    partial: bool
    unpriced: bool


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    total: Row
    diagnostics: list[Diagnostic]


# Period, session, profile and model.
_Group = tuple[str | None, str | None, str | None, str | None]


def report(
    project: Project,
    question: Question,
    on_wait: Callable[[], None] | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    homes = project.local_homes()
    recorded = project.state.sessions().values()
    known = {(session_in(row.id), row.profile) for row in recorded}
    away = {
        (session_in(row.id), row.profile)
        for row in recorded
        if site_of(row.id) and row.status != "retired"
    }
    known |= {(session.id, session.profile) for session in project.config.sessions.values()}
    groups: dict[_Group, Counter[str]] = {}
    warnings, parents = {}, project.state.parents()
    if homes or index.path_of(project).exists():
        with index.opened(project, on_wait) as database:
            # All of them, or the question would decide to whom a copied conversation goes.
            warnings = update(database, project, homes, on_progress)
            groups = _groups(database, question, parents)
            if question.sessions or question.profiles:
                known.update(database.execute("select distinct session, profile from quarters"))
    _check("session", question.sessions, {session for session, _ in known})
    _check("profile", question.profiles, {name for _, name in known} | {*project.config.profiles})
    total: Counter[str] = Counter()
    for sums in groups.values():
        total.update(sums)
    rows = [_row(group, groups[group]) for group in _in_order(groups)]
    diagnostics = [
        warning
        for home, warning in warnings.items()
        if _is_asked(question, home.session, warning.profile, parents)
    ]
    if elsewhere := sorted({name for name, who in away if _is_asked(question, name, who, parents)}):
        cause = f"sessions on hosts or in containers are not counted: {', '.join(elsewhere)}"
        remedy = "Name other sessions to leave this warning out."
        diagnostics.append(Diagnostic(Rule.HOST_LEFT_OUT, cause, remedy))
    return Report(rows, _row((None, None, None, None), total), diagnostics)


def _check(what: str, names: Iterable[str], known: set[str]) -> None:
    for name in names:
        if name not in known:
            raise fault(Rule.UNKNOWN_NAME, f"there is no {what} `{name}`", suggest(name, known))


def _groups(
    database: sqlite3.Connection, question: Question, parents: Mapping[str, str]
) -> dict[_Group, Counter[str]]:
    """In the order of time, if it is split by time. A child counts under its parent."""
    since = question.since.timestamp() if question.since else 0
    until = question.until.timestamp() if question.until else _QUARTER << 32
    if question.period:
        since = max(since, time.time() - TRAILING[question.period])
    table = _EACH_REQUEST if since % _QUARTER or until % _QUARTER else "quarters"
    quarter = f"cast(at / {_QUARTER} as integer) * {_QUARTER}" if question.split else "null"
    # sum() would fail for good if absurd counts overflowed it.
    totals = ", ".join(f"cast(total({name}) as integer)" for name in _SUMS)
    query = (
        f"select {quarter} as quarter, session, profile, model, {totals} from {table}"
        " where at >= ? and at < ? and requests group by 1, 2, 3, 4 order by 1"
    )

    @cache
    def period(at: int) -> str | None:
        if not question.split:
            return None
        return _CALENDAR[question.split](datetime.fromtimestamp(at).astimezone())

    damaged = {name for (name,) in database.execute("select session from files where problem > ''")}
    groups: dict[_Group, Counter[str]] = defaultdict(Counter)
    for at, session, profile, model, *sums in database.execute(query, (since, until)):
        if _is_asked(question, session, profile, parents):
            owner = None if question.by_profile else parents.get(session, session)
            group = groups[period(at), owner, profile, model]
            group.update(dict(zip(_SUMS, sums, strict=True)))
            group["partial"] += session in damaged
    return groups


def _is_asked(
    question: Question, session: str, profile: str | None, parents: Mapping[str, str]
) -> bool:
    is_named = _among(session, question.sessions) or parents.get(session) in question.sessions
    return is_named and _among(profile, question.profiles)


def _among(name: str | None, wanted: Sequence[str]) -> bool:
    return not wanted or name in wanted


def _in_order(groups: dict[_Group, Counter[str]]) -> list[_Group]:
    """Within a period the dearest session comes first, and within that its dearest model."""
    periods = {name: n for n, name in enumerate(dict.fromkeys(group[0] for group in groups))}
    costs: Counter[object] = Counter()
    for group, sums in groups.items():
        costs[group[:3]] += sums["cost"]
    return sorted(
        groups,
        key=lambda g: (periods[g[0]], -costs[g[:3]], g[1] or "", g[2], -groups[g]["cost"], g[3]),
    )


def _row(group: _Group, sums: Counter[str]) -> Row:
    period, session, profile, model = group
    unpriced = 0 < sums["unpriced"] == sums["requests"]
    return Row(
        period,
        session,
        profile,
        "unknown" if model == "" else model,
        sums["input"],
        sums["cache_read"],
        sums["cache_write"],
        sums["output"],
        cost_usd=None if unpriced else sums["cost"] / PER_DOLLAR,
        partial=sums["partial"] > 0 or 0 < sums["unpriced"] < sums["requests"],
        unpriced=unpriced,
    )
