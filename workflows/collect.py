"""`mj gc`: the only command that deletes a home."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass

from mj.reconciler import history
from mj.reconciler.host import credentials, locks, publish, safe
from mj.reconciler.logins.store import set_aside
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Rule, fault, suggest


@dataclass(frozen=True)
class Garbage:
    row: Recorded
    # The home, and the content that was set aside from it, with their sizes in bytes.
    folders: dict[str, int]


def find(project: Project, names: list[str], *, everything: bool) -> list[Garbage]:
    """The retired homes, or with `everything` all homes."""
    rows = [
        row for row in project.state.sessions().values() if everything or row.status == "retired"
    ]
    for name in set(names) - (known := {row.id.session for row in rows}):
        cause = f"there is no {'' if everything else 'retired '}session `{name}`"
        raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known))
    return [
        Garbage(row, {path: safe.size_of(path) for path in folders if os.path.isdir(path)})
        for row in rows
        if not names or row.id.session in names
        for folders in [(project.home(row.id), project.aside(row.id))]
    ]


def collect(project: Project, garbage: list[Garbage]) -> tuple[list[Garbage], list[Diagnostic]]:
    """Returns what was deleted. Logins go home first."""
    project.prepare_data()
    project.check_owner()
    stopped = [item.row.id for item in garbage if not locks.is_running(project.work(item.row.id))]
    logins = Logins(project).sync(
        {project.home(home): Claim((), retiring=True) for home in stopped}
    )
    deleted, diagnostics = [], logins.diagnostics
    with project.writing():
        now = project.state.sessions()
        for item in garbage:
            home, name = item.row.id, item.row.id.session
            with safe.closing(locks.open_lock(f"{project.work(home)}/lease")) as lease:
                if home not in stopped or now.get(home) != item.row or not locks.try_lock(lease):
                    cause, remedy = f"`{name}` is in use", "End it, then run `mj gc` again."
                elif project.home(home) in logins.still_held:
                    cause = f"`{name}` holds a login that is not in its profile's home"
                    remedy = (
                        f"Run `mj login --keep session {name}`, or `--keep home` to set it aside."
                    )
                else:
                    diagnostics += _delete(project, item.row)
                    deleted.append(item)
                    continue
            diagnostics.append(Diagnostic(Rule.SESSION_BUSY, cause, remedy))
        gone = [
            SessionPlan(d.row.id.session, d.row.profile, d.row.target, "retire") for d in deleted
        ]
        project.state.save([], history.event(project, "gc", gone))
    return deleted, diagnostics


def _delete(project: Project, row: Recorded) -> list[Diagnostic]:
    home, work = project.home(row.id), project.work(row.id)
    publish.settle(home, work, project.key)
    diagnostics = []
    for login in _remaining_logins(home, row.id.kind):
        place = set_aside(project, row.id.kind, login)
        cause = f"`{row.id.session}` held a login of its own, which was set aside in {place}"
        diagnostics.append(
            Diagnostic(Rule.LOGIN_SET_ASIDE, cause, "Delete it if you do not need it.")
        )
    # Renamed first, so that a kill leaves a whole home or none.
    safe.remove_tree(f"{work}/deleted")
    with suppress(FileNotFoundError):
        os.rename(home, f"{work}/deleted")
    for path in (f"{work}/deleted", project.aside(row.id), work):
        safe.remove_tree(path)
    with suppress(OSError):
        os.rmdir(os.path.dirname(home))
    project.state.forget(row.id)
    return diagnostics


def _remaining_logins(home: str, kind: str) -> list[bytes]:
    """What mj did not put there, such as the login of an MCP server."""
    harness = harness_for(kind)
    found = [safe.read(home, name) for name in harness.login_files]
    if harness.login_database and (rows := credentials.rows(home, harness.login_database)):
        found.append(json.dumps(list(rows.values()), indent=2).encode())
    return [raw for raw in found if raw and raw.strip() != b"{}"]
