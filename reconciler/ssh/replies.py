"""Reads a host's reply, and holds it to the return type of the function that was called.

Strict pydantic takes an array for a tuple only in its own JSON parser, and that refuses the lone
surrogates that stand for the bytes of a file name.
"""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import NoneType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from mj.reconciler.host.safe import Failure
from mj.reconciler.host.serve import BYTES

_MAX_TEXT = 300
# JSON can spell these, though no file name, database or terminal takes them.
_NO_TEXT = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_hints = cache(get_type_hints)


def read(reply: str, function: Callable[..., object]) -> list[Any]:
    """A result or an OSError for each call that was answered. Raises ValueError."""
    try:
        pairs = json.loads(reply, object_hook=_as_bytes)
        return [
            _error(_conform(failure, Failure))
            if failure is not None
            else _conform(result, _hints(function)["return"])
            for failure, result in _conform(pairs, list[tuple[Any, Any]])
        ]
    except RecursionError:
        raise ValueError from None


def _error(failure: Failure) -> OSError:
    number, text, path = failure
    return OSError(number, text[:_MAX_TEXT], path)


def _as_bytes(table: dict[str, Any]) -> object:
    return base64.b64decode(_conform(table[BYTES], str)) if BYTES in table else table


def _text(value: str) -> str:
    return value if value.isascii() else _NO_TEXT.sub("\ufffd", value)


def _conform(value: Any, kind: Any) -> Any:
    if kind is Any or (type(value) is kind and kind in (bytes, bool, NoneType)):
        return value
    if type(value) is kind is str:
        return _text(value)
    if type(value) is kind and kind in (int, float) and abs(value) < 2**64:
        return value
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Union:
        for part in parts:
            with suppress(ValueError):
                return _conform(value, part)
    elif isinstance(value, list) and origin is list:
        return [_conform(item, parts[0]) for item in value]
    elif isinstance(value, list) and origin is tuple:
        return tuple(_conform(item, part) for item, part in zip(value, parts, strict=True))
    elif isinstance(value, dict) and origin is dict:
        return {_text(name): _conform(item, parts[1]) for name, item in value.items()}
    elif isinstance(value, dict) and is_typeddict(kind) and value.keys() == _hints(kind).keys():
        return {name: _conform(value[name], part) for name, part in _hints(kind).items()}
    raise ValueError
