"""The far end of a connection: runs this package's functions for the mj at the other end.

Requests are pickles, since the host trusts its user. Replies are JSON, since nobody trusts a host.
"""

from __future__ import annotations

import base64
import errno
import json
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .safe import failure

# No path holds a NUL, so an object with this key can only stand for bytes.
BYTES = "\0"
_REPLY_BYTES = 32 << 20
# A connection can be cut without this end hearing of it. Its locks must not outlast that for long.
_SILENCE_SECONDS = 300

_held: dict[int, tuple[AbstractContextManager[Any], Any]] = {}


def answer(request: bytes) -> str:
    """[failure, result] for each call, or for as many as fit in one reply."""
    signal.alarm(0)
    function, calls = pickle.loads(request)
    replies, size = [], 0
    for arguments in calls:
        try:
            reply = [None, function(*arguments)]
        except OSError as error:
            reply = [failure(error), None]
        except Exception as error:  # Its text could quote a secret.
            reply = [(errno.EIO, f"mj failed there with {type(error).__name__}", None), None]
        replies.append(json.dumps(reply, default=_as_text))
        if (size := size + len(replies[-1])) > _REPLY_BYTES:
            break
    signal.alarm(_SILENCE_SECONDS if _held else 0)
    return f"[{','.join(replies)}]"


def _as_text(value: bytes) -> dict[str, str]:
    return {BYTES: base64.b64encode(value).decode()}


def greet() -> tuple[tuple[int, int], str]:
    """The version of Python, and the user's home directory."""
    return (sys.version_info[0], sys.version_info[1]), os.path.realpath(os.path.expanduser("~"))


def enter(
    number: int, function: Callable[..., AbstractContextManager[Any]], arguments: tuple[Any, ...]
) -> None:
    manager = function(*arguments)
    _held[number] = manager, manager.__enter__()


def held(number: int) -> Any:
    return _held[number][1]


def leave(number: int) -> None:
    if number in _held:
        _held.pop(number)[0].__exit__(None, None, None)
