"""Homes that last for one probe or one sign-in, so that neither can touch a session."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mj.reconciler import launch
from mj.reconciler.compiled import Compiled
from mj.reconciler.host import locks, safe
from mj.reconciler.logins import store as stores
from mj.reconciler.logins.sync import Claim, Logins
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId
from mj.schema import documents
from mj.schema.desired import STAGED_HOME, Desired, Policy
from mj.schema.diagnostics import Diagnostic, Rule, fault
from mj.schema.values import map_strings

# Stands in a refresh token's place, since a harness may not load a login that has none.
_WITHHELD = "withheld-by-mj"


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
            record, token = store.format.for_session(login, {}, slot), login.refresh_token
            record = map_strings(record, partial(_withheld, token))
            store.write_copy(str(home), record, stores.Held())


def _withheld(refresh_token: str | None, text: str) -> str:
    return _WITHHELD if text == refresh_token else text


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
    return list(dict.fromkeys(found + withdrawal.diagnostics))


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
