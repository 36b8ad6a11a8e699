"""What the reconcile loop has to tell."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from mj.reconciler.logins.grant import session_of
from mj.reconciler.logins.report import LoginReport
from mj.reconciler.plan import Plan, SessionPlan
from mj.schema.diagnostics import Diagnostic, Rule


@dataclass(frozen=True)
class News:
    """What one pass did."""

    sessions: list[SessionPlan] = field(default_factory=list)
    # (session, what happened to its login)
    logins: list[tuple[str, str]] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)
    # The commit that the config's checkout has moved on to.
    commit: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


class Teller:
    """Passes news on, from any thread. A standing fault is news only the first time."""

    def __init__(self, tell: Callable[[News], None]) -> None:
        self._tell = tell
        self._standing: dict[str, set[Diagnostic]] = {}
        self._lock = threading.Lock()

    def already_told(self, diagnostics: Iterable[Diagnostic]) -> None:
        self._standing["plan"] = set(map(_identity, diagnostics))

    def faults(self, topic: str, diagnostics: list[Diagnostic], *, whole: bool = True) -> None:
        """If `whole`, the topic's other faults have gone, and are news if they come back."""
        with self._lock:
            known = set().union(*self._standing.values())
            kept = set() if whole else self._standing.get(topic, set())
            self._standing[topic] = kept | set(map(_identity, diagnostics))
        if fresh := [d for d in dict.fromkeys(diagnostics) if _identity(d) not in known]:
            self._tell(News(diagnostics=fresh))

    def plan(self, plan: Plan, *, whole: bool) -> None:
        if changed := [entry for entry in plan.sessions if entry.pending or entry.set_aside]:
            self._tell(News(sessions=changed))
        held = [_held(entry) for entry in plan.sessions if entry.risks and not entry.compiled]
        found, profiles = plan.diagnostics + held, {entry.profile for entry in plan.sessions}
        for name in profiles:
            self.faults(f"profile {name}", [d for d in found if d.profile == name])
        self.faults("plan", [d for d in found if d.profile not in profiles], whole=whole)

    def logins(self, report: LoginReport, *, whole: bool) -> None:
        synced = [
            (session_of(home), what)
            for home, changes in report.changes.items()
            for _, what in changes.values()
        ]
        if synced or report.renewed:
            self._tell(News(logins=synced, renewed=report.renewed))
        self.faults("logins", report.diagnostics, whole=whole)


def _identity(found: Diagnostic) -> Diagnostic:
    # Its cause gives the catalog's age, which is another at every pass.
    return replace(found, cause="") if found.rule is Rule.STALE_CATALOG else found


def _held(entry: SessionPlan) -> Diagnostic:
    cause = f"`{entry.id}` was not updated, because {entry.note}"
    return Diagnostic(Rule.SESSION_BUSY, cause, "Review the change with `mj apply`.")
