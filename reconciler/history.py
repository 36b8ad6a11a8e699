"""The record of past applies: names of files and keys, never their values."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import Event
from mj.schema.masking import Masker
from mj.schema.values import dotted


def recent(project: Project, names: Sequence[str], limit: int) -> list[Event]:
    """Newest first. With `names`, only what touched those sessions."""
    found = []
    for past in project.state.history():
        groups = [
            group | {"ids": ids}
            for group in past.sessions
            if (ids := [name for name in group["ids"] if not names or name in names])
        ]
        if groups:
            found.append(replace(past, sessions=groups))
        if len(found) == limit:
            break
    return found


def event(project: Project, command: str, entries: Sequence[SessionPlan]) -> Event | None:
    if not entries:
        return None
    from mj.providers.git import describe_head

    # Sessions that had the same change are recorded together.
    groups: dict[tuple[str, str, str], list[SessionPlan]] = {}
    for entry in entries:
        groups.setdefault((entry.profile, entry.action, entry.fingerprint), []).append(entry)
    masker = Masker()
    sessions = [
        {
            "ids": [entry.id for entry in group],
            "profile": profile,
            "action": action,
            "changes": [
                {
                    "path": change.path,
                    "action": change.action,
                    "keys": list(
                        dict.fromkeys(masker.text(dotted(edit.key)) for edit in change.keys)
                    ),
                }
                for change in group[0].changes
            ],
            "environment": group[0].environment,
            "set_aside": [place for entry in group for _, place in entry.set_aside],
        }
        for (profile, action, _), group in groups.items()
    ]
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Event(now, command, describe_head(project.config.folder, project.environ), sessions)
