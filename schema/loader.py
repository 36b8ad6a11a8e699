"""Loads config.toml and config.local.toml into a Config."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

from mj.schema import documents, locations
from mj.schema.acp import AcpServer
from mj.schema.bundles import Bundle, reaches
from mj.schema.config import MAX_SESSIONS, PASSED_OVER, TOP_LEVEL, Config, Session, TopLevel
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, suggest
from mj.schema.documents import Source, place_in
from mj.schema.profiles import FOREIGN_KINDS, LOCALHOST, Profile, SessionGroup
from mj.schema.required_version import check_required
from mj.schema.targets import (
    FUSED_KINDS,
    IMPLICIT_TARGETS,
    LOCAL,
    Machine,
    SshMachine,
    Target,
    machine_model,
)
from mj.schema.validation import ID_REMEDY, Model, is_id, salvage, validate
from mj.schema.values import Key, Table, dotted, layer, lookup, scalars_in, table_at

# A reference in config.local.toml replaces the shared one instead of merging with it.
_REFERENCES = [
    *(("*", "*", table, "*") for table in ("environment", "headers", "secrets")),
    ("mcp_servers", "*", "bearer_token"),
]


def load(path: Path, user_home: Path, *, shared: bool = False) -> Config:
    """Raises Fault for a fault at the top level. Any other marks its own table as broken.

    With `shared`, it may be a config that has only declarations.
    """
    config = load_despite_faults(locations.layers(path), user_home, shared=shared)
    if found := config.diagnostics.get(TOP_LEVEL):
        raise Fault(*found)
    return config


def load_despite_faults(paths: list[Path], user_home: Path, *, shared: bool = False) -> Config:
    """For a linter. Faults at the top level are listed under TOP_LEVEL, if the files parse."""
    layers = [source for path in paths if (source := documents.read(path, "toml"))]
    merged: Table = reduce(lambda low, high: layer(low, high.value, whole=_REFERENCES), layers, {})
    check_required(merged.get("requires_mj"), lambda: place_in(layers, ("requires_mj",)))
    ours = {key: value for key, value in merged.items() if key not in PASSED_OVER}
    top, found = salvage(TopLevel, ours, (), layers)
    assert top, "no key of the top level is required"
    bundle = Bundle.of(layers, merged, top.profiles)
    config = Config(paths[0], layers, top, user_home, bundle, diagnostics={TOP_LEVEL: found})
    found += _misplaced(config)
    if not top.profiles and not found and not (shared and config.is_shared):
        remedy = 'Run `mj setup`, or add a table such as [profiles.codex] with kind = "codex".'
        cause = f"{config.path.name} has no profiles"
        found.append(Diagnostic(Rule.NO_PROFILES, cause, remedy, Place(config.path, 1, 1)))
    if top.default_profile:
        found += _unknown_name(config, ("default_profile",), top.default_profile, top.profiles)

    config.machines[LOCAL] = Machine.model_construct(kind=LOCAL)
    for name, kind in IMPLICIT_TARGETS.items():
        if name not in config.top.targets:
            config.targets[name] = Target.model_construct(kind=kind)
    _load_section(config, "machines", _add_machine)
    _load_section(config, "targets", _add_target)
    _load_section(config, "profiles", _add_profile)
    _load_section(config, "sessions", _add_sessions)
    _load_acp_servers(config)
    enabled = [(name, profile.kind) for name, profile in config.profiles.items() if profile.enabled]
    for entry in bundle.entries:
        # Otherwise the profiles that it blocks report it.
        if entry.faults and not any(reaches(entry.table, *profile) for profile in enabled):
            _note(config, (entry.key[0], entry.key[-1]), entry.faults)
    if len(config.sessions) > MAX_SESSIONS:
        found += _too_many_sessions(config, ("sessions",)).diagnostics
    return config


def _misplaced(config: Config) -> Iterator[Diagnostic]:
    """What would let one file undo a guard that the other sets."""
    shared, *local = config.layers or [Source(config.path, "toml", "", {})]
    if "git" in shared.value:
        cause = f"`git` in {config.path.name} would let a commit choose who may sign it"
        remedy = f"Move the table to {locations.LOCAL_FILE}."
        yield Diagnostic(Rule.INVALID_VALUE, cause, remedy, shared.place("git"))
    for source in local:
        for at, _ in scalars_in(source.value):
            if at[0] in ("skills", "include") and at[2:] in (("git",), ("rev",)):
                cause = f"`{dotted(at)}` would put this machine's pin into the shared mj.lock"
                remedy = f"Move it to {config.path.name}, or clone the repository and use `path`."
                yield Diagnostic(Rule.INVALID_VALUE, cause, remedy, source.place(*at))
        for name in table_at(shared.value, "include"):
            for key in table_at(source.value, "include", name).keys() - {"secrets"}:
                cause = f"`{dotted(('include', name, key))}` could drop the include's policy"
                remedy = f"Change it in {config.path.name}. Only `secrets` may differ by machine."
                yield Diagnostic(
                    Rule.INVALID_VALUE, cause, remedy, source.place("include", name, key)
                )


def _load_section(config: Config, section: str, add: Callable[[Config, str, Any], None]) -> None:
    for name, table in getattr(config.top, section).items():
        try:
            if not is_id(name):
                raise _invalid(config, (section, name), "is not a valid id", ID_REMEDY)
            add(config, name, table)
        except Fault as failure:
            config.broken.add((section, name))
            _note(config, (section, name), failure.diagnostics)


def _note(config: Config, table: tuple[str, str], found: list[Diagnostic]) -> None:
    profile = table[1] if table[0] == "profiles" else None
    config.diagnostics.setdefault(table, []).extend(replace(one, profile=profile) for one in found)


def _invalid(config: Config, key: Key, problem: str, remedy: str) -> Fault:
    return fault(Rule.INVALID_VALUE, f"`{dotted(key)}` {problem}", remedy, config.place(*key))


def _ignore(config: Config, key: Key, why: str, remedy: str) -> None:
    warning = Diagnostic(Rule.IGNORED, f"`{dotted(key)}` {why}", remedy, config.place(*key))
    _note(config, (key[0], key[1]), [warning])


def _ignore_unknown(config: Config, at: Key, table: Table, *models: type[Model]) -> None:
    known = [name for model in models for name in model.model_fields]
    for name in table:
        if name not in known:
            _ignore(config, (*at, name), "is not a key that mj knows", suggest(name, known))


def _is_foreign(config: Config, at: tuple[str, str], table: Any, kinds: Key) -> bool:
    if (kind := lookup(table, "kind")) in kinds:
        why = f"is {kind}, which mj does not support, so the table is skipped"
        _ignore(config, (*at, "kind"), why, "Remove the table to silence this.")
        config.foreign.add(at)
    return at in config.foreign


def _unknown_name(config: Config, key: Key, name: str, known: Table) -> list[Diagnostic]:
    if name in known:
        return []
    noun = key[-1].removeprefix("default_")
    cause = f"`{dotted(key)}` names the {noun} `{name}`, which is not defined"
    return [Diagnostic(Rule.UNKNOWN_NAME, cause, suggest(name, known), config.place(*key))]


def _add_machine(config: Config, name: str, table: Any) -> None:
    at, model = ("machines", name), machine_model(table)
    machine = validate(model, table, at, config.layers)
    _ignore_unknown(config, at, table, model)
    if (name == LOCAL) != (machine.kind == LOCAL):
        problem = "does not fit the id: only the machine `local` has the kind local"
        raise _invalid(config, (*at, "kind"), problem, "Change the id or the kind.")
    if isinstance(machine, SshMachine):
        connection = attrgetter("host", "user", "identity_file", "extra_args")
        for other_name, other in config.machines.items():
            if isinstance(other, SshMachine) and connection(other) == connection(machine):
                problem = f"is the same connection as the machine `{other_name}`"
                raise _invalid(config, at, problem, "Keep one, and point both targets at it.")
    config.machines[name] = machine


def _add_target(config: Config, name: str, table: Any) -> None:
    at = ("targets", name)
    if _is_foreign(config, at, table, ("nitro",)):
        return
    if str(lookup(table, "kind")) in FUSED_KINDS:
        target, machine = _split_fused_target(config, name, table)
    else:
        target = validate(Target, table, at, config.layers)
        _ignore_unknown(config, at, table, Target)
        known = {LOCAL: None, **config.top.machines}
        if unknown := _unknown_name(config, (*at, "machine"), target.machine, known):
            raise Fault(*unknown)
        if target.machine not in config.machines:
            raise Fault(*config.diagnostics["machines", target.machine])
        machine = config.machines[target.machine]
    if misfit := target.misfit(machine):
        raise _invalid(config, (*at, misfit[0]), misfit[1], "Remove the key.")
    if target.kind == "bare" and target.environment:
        why = "has no effect on a bare target"
        _ignore(config, (*at, "environment"), why, "Move it to the profile's `environment`.")
    config.targets[name] = target


def _split_fused_target(config: Config, name: str, table: Table) -> tuple[Target, Machine]:
    at = ("targets", name)
    machine_kind, target_kind = FUSED_KINDS[table["kind"]]
    if config.top.version > 11:
        remedy = f'Use kind = "{target_kind}", with the host in a [machines.*] table.'
        raise _invalid(config, (*at, "kind"), "is a kind of config version 11 or lower", remedy)
    if table["kind"] == "ssh-bare" and "permissions" not in table:
        raise _invalid(config, at, "has no `permissions`", 'Set it to "guardian" or "yolo".')
    machine_table = table | {"kind": machine_kind}
    machine = validate(machine_model(machine_table), machine_table, at, config.layers)
    _ignore_unknown(config, at, table, Target, type(machine))
    # No id holds a colon, so this machine's name cannot clash with a declared one.
    machine_name = LOCAL if machine_kind == LOCAL else f"target:{name}"
    config.machines.setdefault(machine_name, machine)
    target_table = table | {"kind": target_kind, "machine": machine_name, "build_cache": None}
    return validate(Target, target_table, at, config.layers), machine


def _add_profile(config: Config, name: str, table: Any) -> None:
    at = ("profiles", name)
    _add_session(config, at, Session(name, name, LOCALHOST))
    if _is_foreign(config, at, table, FOREIGN_KINDS):
        return
    profile, found = salvage(Profile, table, at, config.layers)
    if found:
        config.salvaged |= {name: profile} if profile else {}
        raise Fault(*found)
    assert profile
    config.profiles[name] = profile


def _add_sessions(config: Config, name: str, table: Any) -> None:
    at = ("sessions", name)
    group, found = salvage(SessionGroup, table, at, config.layers)
    if group:
        targets = IMPLICIT_TARGETS | config.top.targets
        found += _unknown_name(config, (*at, "profile"), group.profile, config.top.profiles)
        found += _unknown_name(config, (*at, "target"), group.target, targets)
    if found or not group:
        raise Fault(*found)
    if (group.count or 0) > MAX_SESSIONS:
        raise _too_many_sessions(config, (*at, "count"))
    ids = [name] if group.count is None else [f"{name}-{n + 1}" for n in range(group.count)]
    if ids and not is_id(ids[-1]):
        raise _invalid(config, at, "is too long with its number added", ID_REMEDY)
    for session_id in ids:
        session = Session(session_id, group.profile, group.target, name, True, group.delegation)
        _add_session(config, at, session)


def _add_session(config: Config, at: Key, session: Session) -> None:
    if other := config.session_named(session.id):
        owner = f"[sessions.{other.group}]" if other.group else f"the profile `{other.profile}`"
        cause = f"the session `{session.id}` has the same id as the session of {owner}"
        remedy = "Rename one of them. Ids must differ in more than case."
        raise fault(Rule.NAME_CLASH, cause, remedy, config.place(*at))
    config.sessions[session.id.lower()] = session


def _load_acp_servers(config: Config) -> None:
    for index, table in enumerate(config.top.acp.servers):
        at: tuple[Any, ...] = ("acp", "servers", index)
        try:
            server = validate(AcpServer, table, at, config.layers)
            if server.id in config.acp_servers or config.session_named(server.id):
                cause = f"another server or a session has the id `{server.id}`"
                raise fault(Rule.NAME_CLASH, cause, "Rename one of them.", config.place(*at, "id"))
            config.acp_servers[server.id] = index, server
        except Fault as failure:
            name = lookup(table, "id", default=f"servers[{index}]")
            _note(config, ("acp", str(name)), failure.diagnostics)


def _too_many_sessions(config: Config, key: Key) -> Fault:
    cause = f"the config declares more than the limit of {MAX_SESSIONS:,} sessions"
    return fault(Rule.LIMIT, cause, "Lower the counts.", config.place(*key))
