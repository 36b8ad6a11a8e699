"""`mj explain`: each effective value of a session, and the layer that it came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mj.reconciler import launch
from mj.reconciler.project import Project
from mj.reconciler.sites import home_id
from mj.reconciler.state import HomeId
from mj.reconciler.survey import Survey
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.schema.declarations import Instruction
from mj.schema.desired import STAGED_HOME
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, suggest
from mj.schema.documents import Source
from mj.schema.facts import Network
from mj.schema.masking import MASK, Masker
from mj.schema.values import (
    ABSENT,
    Key,
    Location,
    Table,
    canonical,
    dotted,
    lookup,
    map_strings,
    matches,
)

ENVIRONMENT = "environment"


@dataclass(frozen=True)
class Origin:
    # "home", "files", "codex_profile", "environment", "mj", or the table that declares it.
    layer: str
    file: str | None = None
    line: int | None = None
    column: int | None = None

    @classmethod
    def at(cls, layer: str, place: Place | None) -> Origin:
        return cls(layer, str(place.file), place.line, place.column) if place else cls(layer)


@dataclass(frozen=True)
class Explained:
    # A staged file, or ENVIRONMENT.
    path: str
    # None for a file that is copied whole.
    key: str | None
    value: Any
    origin: Origin
    note: str | None = None
    # The lower layers that set it too, highest first.
    overrides: list[Origin] = field(default_factory=list)


def explain(
    project: Project, name: str, file: str | None, key: str | None, network: Network
) -> tuple[list[Explained], list[Diagnostic]]:
    """A profile that is blocked is explained as far as it compiles."""
    survey = Survey(project, [name], network).compile()
    session = next(iter(survey.selection().wanted()), None)
    outcome = (
        survey.outcomes[session.profile].placed(session.placement, project) if session else None
    )
    if not session or not outcome or not outcome.draft:
        refusal = fault(Rule.REFUSED, f"`{name}` is disabled or retired", "Name an active session.")
        raise Fault(*(survey.plan().diagnostics or refusal.diagnostics))
    draft, home = outcome.draft, HomeId(session.id, outcome.draft.profile.kind)
    site = project.sites.of_target(session.target)
    address = project.home(home_id(*home, site))
    folder = project.sites.last_known_path(address) or address
    masker = Masker(draft.known_secrets())
    found: list[Explained] = []
    for path, document in draft.documents.items():
        # A harness's own state is large and of no interest, unless it is asked for.
        if file == path or (file is None and not document.rules.policies.get(())):
            found += _settings(draft, path, masker, folder)
    for path, staged in sorted(draft.files.items()):
        if file is None or f"{path}/".startswith(f"{file.rstrip('/')}/"):
            found += _file(draft, path, staged.content)
    if file in (None, ENVIRONMENT):
        own = launch.own_variables(project, home)
        if site:
            own = harness_for(home.kind).home_variables(Path(folder)) | {
                "MJ_SESSION_ID": session.id
            }
        found += _environment(draft, own, masker)

    if file and not found:
        remedy = suggest(file, [*draft.documents, *draft.files, ENVIRONMENT])
        raise fault(Rule.UNKNOWN_NAME, f"nothing is staged as `{file}` for `{name}`", remedy)
    return _narrowed(found, file, key) if key else found, outcome.diagnostics


def _narrowed(found: list[Explained], file: str | None, key: str) -> list[Explained]:
    def parts(spelt: str) -> str:
        return spelt.replace('"', "").replace("'", "").replace("[", ".").replace("]", "") + "."

    if not (chosen := [one for one in found if one.key and parts(one.key).startswith(parts(key))]):
        remedy = suggest(key, [one.key for one in found if one.key])
        raise fault(Rule.UNKNOWN_NAME, f"no layer sets `{key}` in {file}", remedy)
    return chosen


def _settings(draft: Draft, path: str, masker: Masker, home: str) -> Iterator[Explained]:
    document, harness = draft.documents[path], harness_for(draft.profile.kind)
    masked = cache(masker.text)

    @cache
    def layers_of(name: str) -> list[Source]:
        """Highest first. They can be many, as each declared server is one."""
        return [source for source in reversed(draft.origins[path]) if name in source.value]

    for key, index, value in _values(document.value, (), document.rules.sets):
        setters = [
            (source, at, written)
            for source in layers_of(key[0])
            for at, written in _written(harness, source, key, index, value)
        ]
        origins = [
            Origin.at(_layer(draft, source, path), source.place(*at)) for source, at, _ in setters
        ]
        if not setters or canonical(setters[0][2]) != canonical(value):
            origins.insert(0, Origin("mj"))
        shown = map_strings(masker.value(key, value), lambda text: text.replace(STAGED_HOME, home))
        spelt = tuple(masked(part).replace(STAGED_HOME, home) for part in key)
        name = dotted(spelt if index is None else (*spelt, index))
        yield Explained(path, name, shown, origins[0], overrides=origins[1:])


def _values(table: Table, at: Key, sets: tuple[Key, ...]) -> Iterator[tuple[Key, int | None, Any]]:
    for name, value in table.items():
        key = (*at, name)
        if isinstance(value, dict) and value:
            yield from _values(value, key, sets)
        elif isinstance(value, list) and value and matches(key, sets):
            yield from ((key, index, element) for index, element in enumerate(value))
        else:
            yield key, None, value


def _written(
    harness: Harness, source: Source, key: Key, index: int | None, value: Any
) -> list[tuple[Location, Any]]:
    """Where one layer sets a key, or holds an element of a set, and what it has there."""
    for spelling in harness.spellings(key, source.value):
        written = lookup(source.value, *spelling, default=ABSENT)
        if index is not None and isinstance(written, list):
            return [((*spelling, written.index(value)), value)] if value in written else []
        if written is not ABSENT and (spelling == key or not isinstance(written, dict)):
            return [(spelling, written)]
    return []


def _layer(draft: Draft, source: Source, path: str) -> str:
    if source.prefix:
        return "settings" if source.prefix[0] == "profiles" else source.prefix[0]
    if source.path.name == f"{draft.profile.codex_profile}.{path}":
        return "codex_profile"
    return _file_origin(draft, str(source.path)).layer


def _file(draft: Draft, path: str, content: bytes | str) -> Iterator[Explained]:
    is_appended = bool(draft.declared_as(Instruction)) and path == harness_for(
        draft.profile.kind
    ).instruction_file(draft)
    for book, entry, _ in draft.declared_as(Instruction) if is_appended else ():
        yield Explained(
            path, None, None, Origin.at("instructions", entry.place()), book.label(entry)
        )
    if isinstance(content, str) and not any(map(Path(content).is_relative_to, draft.roots)):
        yield Explained(path, None, None, Origin("skills", content))
    elif not is_appended:
        yield Explained(path, None, None, _file_origin(draft, content))


def _file_origin(draft: Draft, content: bytes | str) -> Origin:
    if isinstance(content, bytes):
        return Origin("mj")
    # One root may lie inside the other.
    roots = [root for root in draft.roots if Path(content).is_relative_to(root)]
    inner = max(reversed(roots), key=lambda root: len(root.parts), default=draft.home)
    return Origin("files" if inner == draft.overlay else "home", content)


def _environment(draft: Draft, own: dict[str, str], masker: Masker) -> Iterator[Explained]:
    declared = draft.environment
    for name in sorted({*declared, *draft.variables, *draft.key_sources} - draft.removed):
        origin = Origin.at(ENVIRONMENT, draft.place_of(name)) if name in declared else Origin("mj")
        source = draft.source_of(name) if name in draft.declared_at else draft.key_sources.get(name)
        literal = declared.get(name)
        value = masker.value((ENVIRONMENT, name), literal) if isinstance(literal, str) else MASK
        yield Explained(ENVIRONMENT, name, value, origin, source and f"from {source}")
    for name, value in own.items():
        yield Explained(ENVIRONMENT, name, value, Origin("mj"))
    for name in sorted(draft.removed):
        yield Explained(ENVIRONMENT, name, None, Origin("mj"), "removed")
