"""Pinning harnesses in mj.lock, `mj harness`, and the runtimes that `mj gc` deletes."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from mj.providers import npm
from mj.reconciler import runtimes
from mj.reconciler.host import locks, safe
from mj.reconciler.host import runtimes as cache
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.packages import SOURCES, Package
from mj.renderers.runtimes import (
    VERSION_KEYS,
    choices_in_lock,
    is_allowed,
    is_pinned_by_lock_alone,
    pins_of,
    tree_in_lock,
    wishes,
)
from mj.schema import loader, lockfile
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.facts import Network
from mj.schema.runtimes import SECTION, Choice, Role, Tree
from mj.schema.validation import validate
from mj.schema.values import Table, table_at
from mj.workflows.authoring.appending import rewrite


def pins(project: Project, present: Table, is_to_move: Callable[[str], bool]) -> Table:
    """For `mj lock`. A profile with no `version` is first pinned only if it is named."""
    config, section = project.config, _Section(project, present)
    all_move = is_to_move("")  # No profile has this name.
    for name, profile in config.profiles.items():
        named = is_to_move(name) and not all_move
        if profile.enabled or named:
            section.pin(name, move=is_to_move(name), anyway=named)
    return section.table()


class _Section:
    """`[runtimes.*]` as it is being changed. npm is asked only for what the lock cannot say."""

    def __init__(self, project: Project, present: Table, network: Network = Network.AS_NEEDED):
        self._project, self._config, self._network = project, project.config, network
        self._table = dict(present)
        self._resolved: dict[tuple[str, str], str] = {}

    def table(self) -> Table:
        """A profile that does not load keeps its pins."""
        kept = {name: self._table[name] for name in self._config.top.profiles & self._table.keys()}
        specs = {
            f"{choice.get('package')}@{choice.get('version')}"
            for entry in kept.values()
            for choice in (table_at(entry, role) for role in VERSION_KEYS)
        }
        return kept | {spec: self._table[spec] for spec in specs & self._table.keys()}

    def pin(self, name: str, *, move: bool, anyway: bool) -> None:
        profile = self._config.profiles[name]
        anyway = anyway or is_pinned_by_lock_alone(self._config, name)
        entry = {}
        for role, wanted in wishes(self._config, name, pinned_anyway=anyway).items():
            package = SOURCES[profile.kind].packages[role]
            version = None if move else self._standing(name, role, package, wanted)
            # A bridge stays at the version that mj was tested with, unless another is asked for.
            usual = "latest" if move and role == "harness" else package.tested or "latest"
            version = version or self._resolve(name, role, package, wanted or usual, move=move)
            choice = Choice(package=package.name, version=version, wanted=wanted)
            entry[role] = choice.model_dump(exclude_none=True)
        self._table.pop(name, None)
        self._table |= {name: entry} if entry else {}

    def _standing(self, name: str, role: Role, package: Package, wanted: str | None) -> str | None:
        with suppress(Fault):  # A damaged pin is made anew.
            choice: Choice | None = getattr(choices_in_lock(self._config, name), role)
            if choice and choice.wanted == wanted and is_allowed(choice.version, wanted):
                return choice.version if self._is_locked(package, choice.version) else None
        return None

    def _is_locked(self, package: Package, version: str) -> bool:
        with suppress(Fault):
            spec = f"{package.name}@{version}"
            root = tree_in_lock(self._config, spec).get(package.name)
            return bool(root and root.package == spec)
        return False

    def _resolve(self, name: str, role: Role, package: Package, wanted: str, *, move: bool) -> str:
        if not move and self._is_locked(package, wanted):
            return wanted
        if known := self._resolved.get((package.name, wanted)):
            return known
        place = partial(self._config.place, "profiles", name, VERSION_KEYS[role])
        if self._network is Network.OFFLINE:
            cause = f"mj.lock has no pin of {package.name} for `{name}`, and mj is offline"
            raise fault(Rule.NO_RUNTIME, cause, "Run it once without --offline.", place())
        with runtimes.using_npm(self._project, f"find {package.name}@{wanted}", place) as program:
            found = npm.resolve(program, package.name, wanted, self._project.environ)
        found = {
            folder: archive
            for folder, archive in sorted(found.items())
            if not fnmatchcase(folder.rpartition("node_modules/")[2], package.without)
        }
        try:
            tree = validate(Tree, {"node_modules": found}, (), []).node_modules
            version = (spec := tree[package.name].package).rpartition("@")[2]
        except Fault, KeyError:
            cause = f"the registry gives no SHA-512 for a part of {package.name}@{wanted}"
            remedy = "Pin another version, or use a registry that gives `integrity` hashes."
            raise fault(Rule.NO_RUNTIME, cause, remedy, place()) from None
        self._check_unchanged(found)
        if move or not self._is_locked(package, version):
            self._table[spec] = {"node_modules": found}
        self._resolved[package.name, wanted] = version
        return version

    def _check_unchanged(self, found: Table) -> None:
        """A published version never changes, so an update must not bless one that has."""
        hashes = {archive["package"]: archive["integrity"] for archive in found.values()}
        for spec in table_at(self._config.lock.value, SECTION):
            locked = {}
            with suppress(Fault):
                locked = tree_in_lock(self._config, spec)
            for folder, archive in locked.items():
                if hashes.get(archive.package, archive.integrity) != archive.integrity:
                    cause = f"the registry's {archive.package} is not the one that mj.lock pins"
                    place = self._config.lock.place(SECTION, spec, "node_modules", folder)
                    raise fault(Rule.TAMPERED, cause, runtimes.NOT_THE_PINNED, place)


@dataclass(frozen=True)
class Program:
    profile: str
    command: str
    # "npm" or "download" if it is pinned, else "path".
    source: str
    version: str | None
    tested: str | None
    # None if it is not installed.
    path: str | None


def profiles_named(project: Project, names: Sequence[str]) -> list[str]:
    """All enabled profiles, or those of these profiles and sessions."""
    config = project.config
    if not names:
        return [name for name, profile in config.profiles.items() if profile.enabled]
    known = {session_in(home): row.profile for home, row in project.state.sessions().items()}
    known |= {session.id: session.profile for session in config.sessions.values()}
    known |= {name: name for name in config.top.profiles}
    for name in names:
        if (profile := known.get(name)) not in config.top.profiles:
            cause = f"there is no profile `{name}`"
            raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, config.top.profiles))
        if profile not in config.profiles:
            raise Fault(*config.diagnostics["profiles", str(profile)])
    return list(dict.fromkeys(known[name] for name in names))


def _of_broken_profiles(config: Config, names: Sequence[str]) -> list[Diagnostic]:
    broken = [] if names else sorted(key for key in config.broken if key[0] == "profiles")
    return [found for key in broken for found in config.diagnostics.get(key, [])]


def listing(project: Project, names: Sequence[str]) -> tuple[list[Program], list[Diagnostic]]:
    rows, diagnostics = [], _of_broken_profiles(project.config, names)
    for name in profiles_named(project, names):
        try:
            rows += _programs(project, name)
        except Fault as failure:
            diagnostics += [replace(found, profile=name) for found in failure.diagnostics]
    return rows, diagnostics


def _programs(project: Project, name: str) -> list[Program]:
    profile, rows = project.config.profiles[name], []
    harness = harness_for(profile.kind)
    pinned = {pin.command: pin for pin in pins_of(project.config, name).values()}
    tested = {
        package.command: package.tested for package in SOURCES[profile.kind].packages.values()
    }
    own_path = project.surroundings().secrets.resolve(profile.environment.get("PATH", ""))
    for command in dict.fromkeys(filter(None, (harness.command, harness.acp_command[0]))):
        if pin := pinned.get(command):
            source, version = "npm" if pin.package else "download", pin.version
            path = runtimes.installed_program(project, pin)
        else:
            source, version = "path", None
            path = find_program(command, own_path or project.environ.get("PATH", ""))
        rows.append(Program(name, command, source, version, tested.get(command), path))
    return rows


def install(
    project: Project, names: Sequence[str], network: Network, tell: Callable[[str], None]
) -> tuple[list[Program], list[Diagnostic]]:
    """Pins and installs. A named profile with no pin gets the version that mj was tested with."""
    rows, diagnostics = [], _of_broken_profiles(project.config, names)
    done: set[str] = set()
    for name in profiles_named(project, names):
        try:
            if _add_pin(project, name, network, anyway=bool(names)):
                project = project.reopen()
                tell(f"Wrote the pins of `{name}` to {project.config.lock.path}.")
            for pin in pins_of(project.config, name).values():
                entry = runtimes.entry_of(project, pin)
                again = network is Network.REFRESH and entry not in done
                with runtimes.installed(project, pin, network, tell, again=again):
                    done.add(entry)
            rows += [row for row in _programs(project, name) if row.source != "path"]
        except Fault as failure:
            diagnostics += [replace(found, profile=name) for found in failure.diagnostics]
    return rows, diagnostics


def _add_pin(project: Project, name: str, network: Network, *, anyway: bool) -> bool:
    old = project.config.lock
    section = _Section(project, present := table_at(old.value, SECTION), network)
    section.pin(name, move=False, anyway=anyway)
    if (table := section.table()).items() <= present.items():
        return False
    # Read again, since npm takes a while.
    sections = {
        key: pins for key, pins in lockfile.read(old.path.parent).value.items() if key != "format"
    }
    rewrite(old.path, lockfile.dump(sections | {SECTION: table}))
    return True


@dataclass(frozen=True)
class Unused:
    name: str
    path: str
    bytes: int


def unused(project: Project) -> list[Unused]:
    """The cache's entries that nothing runs, and that no config that has used them still pins."""
    entries = sorted(map(str, runtimes.cache_folder(project).glob("*/")))
    users = {
        entry: {Path(os.readlink(link)) for link in Path(entry).glob("configs/*")}
        for entry in entries
    }
    configs = {project.config.path}.union(*users.values()) if entries else set()
    kept: set[str] = set()
    for path in filter(os.path.exists, configs):
        try:
            kept |= _entries_pinned(project, loader.load(path, project.config.user_home))
        except Fault:  # Until it is mended, nobody knows what it pins.
            kept |= {entry for entry in entries if path in users[entry]}
    return [
        Unused(cache.manifest(entry).get("name", "unfinished"), entry, safe.size_of(entry))
        for entry in entries
        if entry not in kept and not locks.is_running(entry)
    ]


def _entries_pinned(project: Project, config: Config) -> set[str]:
    if any(section == "profiles" for section, _ in config.broken):
        raise Fault
    entries = set()
    for pin in [pin for name in config.profiles for pin in pins_of(config, name).values()]:
        with suppress(Fault):  # It has nothing for this platform.
            entries.add(runtimes.entry_of(project, pin))
    return entries


def collect(found: Sequence[Unused]) -> list[Unused]:
    """Returns what was deleted. One that has started meanwhile stays."""
    return [one for one in found if cache.remove(one.path)]
