"""Merges Codex's config layers into one file that means what `codex -p` makes of them."""

from collections.abc import Iterable
from typing import Any

from mj.schema.documents import Source
from mj.schema.values import ABSENT, Key, Table, layer, lookup, table_at, with_value

SETS: tuple[Key, ...] = (("skills", "config"), ("hooks", "*"))

# Features that are written either as a switch or as a table with an `enabled` key.
_STRUCTURED_FEATURES = ("code_mode", "multi_agent_v2", "network_proxy", "sleep_tool")
_ALIASES = (
    ("agents", "max_threads", "max_concurrent_threads_per_session"),
    ("memories", "no_memories_if_mcp_or_web_search", "disable_on_external_context"),
)
# Two ways to say one thing, which one file cannot mix: the upper layer's way displaces the other.
_RIVALS: tuple[tuple[list[Key], list[Key]], ...] = (
    (
        [("shell_environment_policy", "filters")],
        [("shell_environment_policy", "exclude"), ("shell_environment_policy", "include_only")],
    ),
    ([("default_permissions",)], [("sandbox_mode",)]),
)


def merge(sources: Iterable[Source]) -> Table:
    merged: Table = {}
    for source in sources:
        merged = _merge_pair(merged, source.value) if merged else source.value
    return merged


def spellings(key: Key, table: Table) -> list[Key]:
    """The keys under which a layer may have written what the merged file has at `key`."""
    found = [
        key,
        *((section, alias) for section, alias, name in _ALIASES if key == (section, name)),
    ]
    if key[0] == "features" and key[2:] == ("enabled",):
        found.append(key[:2])
    if key[:-1] in _case_blind_tables(table):
        names = table_at(table, *key[:-1])
        found += [(*key[:-1], name) for name in names if key[-1] in (name.lower(), _host(name))]
    return found


def _merge_pair(base: Table, over: Table) -> Table:
    base, over = _without_aliases(base), _without_aliases(over)
    for one, other in _RIVALS:
        for chosen, displaced in ((one, other), (other, one)):
            if any(_has(over, key) for key in chosen):
                for key in filter(lambda key: _has(base, key), displaced):
                    base = with_value(base, key, ABSENT)
    for name in _STRUCTURED_FEATURES:
        base, over = _align_feature(base, over, ("features", name))
    for key in _case_blind_tables(over):
        if table_at(base, *key):
            base, over = _fold_names(base, key), _fold_names(over, key)
    return layer(base, over, sets=SETS)


def _has(table: Table, key: Key) -> bool:
    return lookup(table, *key) is not None


def _without_aliases(table: Table) -> Table:
    for section, alias, name in _ALIASES:
        if alias in (values := table_at(table, section)):
            table = with_value(table, (section, name), values.get(name, values[alias]))
            table = with_value(table, (section, alias), ABSENT)
    return table


def _align_feature(base: Table, over: Table, key: Key) -> tuple[Table, Table]:
    match lookup(base, *key), lookup(over, *key):
        case bool(enabled), dict():
            base = with_value(base, key, {"enabled": enabled})
        case dict(), bool(enabled):
            over = with_value(over, key, {"enabled": enabled})
    lower, upper = table_at(base, *key, "credentials"), table_at(over, *key, "credentials")
    claimed = {variable for entry in upper.values() for variable in _variables(entry)}
    for name, entry in lower.items():
        if not _variables(upper.get(name)) and claimed & _variables(entry):
            base = with_value(base, (*key, "credentials", name), ABSENT)
    return base, over


def _variables(credential: Any) -> set[str]:
    names = lookup(credential, "env")
    return set(map(str, names)) if isinstance(names, list) else set()


def _case_blind_tables(table: Table) -> list[Key]:
    keys: list[Key] = [
        ("shell_environment_policy", "filters"),
        ("application", "network", "domains"),
    ]
    keys += [("permissions", name, "network", "domains") for name in table_at(table, "permissions")]
    return [key for key in keys if table_at(table, *key)]


def _fold_names(table: Table, key: Key) -> Table:
    fold = _host if key[-1] == "domains" else str.lower
    return with_value(table, key, {fold(name): v for name, v in table_at(table, *key).items()})


def _host(pattern: str) -> str:
    host = pattern.strip()
    if host.startswith("[") and "]" in host:
        host = host[1 : host.index("]")]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    return host.lower().rstrip(".")
