"""Where a harness keeps the choices that a policy judges."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mj.schema.values import Key


class Host(str):
    """A name that comes from a URL, and so cannot be chosen freely."""


class Choice(NamedTuple):
    """Allowed if a pattern matches any of its names."""

    names: tuple[str, ...]
    key: Key = ()


class ChoiceForm(NamedTuple):
    """Keys are those of the settings, where `*` stands for any one name, and `[*]` for itself."""

    # The first is the session's own model.
    models: tuple[Key, ...] = ()
    model_variables: tuple[str, ...] = ()
    modes: tuple[Key, ...] = ()
    # The modes in which the harness runs any command, unasked.
    unguarded: tuple[str, ...] = ()

    # Options of its CLI: those whose value sets a key, and those that set one by themselves.
    options: Mapping[str, Key] = frozendict()
    switches: Mapping[str, tuple[Key, Any]] = frozendict()
    # Options that take KEY=VALUE, and those that bring in settings which mj does not read.
    assignments: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()
    opaque_variables: tuple[str, ...] = ()


def found_at(value: Any, pattern: Key, at: Key = ()) -> Iterator[tuple[Key, Any]]:
    if not pattern:
        yield at, value
    elif isinstance(value, dict):
        for name in value if pattern[0] == "*" else value.keys() & {pattern[0].strip("[]")}:
            yield from found_at(value[name], pattern[1:], (*at, name))


def host(url: Any) -> tuple[str, ...]:
    """Empty if there is no URL."""
    if not url or not isinstance(url, str):
        return ()
    try:
        # The harnesses end the host at a backslash, as browsers do.
        return (Host(urlsplit(url.replace("\\", "/")).hostname or "?"),)
    except ValueError:
        return ("?",)
