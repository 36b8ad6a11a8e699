"""Homes that last for one probe or one sign-in, so that neither can touch a session."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mj.reconciler import launch
from mj.reconciler.compiled import Compiled, fingerprinted
from mj.reconciler.host import locks, safe
from mj.reconciler.host.scan import Found
from mj.reconciler.logins import store as stores
from mj.reconciler.logins.report import without_hosts
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import SessionPlan
from mj.reconciler.planner import Planner
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId
from mj.reconciler.survey import Survey
from mj.renderers.logins import REFRESH_KEYS
from mj.schema import documents
from mj.schema.desired import STAGED_HOME, Desired, Policy
from mj.schema.diagnostics import Diagnostic, Rule, fault
from mj.schema.values import map_strings, strings_in

# Stands in a refresh token's place, since a harness may not load a login that has none.
_WITHHELD = "withheld-by-mj"

# Makes what an agent needs in a scratch folder, and returns its command and environment.
type Prepare = Callable[[Path], tuple[list[str], dict[str, str]]]


@contextmanager
def scratch_folder(project: Project) -> Iterator[Path]:
    """Private, and gone afterwards. What a killed mj left goes with the next one."""
    project.prepare_data()
    root = project.folder / "scratch"
    with locks.exclusive(f"{root}/.lock"):
        for left in map(str, root.glob("tmp*")):
            if not locks.is_running(left):
                with suppress(OSError):
                    safe.remove_tree(left)
        folder = tempfile.mkdtemp(dir=root)
        lease = locks.take_lease(folder)
    try:
        yield Path(folder)
    finally:
        with suppress(OSError):  # A process that got away may still be writing there.
            safe.remove_tree(folder)
        os.close(lease)


def empty_home(
    project: Project,
    compiled: Compiled,
    folder: Path,
    on_install: Callable[[str], None] | None,
    *,
    pinned: bool = True,
) -> tuple[Path, dict[str, str]]:
    """A home in `folder`, and the environment of the profile's sessions pointed at it."""
    desired, home = compiled.desired, folder / compiled.desired.kind
    safe.make_private_folders(str(home))
    # It has no MCP server, so their secrets are neither fetched nor passed on.
    unused = desired.declared.keys() - project.config.profiles[desired.profile].environment.keys()
    desired = replace(
        desired,
        variables={name: text for name, text in desired.variables.items() if name not in unused},
        deferred={name: find for name, find in desired.deferred.items() if name not in unused},
    )
    session, bare = HomeId(desired.profile, desired.kind), replace(compiled, desired=desired)
    variables = launch.environment(
        project, session, bare, folder, on_install=on_install, pinned=pinned
    )
    del variables["MJ_SESSION_ID"]
    return home, variables | compiled.harness.home_variables(home)


def add_settings(compiled: Compiled, home: Path, wanted: Callable[[str], bool]) -> None:
    """Write the settings files, with those of their top-level keys that are `wanted`."""
    for name, document in compiled.desired.documents.items():
        if value := {key: value for key, value in document.value.items() if wanted(key)}:
            value = map_strings(value, lambda text: text.replace(STAGED_HOME, str(home)), keys=True)
            safe.replace(str(home), name, documents.dump(value, document.syntax), durable=False)


def furnish(project: Project, compiled: Compiled, home: Path) -> None:
    """All that can bear on the models, with no hook, no MCP server and no refresh token."""
    harness = compiled.harness
    add_settings(compiled, home, lambda key: key not in harness.acting_keys)
    left_out = tuple(f"{entry}/" for entry in (*harness.mirrored, *harness.other_logins))
    for name, file in compiled.desired.files.items():
        if file.policy is not Policy.ONCE and not f"{name}/".startswith(left_out):
            (path := home / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(file.content, bytes):
                path.write_bytes(file.content)
            else:
                shutil.copyfile(file.content, path)
            path.chmod(file.mode)
    for slot in map(stores.pinned, compiled.desired.logins or ()):
        store = stores.Store(project, slot)
        if login := store.read_home().login:
            record = store.format.for_session(login, {}, slot)
            # A file can hold other grants than the one in use.
            tokens = {text for key, text in strings_in(record) if key[-1] in REFRESH_KEYS}
            record = map_strings(record, partial(_withheld, tokens | {login.refresh_token}))
            store.write_copy(str(home), record, stores.Held())


def _withheld(refresh_tokens: Container[str | None], text: str) -> str:
    return _WITHHELD if text and text in refresh_tokens else text


def renew_logins(
    project: Project, profiles: Iterable[tuple[Desired, Mapping[str, str]]]
) -> list[Diagnostic]:
    """As before a launch. Each profile comes with the variables that may name its issuer."""
    logins, claims, stand_ins = Logins(project), dict[str, Claim](), []
    rows = [row for row in project.state.sessions().values() if row.status != "retired"]
    with scratch_folder(project) as folder:
        for desired, variables in profiles:
            name, kind = desired.profile, desired.kind
            homes = [project.home(r.id) for r in rows if (r.profile, r.id.kind) == (name, kind)]
            claims |= dict.fromkeys(homes, Claim(None, variables=variables))
            if desired.logins and not homes:
                # Only a login that a session holds is renewed.
                stand_ins.append(home := f"{folder}/{name}/{kind}")
                safe.make_private_folders(home)
                claims[home] = Claim(desired.logins, variables=variables)
        try:
            found = logins.sync(claims, renew=True).diagnostics
        finally:
            # A copy that was merely deleted could pass for a logout, or be the only new token.
            withdrawal = logins.sync(dict.fromkeys(stand_ins, Claim(())))
    remedy = "Its copies of the login are synced by the next `mj apply` that reaches it."
    return without_hosts(found + withdrawal.diagnostics, remedy)


def as_recorded(survey: Survey, entry: SessionPlan) -> SessionPlan:
    """A scratch home needs no host, so a session that is out of reach is judged by its record."""
    project, row = survey.project, entry.recorded
    session = project.config.session_named(entry.id)
    if not (entry.unreachable and session):
        return entry
    outcome = survey.outcomes[entry.profile].placed(session.placement, project)
    if not (compiled := outcome.compiled):
        return entry
    key = project.sites.key(project.sites.host(entry.site))
    planner = Planner(fingerprinted(project, compiled.desired, key, {}), project.key, key)
    exists = bool(row and row.status != "retired")
    # In an emptied home, what is missing but was applied is drift, and all else is new.
    emptied = Found(exists=exists, running=False, interrupted=False, entries={}, documents={})
    home = project.sites.last_known_path(project.home(entry.home)) or ""
    found = planner.plan(home, emptied, row.applied if row else (), spare=True)
    return replace(
        entry,
        action="update" if exists else "create",
        compiled=compiled,
        exists=exists,
        changes=found.changes,
        environment=found.environment,
        risks=found.risks,
    )


def require_reviewed(entry: SessionPlan) -> None:
    """As for `mj run`: the checkout may be a colleague's branch."""
    if entry.risks:
        cause = f"`{entry.id}` would get a new hook, command or provider URL"
        raise fault(Rule.NOT_CONFIRMED, cause, f"Review it with `mj apply {entry.id}`.")


def unwind_when_ended() -> None:
    """An agent has a process group of its own, so only mj's own clean-up ends it."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
