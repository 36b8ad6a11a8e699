"""This machine's logins and keys. They are only read: doctor never renews or copies one."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mj.reconciler.logins.store import Store, pinned
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Place, Rule, not_checked
from mj.schema.locations import SECRETS_FILE
from mj.schema.logins import Slot
from mj.workflows.doctor.report import Report


def add_profile(report: Report, draft: Draft, session: SessionPlan | None) -> None:
    """Says what pays for the profile. `session` is one of its own, unless it is blocked."""
    check, title = f"harness.{draft.name}.credentials", f"Credentials of {draft.name}"
    if session is None:
        report.add(check, title, [not_checked("its login, until the profile can be staged")])
        return
    if any(login.state in ("suspect", "in conflict") for login in session.login_states):
        return  # The plan's own diagnostics say more.
    logins = [login for login in session.login_states if login.state != "signed out"]
    sources = [*map(str, logins), *_keys(draft)]
    found = []
    if any(login.state == "cannot inspect" for login in logins):
        found.append(not_checked("its login, which mj cannot read"))
        sources = []
    elif not sources and draft.auth == "api-key":
        found.append(not_checked("its key: no variable holds one, but its settings may"))
    elif not sources or (len(sources) == 1 and logins and _has_lapsed(draft)):
        cause = f"{draft.home} has {'a login that cannot be renewed' if logins else 'no login'}"
        remedy = f"Run `mj login --profile {draft.name}`, unless its settings hold a key."
        found.append(Diagnostic(Rule.SIGNED_OUT, cause, remedy, draft.place("home")))
    if sources:
        unused = sorted(draft.removed & draft.around.environ.keys() - draft.variables.keys())
        sources += [f"${variable} is not passed on" for variable in unused]
    report.add(check, title, found, "; ".join(sources))


def _keys(draft: Draft) -> list[str]:
    if draft.needs.catalog and draft.logins is None:
        # A provider of its own gets only the key that the settings name.
        named = [f"{name} from {source}" for name, source in draft.key_sources.items()]
        return named or (["a key in its settings"] if draft.secrets else [])
    passed_on = draft.around.environ.keys() - draft.removed | draft.variables.keys()
    keys = harness_for(draft.profile.kind).keys_among(draft, passed_on)
    sources = {name: draft.source_of(name) for name in sorted(keys)} | draft.key_sources
    return [f"{name} from {source}" for name, source in sources.items()]


def _has_lapsed(draft: Draft) -> bool:
    harness = harness_for(draft.profile.kind)
    # A slot with a row may lie in a database, which is no file to parse.
    logins = [harness.login_in(draft, slot) for slot in draft.logins or () if not slot.row]
    return any(
        login and login.expires_at and login.expires_at < time.time() and not login.refresh_token
        for login in logins
    )


def add_files(report: Report, project: Project) -> None:
    folder = project.config.folder
    if os.path.isfile(secrets := folder / SECRETS_FILE):
        report.add("secrets.file", "Secrets", _loose_modes([secrets]), "only you can read them")
    slots: dict[object, Slot] = {}
    files = []
    for draft in report.drafts:
        harness = harness_for(draft.profile.kind)
        slots |= {(slot.path, slot.row): slot for slot in map(pinned, draft.logins or ())}
        files += [draft.home / name for name in (*harness.login_files, *harness.key_files)]
        files += [folder / name.format(profile=draft.name) for name in harness.keys_beside_config]
    files += [Path(slot.path) for slot in slots.values()]
    report.add("logins", "Logins", [*_loose_modes(files), *_shared_tokens(project, slots.values())])


def _loose_modes(files: Iterable[Path]) -> Iterator[Diagnostic]:
    remedy = "Run `mj doctor --fix`, which sets its mode to 600."
    for path in (Path(os.path.realpath(file)) for file in files):
        if os.path.isfile(path) and path.stat().st_mode & 0o077:
            cause = f"other users can read {path.name}"
            yield Diagnostic(Rule.LOOSE_MODE, cause, remedy, Place(path))


def _shared_tokens(project: Project, slots: Iterable[Slot]) -> Iterator[Diagnostic]:
    holders: dict[str, Slot] = {}
    for slot in slots:
        with suppress(OSError):
            token = Store(project, slot).read_home().token
            if token and (other := holders.setdefault(token, slot)).path != slot.path:
                cause = f"{other.home} and {slot.home} hold the same refresh token"
                remedy = "Delete one copy and sign in afresh there, or give both profiles one home."
                yield Diagnostic(Rule.SHARED_TOKEN, cause, remedy, Place(Path(slot.path)))
