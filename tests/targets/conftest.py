"""Real sshd, real Codex and moto's server, all on loopback. Run these under scripts/offline."""

import fcntl
import threading
from contextlib import contextmanager

import pytest

from tests.support.batch import fill
from tests.support.live import codex_login
from tests.targets.sshd import PYTHON39, Network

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


@pytest.fixture
def network(box):
    assert PYTHON39.exists(), "Run `scripts/install-tools python39`."
    yield (network := Network(box, PYTHON39, quick=True))
    network.close()


@pytest.fixture
def far(box, network):
    return network.add("far", box.root / "far")


@pytest.fixture
def source(box):
    files = {"AGENTS.md": "old\n", "skills/a/SKILL.md": "a", "auth.json": codex_login(1)}
    return fill(box.home / "work", files)


@pytest.fixture
def home(box, far, source):
    """The applied home of the session `there`, on the host `far`."""
    box.config(PROFILE + session("there", "far") + far.tables)
    box.apply()
    return box.staged("there")
