"""The real harnesses as judges. Run these tests under scripts/offline.

A test that takes a harness fixture runs twice with the same expectations: once with the harness
started directly in its original home, and once through `mj run` in the staged home.
"""

import os
import socket
from pathlib import Path

import pytest

from tests.harnesses.agents import Claude, Codex, Kimi, OpenCode
from tests.support.provider import Provider

TOOLS = Path(os.environ.get("MJ_TOOLS") or Path(__file__).parents[2] / ".tools").resolve() / "bin"
PROGRAMS = ("codex", "claude", "opencode", "kimi", "node", "codex-acp", "claude-agent-acp")


@pytest.fixture(scope="session", autouse=True)
def _installed_and_offline():
    if missing := [name for name in PROGRAMS if not (TOOLS / name).exists()]:
        pytest.fail(f"{TOOLS} lacks {missing}: run scripts/install-tools harnesses", pytrace=False)
    if found := {name for _, name in socket.if_nameindex()} - {"lo"}:
        pytest.fail(f"found network devices {found}: run under scripts/offline", pytrace=False)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def box(box, provider):
    for name in PROGRAMS:
        (box.bin / name).symlink_to(TOOLS / name)
    box.env |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{provider.url}/oauth/token",
        "DISABLE_AUTOUPDATER": "1",
        "DO_NOT_TRACK": "1",
        "KIMI_CODE_NO_AUTO_UPDATE": "1",
        "KIMI_DISABLE_TELEMETRY": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
    }
    return box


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
