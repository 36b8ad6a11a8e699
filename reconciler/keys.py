"""Compares a settings file key by key, three ways: wanted, live, and last applied."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mj.reconciler.host.fingerprints import digest
from mj.schema.desired import Document, Policy
from mj.schema.values import ABSENT, Key, Table, canonical, lookup, matches


class Owned(NamedTuple):
    """A value that mj writes: a whole one, or one element of a set."""

    key: Key
    value: Any
    digest: str
    policy: Policy
    is_element: bool = False


@dataclass(frozen=True)
class KeyChange:
    key: Key
    before: Any = field(repr=False)
    after: Any = field(repr=False)
    is_element: bool = False
    # The session changed it, and the source did not.
    drift: bool = False
    # `before` is not what mj wrote.
    displaces: bool = False


@dataclass(frozen=True)
class Merge:
    value: Table = field(repr=False)
    changes: list[KeyChange]


class _Role(NamedTuple):
    policy: Policy
    is_set: bool
    is_ordered: bool
    is_bookkeeping: bool
    # Whether a key below it has a policy of its own.
    leads_to_rule: bool

    @property
    def is_left_alone(self) -> bool:
        return self.policy is Policy.ONCE and not self.leads_to_rule


class _Roles:
    """What a document's rules say of each key.

    Keys that differ only in names that no rule has, such as thousands of projects, share an answer.
    """

    def __init__(self, document: Document) -> None:
        self._rules = rules = document.rules
        self._pinned = document.pinned
        patterns = (*rules.policies, *rules.sets, *rules.ordered, *rules.bookkeeping)
        self._names = {name for pattern in patterns for name in pattern}
        self._known: dict[Key, _Role] = {}

    def of(self, key: Key) -> _Role:
        shape = tuple([name if name in self._names else "" for name in key])
        if shape not in self._known:
            self._known[shape] = self._find(shape)
        return self._known[shape]

    def _find(self, key: Key) -> _Role:
        rules = self._rules
        under = [pattern for pattern in rules.policies if matches(key[: len(pattern)], [pattern])]
        return _Role(
            rules.policies[max(under, key=len)] if under else Policy.ENFORCE,
            matches(key, rules.sets),
            matches(key, rules.ordered),
            any(matches(key[: len(pattern)], [pattern]) for pattern in rules.bookkeeping),
            matches(key, [rule[: len(key)] for rule in rules.policies if len(rule) > len(key)]),
        )

    def leaves(self, table: Table, at: Key = ()) -> Iterator[tuple[Key, Any, _Role]]:
        """The values that are owned one by one."""
        for name, value in table.items():
            role = self.of(key := (*at, name))
            if isinstance(value, dict) and value and not role.is_ordered:
                if not role.is_left_alone:
                    yield from self.leaves(value, key)
            elif self._pinned and lookup(self._pinned, *key, default=ABSENT) is not ABSENT:
                yield key, value, role._replace(policy=Policy.ENFORCE)
            elif role.policy is not Policy.ONCE:
                yield key, value, role


def owned_keys(document: Document, secret: bytes) -> dict[str, Owned]:
    """By the name that each has in the state."""
    owned = {}
    for key, value, role in _Roles(document).leaves(document.value):
        name = json.dumps(key)
        if isinstance(value, list) and role.is_set:
            for element in value:
                mark = digest(secret, canonical(element))
                owned[name + mark] = Owned(key, element, mark, role.policy, is_element=True)
        else:
            owned[name] = Owned(key, value, _digest(value, role, secret), role.policy)
    return owned


def merge(
    document: Document,
    wanted: dict[str, Owned],
    live: Table,
    applied: Sequence[dict[str, str]],
    secret: bytes,
) -> Merge:
    """`applied` holds each set of keys that mj may have written last."""
    editor, roles, changes = _Editor(live), _Roles(document), []

    def is_ours(key: Key, value: Any) -> bool:
        name, found = json.dumps(key), _digest(value, roles.of(key), secret)
        return any(record.get(name) == found for record in applied)

    for (dropped, is_set), marks in _no_longer_wanted(applied, wanted).items():
        key, whole = _dropped_part(dropped, document)
        if (before := editor.get(key)) is ABSENT:
            continue
        if is_set and not whole:
            kept: list[Any] = []
            for item in before if isinstance(before, list) else ():
                if digest(secret, canonical(item)) in marks:
                    changes.append(KeyChange(key, item, ABSENT, is_element=True))
                else:
                    kept.append(item)
            if kept:
                editor.set(key, kept)
            elif isinstance(before, list):
                editor.remove(key, document.value)
        elif whole or not _now_holds_keys(key, before, document):
            leaves = roles.leaves({key[-1]: before}, key[:-1])
            foreign = not all(is_ours(leaf, value) for leaf, value, _ in leaves)
            editor.remove(key, document.value)
            changes.append(KeyChange(key, before, ABSENT, displaces=foreign))

    elements: dict[Key, set[str]] = {}
    for name, own in wanted.items():
        same_source = bool(applied) and all(record.get(name) == own.digest for record in applied)
        if own.policy is Policy.FOLLOW and same_source:
            continue
        before = editor.get(own.key)
        if own.is_element:
            if own.key not in elements:
                elements[own.key] = _spellings(before)
            if canonical(own.value) not in elements[own.key]:
                lost = editor.append(own.key, own.value)
                changes.append(KeyChange(own.key, ABSENT, own.value, True, same_source, lost))
        elif not _satisfies(before, own.value, roles.of(own.key)):
            lost = editor.set(own.key, own.value)
            lost = lost or (before is not ABSENT and not is_ours(own.key, before))
            changes.append(KeyChange(own.key, before, own.value, False, same_source, lost))

    # Codex's trust in a hook goes by its position, so a set that is written starts in mj's order.
    for key in elements if changes else ():
        order = {canonical(item): index for index, item in enumerate(lookup(document.value, *key))}
        editor.set(key, sorted(editor.get(key), key=lambda i: order.get(canonical(i), len(order))))
    return Merge(editor.value, changes)


def spelt(edit: KeyChange, document: Document) -> str:
    """Equal for two changes that do the same."""
    ordered = matches(edit.key, document.rules.ordered)
    return canonical([edit.key, edit.before, edit.after], ordered=ordered)


def additions(document: Document, live: Table) -> Iterator[Key]:
    """The keys that a person added in the session."""

    roles = _Roles(document)

    def visit(key: Key, wanted: Any, value: Any) -> Iterator[Key]:
        role = roles.of(key)
        if role.is_bookkeeping or role.is_left_alone:
            return
        if isinstance(value, dict) and (
            isinstance(wanted, dict) or len(key) < 2 or role.leads_to_rule
        ):
            for name, child in value.items():
                yield from visit((*key, name), lookup(wanted, name, default=ABSENT), child)
        elif wanted is ABSENT or (
            role.is_set and isinstance(wanted, list) and _spellings(value) - _spellings(wanted)
        ):
            yield key

    return visit((), document.value, live)


def chosen(
    document: Document, live: Table, applied: dict[str, str], secret: bytes
) -> Iterator[tuple[Key, Any]]:
    """The values that a person has added or changed in the session. For a set, the new elements."""
    for key, value, role in _Roles(document).leaves(live):
        wanted, name = lookup(document.value, *key, default=ABSENT), json.dumps(key)
        if role.is_bookkeeping:
            continue
        if isinstance(value, list) and role.is_set:
            known = _spellings(wanted)
            new = [
                item
                for item, text in zip(value, map(canonical, value), strict=True)
                if text not in known and name + digest(secret, text) not in applied
            ]
            yield from [(key, new)] if new else []
        elif value not in ({}, wanted) and applied.get(name) not in (
            "",
            _digest(value, role, secret),
        ):
            yield key, value


def _spellings(array: Any) -> set[str]:
    return set(map(canonical, array)) if isinstance(array, list) else set()


def _digest(value: Any, role: _Role, secret: bytes) -> str:
    return digest(secret, canonical(value, ordered=role.is_ordered))


def _satisfies(live: Any, wanted: Any, role: _Role) -> bool:
    if isinstance(wanted, str):
        return bool(live == wanted)
    if wanted == {} and not role.is_ordered:
        return isinstance(live, dict)
    return canonical(live, ordered=role.is_ordered) == canonical(wanted, ordered=role.is_ordered)


def _no_longer_wanted(
    applied: Sequence[dict[str, str]], wanted: dict[str, Owned]
) -> dict[tuple[Key, bool], set[str]]:
    """Each such key and whether it was a set, with the marks of the elements that go."""
    found: dict[tuple[Key, bool], set[str]] = {}
    for name in (name for record in applied for name in record if name not in wanted):
        start, _, mark = name.rpartition("]")
        found.setdefault((tuple(json.loads(start + "]")), bool(mark)), set()).add(mark)
    return found


def _dropped_part(key: Key, document: Document) -> tuple[Key, bool]:
    """What goes when `key` is no longer wanted, and whether that is a whole server or provider."""
    for length in range(1, len(key) + 1):
        unit = key[:length]
        holds_units = any(pattern[:-1] == unit for pattern in document.rules.units)
        is_unit = matches(unit, document.rules.units) and not holds_units
        if is_unit and lookup(document.value, *unit) is None:
            return unit, True
    return key, False


def _now_holds_keys(key: Key, live: Any, document: Document) -> bool:
    """A table that was written empty stays once it has keys, whoever wrote them."""
    return (
        isinstance(live, dict)
        and not matches(key, document.rules.ordered)
        and bool(live or isinstance(lookup(document.value, *key), dict))
    )


class _Editor:
    """Edits a copy of a table, copying only the tables on the way to each edit."""

    def __init__(self, table: Table) -> None:
        self.value = dict(table)
        self._copied: set[Key] = set()
        self._growing: list[Any] = []

    def get(self, key: Key) -> Any:
        return lookup(self.value, *key, default=ABSENT)

    def set(self, key: Key, value: Any) -> bool:
        """Returns whether a value that is no table had to make way."""
        table, displaced = self.value, False
        for length, name in enumerate(key[:-1], 1):
            inner = table.get(name, ABSENT)
            if not isinstance(inner, dict):
                displaced = displaced or inner is not ABSENT
                table[name] = {}
            elif key[:length] not in self._copied:
                table[name] = dict(inner)
            self._copied.add(key[:length])
            table = table[name]
        table[key[-1]] = value
        return displaced

    def append(self, key: Key, item: Any) -> bool:
        """Returns whether a value of another type had to make way."""
        array, displaced = self.get(key), False
        if array is not self._growing:
            self._growing = list(array) if isinstance(array, list) else []
            displaced = self.set(key, self._growing)
            displaced = displaced or not (array is ABSENT or isinstance(array, list))
        self._growing.append(item)
        return displaced

    def remove(self, key: Key, wanted: Table) -> None:
        """Tables that this leaves empty go too, unless `wanted` has them."""
        self.set(key, None)
        del self.get(key[:-1])[key[-1]]
        parent = key[:-1]
        if parent and not self.get(parent) and lookup(wanted, *parent) is None:
            self.remove(parent, wanted)
