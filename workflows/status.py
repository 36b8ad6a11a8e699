"""`mj status`."""

from dataclasses import dataclass, field

from mj.reconciler.logins.report import LoginState
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in
from mj.reconciler.state import HomeId
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Diagnostic
from mj.schema.facts import Network
from mj.schema.masking import Masker

_STATES = {"none": "in sync", "create": "not applied", "update": "pending", "retire": "retiring"}


@dataclass(frozen=True)
class SessionStatus:
    id: str
    profile: str
    target: str
    home: str | None
    kind: str | None
    state: str
    running: bool = False
    logins: list[LoginState] = field(default_factory=list)
    additions: list[str] = field(default_factory=list)


def survey_status(
    project: Project, names: list[str], network: Network, *, retired: bool
) -> tuple[list[SessionStatus], list[Diagnostic]]:
    survey = Survey(project, names, network).compile()
    plan = survey.with_logins(survey.plan(additions=True))
    rows = [_status(project, entry) for entry in plan.sessions]
    listed = {entry.home for entry in plan.sessions if entry.kind}
    rows += [
        SessionStatus(
            session_in(home),
            row.profile,
            row.target,
            folder_of(project, home),
            home.kind,
            "retired",
        )
        for home, row in project.state.sessions().items()
        if row.status == "retired"
        and home not in listed
        and (session_in(home) in names if names else retired)
    ]
    return rows, plan.diagnostics


def folder_of(project: Project, home: HomeId) -> str | None:
    """On the machine that holds it. None if that has never been reached."""
    return project.sites.last_known_path(project.home(home))


def _status(project: Project, entry: SessionPlan) -> SessionStatus:
    return SessionStatus(
        entry.id,
        entry.profile,
        entry.target,
        folder_of(project, entry.home) if entry.kind else None,
        entry.kind,
        _state(entry),
        entry.running,
        entry.shown_logins,
        list(map(Masker().text, entry.additions)),
    )


def _state(entry: SessionPlan) -> str:
    if entry.unreachable:
        return "unreachable"
    if entry.action == "update" and any(change.drift for change in entry.changes):
        return "drifted"
    return _STATES.get(entry.action, entry.action)
