"""`mj gc`: the only command that deletes a home."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from mj.reconciler import history
from mj.reconciler.apply import HOLDS_LOGIN, keep_remedy
from mj.reconciler.host import conversations, credentials, locks, publish, safe
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.logins.store import set_aside
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import Recorded
from mj.renderers.harnesses import harness_for
from mj.renderers.logins import load_record
from mj.schema.diagnostics import Diagnostic, Rule, fault, suggest
from mj.workflows.accounts.usage import remember


@dataclass(frozen=True)
class Garbage:
    row: Recorded
    # The home, and the content that was set aside from it, with their sizes in bytes.
    folders: dict[str, int]
    # The folders and files of the home that hold what the session made, with their file counts.
    made_there: dict[str, int]


def find(project: Project, names: list[str], *, everything: bool) -> list[Garbage]:
    """The retired homes, or with `everything` all homes."""
    rows = [
        row for row in project.state.sessions().values() if everything or row.status == "retired"
    ]
    for name in set(names) - (known := {row.id.session for row in rows}):
        cause = f"there is no {'' if everything else 'retired '}session `{name}`"
        raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known))
    return [
        Garbage(
            row,
            {path: safe.size_of(path) for path in folders if os.path.isdir(path)},
            _made_there(project, row),
        )
        for row in rows
        if not names or row.id.session in names
        for folders in [(project.home(row.id), project.aside(row.id))]
    ]


def _files(home: str, entry: str) -> list[str]:
    if (info := safe.lstat(home, entry)) and stat.S_ISREG(info.st_mode):
        return [entry]
    parent = os.path.dirname(entry)
    return [os.path.join(parent, path) for path in conversations.files_in(home, entry)]


def _made_there(project: Project, row: Recorded) -> dict[str, int]:
    harness, home = harness_for(row.id.kind), project.home(row.id)
    own_folders = tuple(f"{folder}/" for folder in harness.own_folders)
    data = [harness.login_database] if harness.login_database else []
    counts = {
        entry: sum(
            path not in row.applied[-1].files and not path.startswith(own_folders)
            for path in _files(home, entry)
        )
        for entry in (*harness.conversations, *data, *harness.entries)
    }
    return {entry: count for entry, count in counts.items() if count}


def collect(project: Project, garbage: list[Garbage]) -> tuple[list[Garbage], list[Diagnostic]]:
    """Returns what was deleted. Logins go home first."""
    project.prepare_data()
    project.check_owner()
    stopped = [item.row.id for item in garbage if not locks.is_running(project.work(item.row.id))]
    logins = Logins(project).sync(
        {project.home(home): Claim((), retiring=True) for home in stopped}
    )
    remember(project, [item.row for item in garbage])
    deleted, diagnostics = [], logins.diagnostics
    with project.writing():
        now = project.state.sessions()
        for item in garbage:
            home, name = item.row.id, item.row.id.session
            with safe.closing(locks.open_lock(f"{project.work(home)}/lease")) as lease:
                if home not in stopped or now.get(home) != item.row or not locks.try_lock(lease):
                    cause, remedy = f"`{name}` is in use", "End it, then run `mj gc` again."
                elif project.home(home) in logins.still_held:
                    cause, remedy = f"`{name}` is kept, because {HOLDS_LOGIN}", keep_remedy(name)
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
    for login in dict.fromkeys(_remaining_logins(project, row)):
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


def _remaining_logins(project: Project, row: Recorded) -> Iterator[bytes]:
    """What mj did not put there, such as the login of an MCP server."""
    harness, home = harness_for(row.id.kind), project.home(row.id)
    for entry, key in (dict.fromkeys(harness.login_files) | dict(harness.other_logins)).items():
        for path in _files(home, entry):
            raw = safe.read(home, path) or b""
            if key and (value := load_record(raw).get(key)):
                yield json.dumps({key: value}).encode()
            elif not key and raw.strip() not in (b"", b"{}"):
                staged = row.applied[-1].files.get(path)
                yield from [raw] if digest(project.key, raw) != staged else []
    if harness.login_database and (rows := credentials.rows(home, harness.login_database)):
        yield json.dumps(list(rows.values()), indent=2).encode()
