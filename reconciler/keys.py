"""Compares a settings file key by key, three ways: wanted, live, and last applied."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mj.reconciler.host.fingerprints import digest
from mj.schema.desired import Document, KeyRules, Policy
from mj.schema.values import ABSENT, Key, Table, canonical, lookup, matches


@dataclass(frozen=True)
class Owned:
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


def owned_keys(document: Document, secret: bytes) -> dict[str, Owned]:
    """By the name that each has in the state."""
    owned = {}
    for key, value in _leaves(document.value, (), document):
        policy = _policy(key, document)
        if isinstance(value, list) and matches(key, document.rules.sets):
            for element in value:
                mark = digest(secret, canonical(element))
                owned[json.dumps(key) + mark] = Owned(key, element, mark, policy, is_element=True)
        else:
            owned[json.dumps(key)] = Owned(
                key, value, _digest(key, value, document, secret), policy
            )
    return owned


def merge(
    document: Document,
    wanted: dict[str, Owned],
    live: Table,
    applied: Sequence[dict[str, str]],
    secret: bytes,
) -> Merge:
    """`applied` holds each set of keys that mj may have written last."""
    editor, changes = _Editor(live), []

    def is_ours(name: str, key: Key, value: Any) -> bool:
        return _digest(key, value, document, secret) in (record.get(name) for record in applied)

    for name in dict.fromkeys(name for record in applied for name in record if name not in wanted):
        start, _, element = name.rpartition("]")
        key: Key = tuple(json.loads(start + "]"))
        key, whole = _dropped_part(key, document)
        before = editor.get(key)
        if before is ABSENT:
            continue
        if element and not whole:
            for item in before if isinstance(before, list) else ():
                if digest(secret, canonical(item)) == element:
                    editor.set(key, [other for other in editor.get(key) if other is not item])
                    changes.append(KeyChange(key, item, ABSENT, is_element=True))
            if editor.get(key) == []:
                editor.remove(key, document.value)
        elif whole or not _now_holds_keys(key, before, document):
            leaves = _leaves({key[-1]: before}, key[:-1], document)
            foreign = not all(is_ours(json.dumps(leaf), leaf, value) for leaf, value in leaves)
            editor.remove(key, document.value)
            changes.append(KeyChange(key, before, ABSENT, displaces=foreign))

    elements: dict[Key, set[str]] = {}
    for name, own in wanted.items():
        same_source = bool(applied) and all(record.get(name) == own.digest for record in applied)
        if own.policy is Policy.FOLLOW and same_source:
            continue
        before = editor.get(own.key)
        if own.is_element:
            items = before if isinstance(before, list) else []
            if own.key not in elements:
                elements[own.key] = {canonical(item) for item in items}
            if canonical(own.value) not in elements[own.key]:
                lost = editor.set(own.key, [*items, own.value]) or before not in (ABSENT, items)
                changes.append(KeyChange(own.key, ABSENT, own.value, True, same_source, lost))
        elif not _satisfies(before, own, document):
            lost = editor.set(own.key, own.value)
            lost = lost or (before is not ABSENT and not is_ours(name, own.key, before))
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

    def visit(key: Key, wanted: Any, value: Any) -> Iterator[Key]:
        if matches(key, document.rules.bookkeeping) or _is_left_alone(key, document.rules):
            return
        if isinstance(value, dict) and (
            isinstance(wanted, dict) or len(key) < 2 or _leads_to_rule(key, document.rules)
        ):
            for name, child in value.items():
                yield from visit((*key, name), lookup(wanted, name, default=ABSENT), child)
        elif wanted is ABSENT:
            yield key
        elif isinstance(value, list) and isinstance(wanted, list):
            extra = [item for item in value if item not in wanted]
            if extra and matches(key, document.rules.sets):
                yield key

    return visit((), document.value, live)


def chosen(
    document: Document, live: Table, applied: dict[str, str], secret: bytes
) -> Iterator[tuple[Key, Any]]:
    """The values that a person has added or changed in the session. For a set, the new elements."""
    for key, value in _leaves(live, (), document):
        wanted, name = lookup(document.value, *key, default=ABSENT), json.dumps(key)
        if any(matches(key[:end], document.rules.bookkeeping) for end in range(len(key) + 1)):
            continue
        if isinstance(value, list) and matches(key, document.rules.sets):
            known = wanted if isinstance(wanted, list) else []
            new = [
                i
                for i in value
                if i not in known and name + digest(secret, canonical(i)) not in applied
            ]
            yield from [(key, new)] if new else []
        elif value not in ({}, wanted) and applied.get(name) not in (
            "",
            _digest(key, value, document, secret),
        ):
            yield key, value


def _rule_policy(key: Key, rules: KeyRules) -> Policy:
    under = [pattern for pattern in rules.policies if matches(key[: len(pattern)], [pattern])]
    return rules.policies[max(under, key=len)] if under else Policy.ENFORCE


def _policy(key: Key, document: Document) -> Policy:
    if lookup(document.pinned, *key, default=ABSENT) is not ABSENT:
        return Policy.ENFORCE
    return _rule_policy(key, document.rules)


def _leads_to_rule(key: Key, rules: KeyRules) -> bool:
    return matches(
        key, [pattern[: len(key)] for pattern in rules.policies if len(pattern) > len(key)]
    )


def _is_left_alone(key: Key, rules: KeyRules) -> bool:
    return _rule_policy(key, rules) is Policy.ONCE and not _leads_to_rule(key, rules)


def _leaves(table: Table, at: Key, document: Document) -> Iterator[tuple[Key, Any]]:
    rules = document.rules
    for name, value in table.items():
        key = (*at, name)
        if isinstance(value, dict) and value and not matches(key, rules.ordered):
            if not _is_left_alone(key, rules):
                yield from _leaves(value, key, document)
        elif _policy(key, document) is not Policy.ONCE:
            yield key, value


def _digest(key: Key, value: Any, document: Document, secret: bytes) -> str:
    return digest(secret, canonical(value, ordered=matches(key, document.rules.ordered)))


def _satisfies(live: Any, own: Owned, document: Document) -> bool:
    ordered = matches(own.key, document.rules.ordered)
    if own.value == {} and not ordered:
        return isinstance(live, dict)
    return canonical(live, ordered=ordered) == canonical(own.value, ordered=ordered)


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

    def remove(self, key: Key, wanted: Table) -> None:
        """Tables that this leaves empty go too, unless `wanted` has them."""
        self.set(key, None)
        del self.get(key[:-1])[key[-1]]
        parent = key[:-1]
        if parent and not self.get(parent) and lookup(wanted, *parent) is None:
            self.remove(parent, wanted)
