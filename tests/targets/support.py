"""What the tests of targets share."""

import fcntl
import threading
from contextlib import contextmanager

import pytest

PROFILE = '[profiles.work]\nkind = "codex"\nhome = "~/work"\n'


def session(name, target, count=None):
    counted = f"count = {count}\n" if count else ""
    return f'[sessions.{name}]\nprofile = "work"\ntarget = "{target}"\n{counted}'


def actions(reply):
    return sorted((row["id"], row["target"], row["action"]) for row in reply["sessions"])


def codes(reply):
    return sorted({found["code"] for found in reply["diagnostics"]})


@contextmanager
def held_for(seconds, path):
    with open(path, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (release := threading.Timer(seconds, fcntl.flock, (lock, fcntl.LOCK_UN))).start()
        yield
        release.join()


TOKEN = "made-up-github-token"


everywhere = pytest.mark.parametrize("machine", ["local", "far"])
