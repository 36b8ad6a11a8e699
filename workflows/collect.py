"""`mj gc`: the only command that deletes a home."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from mj.reconciler import history
from mj.reconciler.apply import HOLDS_LOGIN, keep_remedy, lost_remedy
from mj.reconciler.host import removal, scan
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.hosts import Unreachable
from mj.reconciler.logins.store import set_aside
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project, write_failure
from mj.reconciler.sites import session_in, site_of
from mj.reconciler.state import Recorded
from mj.renderers.harnesses import harness_for
from mj.renderers.logins import load_record
from mj.schema.diagnostics import Diagnostic, Place, Rule, fault, suggest
from mj.schema.profiles import KINDS
from mj.schema.validation import is_id
from mj.workflows.accounts.usage import remember
from mj.workflows.seats.memory.index import forget_deleted


@dataclass(frozen=True)
class Garbage:
    row: Recorded
    # The home, and the content that was set aside from it, with their sizes in bytes.
    folders: dict[str, int]
    # The folders and files of the home that hold what the session made, with their file counts.
    made_there: dict[str, int]
    # Its host cannot be reached, and the user has given it up.
    lost: bool = False

    @property
    def name(self) -> str:
        return session_in(self.row.id)


def find(
    project: Project, names: list[str], *, everything: bool, lost: bool = False
) -> list[Garbage]:
    """The retired homes, with `everything` all, and with `lost` those whose host is silent."""
    rows = [
        row
        for row in project.state.sessions().values()
        if everything or lost or row.status == "retired"
    ]
    for name in set(names) - (known := {session_in(row.id) for row in rows}):
        cause = f"there is no {'' if everything or lost else 'retired '}session `{name}`"
        remedy = suggest(name, known) if known else "See `mj status --all`."
        if name in map(session_in, project.state.sessions()):
            remedy = f"Retire it first: take it out of the config, or run `mj close {name}`."
        raise fault(Rule.UNKNOWN_NAME, cause, remedy)
    rows = [row for row in rows if not names or session_in(row.id) in names]
    for row in rows:
        # They name the folders that are deleted.
        if not is_id(session_in(row.id)) or row.id.kind not in KINDS:
            cause = f"this mj would not make the {row.id.kind} session `{row.id.session}`"
            remedy = "Upgrade mj, or name the other sessions."
            raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(project.state.path))
    asked = [(project.home(row.id), project.aside(row.id), _entries(row)) for row in rows]
    garbage = []
    answers = project.sites.each(removal.inventory, asked, 2)
    for row, (home, aside, _), found in zip(rows, asked, answers, strict=True):
        if isinstance(found, Unreachable):
            garbage.append(Garbage(row, {project.sites.shown(home): 0}, {}, lost))
        elif isinstance(found, OSError):
            raise found
        elif not lost:
            sizes = zip(map(project.sites.shown, (home, aside)), found[:2], strict=True)
            folders = {path: size for path, size in sizes if size is not None}
            garbage.append(Garbage(row, folders, _made_there(row, found[2])))
    return garbage


def _entries(row: Recorded) -> list[str]:
    harness = harness_for(row.id.kind)
    data = [harness.login_database] if harness.login_database else []
    return [*harness.conversations, *data, *harness.entries]


def _made_there(row: Recorded, files: dict[str, list[str]]) -> dict[str, int]:
    own_folders = tuple(f"{folder}/" for folder in harness_for(row.id.kind).own_folders)
    counts = {
        entry: sum(
            path not in row.applied[-1].files and not path.startswith(own_folders)
            for path in files.get(entry, ())
        )
        for entry in _entries(row)
    }
    return {entry: count for entry, count in counts.items() if count}


def collect(project: Project, garbage: list[Garbage]) -> tuple[list[Garbage], list[Diagnostic]]:
    """Returns what was deleted. Logins go home first."""
    project.prepare_data()
    project.check_owner()
    diagnostics: list[Diagnostic] = []
    stopped = _stopped(project, [item for item in garbage if not item.lost], diagnostics)
    logins = Logins(project).sync(
        {project.home(item.row.id): Claim((), retiring=True) for item in stopped}
    )
    diagnostics += logins.diagnostics + remember(project, [item.row for item in garbage])
    lost = [item for item in garbage if item.lost]
    for item in lost:
        diagnostics += Logins(project).abandon(project.home(item.row.id)).diagnostics
    with project.writing():
        now, free = project.state.sessions(), []
        for item in stopped:
            if now.get(item.row.id) != item.row:
                diagnostics.append(_kept(item, None))
            elif project.home(item.row.id) in logins.still_held:
                cause = f"`{item.name}` is kept, because {HOLDS_LOGIN}"
                diagnostics.append(Diagnostic(Rule.SESSION_BUSY, cause, keep_remedy(item.name)))
            else:
                free.append(item)
        deleted = [*_delete(project, free, diagnostics), *lost]
        project.state.forget(item.row.id for item in deleted)
        gone = [SessionPlan(d.name, d.row.profile, d.row.target, "retire") for d in deleted]
        project.state.save([], history.event(project, "gc", gone))
    forget_deleted(project)
    return deleted, diagnostics


def _stopped(project: Project, items: list[Garbage], kept: list[Diagnostic]) -> list[Garbage]:
    asked = [(project.home(item.row.id), project.work(item.row.id)) for item in items]
    stopped = []
    for item, found in zip(items, project.sites.each(scan.presence, asked, 2), strict=True):
        if isinstance(found, OSError) or found[1]:
            kept.append(_kept(item, found))
        else:
            stopped.append(item)
    return stopped


def _kept(item: Garbage, why: object) -> Diagnostic:
    if isinstance(why, Unreachable):
        cause = f"`{item.name}` is kept, because {why.strerror}"
        return Diagnostic(Rule.SESSION_BUSY, cause, lost_remedy(item.name))
    if isinstance(why, OSError):
        return write_failure(why, f"`{item.name}` was not deleted")
    cause, remedy = f"`{item.name}` is in use", "End it, then run `mj gc` again."
    return Diagnostic(Rule.SESSION_BUSY, cause, remedy)


def _delete(project: Project, items: list[Garbage], said: list[Diagnostic]) -> list[Garbage]:
    sites, ready, calls = project.sites, [], []
    asked = [(project.home(item.row.id), *_login_places(item.row)) for item in items]
    for item, (home, *places), found in zip(
        items, asked, sites.each(removal.logins, asked), strict=True
    ):
        if isinstance(found, OSError):
            said.append(_kept(item, found))
            continue
        row, key = item.row, sites.key(sites.host(site_of(item.row.id)))
        for login in dict.fromkeys(_not_staged(row, found, key)):
            place = set_aside(project, row.id.kind, login)
            cause = f"`{item.name}` held a login of its own, which was set aside in {place}"
            said.append(Diagnostic(Rule.LOGIN_SET_ASIDE, cause, "Delete it if you do not need it."))
        ready.append(item)
        calls.append((home, project.work(row.id), project.aside(row.id), key, places, found))
    results = list(zip(ready, sites.each(removal.delete, calls, 3), strict=True))
    said += [_kept(item, result) for item, result in results if result is not True]
    return [item for item, result in results if result is True]


def _login_places(row: Recorded) -> tuple[list[str], str | None]:
    harness = harness_for(row.id.kind)
    return list(
        dict.fromkeys((*harness.login_files, *harness.other_logins))
    ), harness.login_database


def _not_staged(row: Recorded, found: list[tuple[str, str, bytes]], key: bytes) -> Iterator[bytes]:
    """The logins that mj did not put there, such as that of an MCP server."""
    for entry, path, raw in found:
        if name := harness_for(row.id.kind).other_logins.get(entry):
            if value := load_record(raw).get(name):
                yield json.dumps({name: value}).encode()
        elif raw.strip() not in (b"", b"{}") and digest(key, raw) != row.applied[-1].files.get(
            path
        ):
            yield raw
