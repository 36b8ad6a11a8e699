"""`mj status`."""

from dataclasses import dataclass, field

from mj.reconciler.logins.report import LoginState
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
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
    listed = {(row.id, row.kind) for row in rows}
    rows += [
        SessionStatus(
            home.session, row.profile, row.target, project.home(home), home.kind, "retired"
        )
        for home, row in project.state.sessions().items()
        if row.status == "retired"
        and home not in listed
        and (home.session in names if names else retired)
    ]
    return rows, plan.diagnostics


def _status(project: Project, entry: SessionPlan) -> SessionStatus:
    drifted = entry.action == "update" and any(change.drift for change in entry.changes)
    return SessionStatus(
        entry.id,
        entry.profile,
        entry.target,
        project.home(entry.home) if entry.kind else None,
        entry.kind,
        "drifted" if drifted else _STATES.get(entry.action, entry.action),
        entry.running,
        entry.shown_logins,
        list(map(Masker().text, entry.additions)),
    )
