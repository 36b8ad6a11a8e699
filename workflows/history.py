"""`mj history`."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from mj.reconciler.project import Project
from mj.reconciler.state import Event
from mj.schema.diagnostics import Place, Rule, fault


class _Change(BaseModel):
    path: str
    action: str
    keys: list[str]


class _Group(BaseModel):
    ids: list[str]
    action: str
    changes: list[_Change]
    environment: dict[str, str]
    set_aside: list[str]


class _Event(BaseModel):
    at: str
    command: str
    git_commit: str | None
    sessions: list[_Group]


def recent(project: Project, names: Sequence[str], limit: int) -> list[Event]:
    """Newest first. With `names`, only what touched those sessions."""
    found: list[Event] = []
    try:
        for past in project.state.history():
            groups = [
                group | {"ids": ids}
                for group in past.sessions
                if (ids := [name for name in group["ids"] if not names or name in names])
            ]
            if groups:
                found.append(shown := replace(past, sessions=groups))
                _Event.model_validate(vars(shown), strict=True)
            if len(found) == limit:
                break
    except ValueError, TypeError, LookupError, RecursionError:
        cause = "an entry of the history is damaged"
        remedy = "Ask for fewer with `-n`. Planning and applying do not need it."
        raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(project.state.path)) from None
    return found
