"""JSON that another program wrote, and that mj may pass on to a harness."""

import json
from math import isfinite
from typing import Any

from mj.schema.documents import MAX_DEPTH


def decode(raw: bytes | str) -> Any:
    """None if it is not JSON in UTF-8, holds NaN or an infinity, or nests too deep to walk."""
    try:
        text = raw if isinstance(raw, str) else raw.decode("utf-8-sig")
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    is_shallow = text.count("{") + text.count("[") <= MAX_DEPTH
    return value if is_shallow or not _is_too_deep(value) else None


def _finite(written: str) -> float:
    if not isfinite(number := float(written)):
        raise ValueError
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _is_too_deep(value: Any) -> bool:
    level = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)
