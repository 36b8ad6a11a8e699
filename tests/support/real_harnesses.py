"""Fixtures with the real harnesses as judges, for the tests that are marked `harnesses`.

A test that takes a harness fixture runs twice with the same expectations: once with the harness
started directly in its original home, and once through `mj run` in the staged home.
"""

import socket

import pytest

from tests.support.agents import PROGRAMS, Claude, Codex, Kimi, OpenCode
from tests.support.paths import TOOLS


def pytest_runtest_setup(item):
    """A test that cannot have what its marker stands for fails, and is never skipped."""
    if not any(map(item.get_closest_marker, ("harnesses", "targets"))):
        return
    if missing := [name for name in PROGRAMS if not (TOOLS / name).exists()]:
        pytest.fail(f"{TOOLS} lacks {missing}: run scripts/install-tools harnesses", pytrace=False)
    if found := {name for _, name in socket.if_nameindex()} - {"lo"}:
        pytest.fail(f"found network devices {found}: run under scripts/offline", pytrace=False)


@pytest.fixture(params=["original", "staged"])
def staged(request):
    """Which side runs. A test of something that only mj does is marked `only_staged`."""
    return request.param == "staged"


@pytest.fixture
def codex(box, provider, staged):
    return Codex(box, provider, staged)


@pytest.fixture
def claude(box, provider, staged):
    return Claude(box, provider, staged)


@pytest.fixture
def opencode(box, provider, staged):
    return OpenCode(box, provider, staged)


@pytest.fixture
def kimi(box, provider, staged):
    return Kimi(box, provider, staged)
