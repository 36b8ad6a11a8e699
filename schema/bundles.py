"""The declarations of one config: a person's own, or one that it includes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mj.schema import lockfile
from mj.schema.declarations import (
    Fetched,
    Include,
    Instruction,
    Pin,
    Policy,
    Scoped,
    Server,
    Skills,
)
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, suggest
from mj.schema.documents import Source, place_in
from mj.schema.profiles import KINDS
from mj.schema.required_version import check_required
from mj.schema.validation import ID_REMEDY, Model, Text, is_id, validate
from mj.schema.values import Key, Table, dotted, lookup, table_at

SECTIONS: dict[str, type[Scoped]] = {
    "instructions": Instruction,
    "skills": Skills,
    "mcp_servers": Server,
    "include": Include,
}
_PERSONAL = ("profiles", "sessions", "machines", "targets", "include", "git", "default_profile")


class Shared(Model):
    """The top level of a config that is included."""

    version: int | None = None
    requires_mj: Text | None = None
    vars: Table = {}
    instructions: Table = {}
    skills: Table = {}
    mcp_servers: Table = {}
    policy: Table = {}
    doctor: Table = {}


def reaches(table: Any, profile: str, kind: str) -> bool:
    """From the table as written. One whose scope makes no sense may have meant any profile."""
    names = {"profiles": [profile], "kinds": [kind, "open-code" if kind == "opencode" else kind]}
    return all(
        not isinstance(listed := lookup(table, key), list) or any(name in listed for name in own)
        for key, own in names.items()
    )


@dataclass(frozen=True)
class Entry:
    key: Key
    table: Any
    # None if the table has faults.
    model: Scoped | None
    faults: list[Diagnostic]
    layers: list[Source]

    def place(self, *key: str | int) -> Place | None:
        return place_in(self.layers, (*self.key, *key))


@dataclass
class Bundle:
    layers: list[Source]
    vars: Table
    entries: list[Entry] = field(default_factory=list)

    @classmethod
    def of(cls, layers: list[Source], merged: Table, profiles: Collection[str] | None) -> Bundle:
        """`profiles` is None for an included config, which cannot know their names."""
        bundle = cls(layers, table_at(merged, "vars"))
        for section, model in SECTIONS.items():
            for name, table in table_at(merged, section).items():
                bundle.entries.append(_entry((section, name), model, table, layers, profiles))
        # Each file's policy holds by itself, so an upper one can only tighten a lower.
        for source in layers:
            if table := table_at(source.value, "policy"):
                bundle.entries.append(_entry(("policy",), Policy, table, [source], profiles))
        return bundle

    @classmethod
    def included(cls, source: Source) -> Bundle:
        check_required(source.value.get("requires_mj"), lambda: source.place("requires_mj"))
        for key in filter(source.value.__contains__, _PERSONAL):
            cause = f"a config that is included cannot have `{key}`"
            remedy = "Include a file that holds only instructions, skills, servers and policy."
            raise fault(Rule.INVALID_VALUE, cause, remedy, source.place(key))
        validate(Shared, source.value, (), [source])
        return cls.of([source], source.value, None)

    @property
    def folder(self) -> Path:
        return self.layers[0].path.parent

    @cached_property
    def lock(self) -> Source:
        return lockfile.read(self.folder)

    def lock_changed(self) -> bool:
        was_read = "lock" in vars(self)
        return was_read and lockfile.read(self.folder).text != self.lock.text

    def of_type[S: Scoped](self, model: type[S]) -> Iterator[tuple[Entry, S]]:
        return ((entry, entry.model) for entry in self.entries if isinstance(entry.model, model))

    def pin(self, key: Key, source: Fetched) -> Pin | None:
        """None if mj.lock has none, or one that was made for something else."""
        table = table_at(self.lock.value, *key)
        if not source.wanted.items() <= table.items():
            return None
        return validate(Pin, table, key, [self.lock])


def _entry(
    key: Key,
    model: type[Scoped],
    table: Any,
    layers: list[Source],
    profiles: Collection[str] | None,
) -> Entry:
    def problem(rule: Rule, cause: str, remedy: str, *inner: str | int) -> Fault:
        return fault(rule, f"`{dotted(key)}` {cause}", remedy, place_in(layers, (*key, *inner)))

    try:
        if not is_id(key[-1]):
            raise problem(Rule.INVALID_VALUE, "is not a valid id", ID_REMEDY)
        if not isinstance(table, dict):
            remedy = f"Give each a name of its own, as in [{key[0]}.NAME]."
            raise problem(Rule.INVALID_VALUE, "is not a table", remedy)
        found = validate(model, table, key, layers)
        for index, name in enumerate(found.profiles or ()):
            if profiles is None:
                cause, remedy = "names profiles, which are each person's own", "Use `kinds`."
                raise problem(Rule.INVALID_VALUE, cause, remedy, "profiles")
            if name not in profiles:
                cause = f"names the profile `{name}`, which is not defined"
                raise problem(Rule.UNKNOWN_NAME, cause, suggest(name, profiles), "profiles", index)
    except Fault as failure:
        # The profile that a misspelt name was meant for must not run without it.
        for scope, known in (("profiles", profiles or ()), ("kinds", KINDS)):
            if isinstance(names := lookup(table, scope), list) and set(map(str, names)) - set(
                known
            ):
                table = table | {scope: None}
        return Entry(key, table, None, failure.diagnostics, layers)
    return Entry(key, table, found, [], layers)
