"""Lets mj run inside a session without taking that session's variables for its own."""

import json
from collections.abc import Mapping

from mj.schema.masking import is_credential_name

_RECORD = "MJ_OUTER_ENVIRONMENT"
_KEPT = ("MJ_CONFIG_DIR", "MJ_CONFIG_FILE", "MJ_DATA_DIR")


def record(outer: Mapping[str, str], inner: Mapping[str, str], own: set[str]) -> dict[str, str]:
    """The variable from which `outside` recovers `outer`. It holds no secret."""
    replaced = {
        name: outer.get(name) if _is_plain(name) else None
        for name, value in inner.items()
        if outer.get(name) != value and name not in _KEPT
    }
    exported = sorted(name for name in own - replaced.keys() if not _is_plain(name))
    return {_RECORD: json.dumps({"replaced": replaced, "exported": exported})}


def outside(environ: Mapping[str, str]) -> tuple[dict[str, str], frozenset[str]]:
    """The environment as it was outside any session.

    Also the secrets that the user exported for the outer session, which go on only if asked for.
    """
    try:
        noted = json.loads(environ[_RECORD])
        restored = {**environ, **noted["replaced"], _RECORD: None}
        exported = frozenset(noted["exported"])
    except KeyError, TypeError, ValueError:
        return dict(environ), frozenset()
    return {name: value for name, value in restored.items() if isinstance(value, str)}, exported


def _is_plain(name: str) -> bool:
    located = name.endswith(("PATH", "HOME", "_DIR")) or name in ("LANG", "TZ", "TERM", "USER")
    return located and not is_credential_name(name)
