"""The record of past applies: names of files and keys, never their values."""

from collections.abc import Sequence
from datetime import UTC, datetime

from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import Event
from mj.schema.masking import Masker
from mj.schema.values import dotted
lazy from mj.providers.git import describe_head


def event(project: Project, command: str, entries: Sequence[SessionPlan]) -> Event | None:
    if not entries:
        return None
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
