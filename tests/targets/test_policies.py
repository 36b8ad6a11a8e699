"""`yolo`, pinned programs and least versions on an SSH host."""

import json
import tomllib

import pytest
import tomlkit

from mj.reconciler.host.runtimes import remove
from tests.logins.world import background
from tests.runtimes.support import GROK
from tests.support.agents import PROGRAMS, Claude, Codex
from tests.support.live import until
from tests.support.paths import TOOLS
from tests.support.registry import program, tarball
from tests.support.sandbox import write
from tests.targets.support import PROFILE, session

pytestmark = pytest.mark.targets


@pytest.fixture
def declare(box, far):
    for name in PROGRAMS:
        (far.login_bin / name).symlink_to(TOOLS / name)

    def declare(profile, permissions):
        config = tomllib.loads(session("there", "far") + far.tables)
        config["targets"]["far"]["permissions"] = permissions
        box.config(tomlkit.dumps(config | {"profiles": {"work": profile}}))

    return declare


@pytest.mark.parametrize(
    "own", ['sandbox_mode = "read-only"', 'default_permissions = ":read-only"']
)
def test_codex_writes_outside_its_workspace_only_under_yolo(box, far, provider, declare, own):
    (codex := Codex(box, provider, True)).configure(own)
    for permissions in ("guardian", "yolo"):
        declare(codex.profile, permissions)
        if permissions == "yolo":
            assert "mj apply there" in box.mj("run", "there", status=1).stderr
        box.apply()
        codex.will_call(cmd=f"echo > {far.home}/made")
        box.mj("run", "there", "--", *codex.prompt)
        assert (far.home / "made").exists() == (permissions == "yolo")
    assert "disposable" not in json.dumps(codex.model_requests())


def test_claude_bypasses_permissions_only_under_yolo(box, provider, declare):
    claude = Claude(box, provider, True)
    # The tests may run as root, to whom Claude Code refuses the mode outside a sandbox.
    environment = {"ANTHROPIC_BASE_URL": provider.url, "IS_SANDBOX": "1"}
    environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    for permissions in ("guardian", "yolo"):
        declare(claude.profile | {"environment": environment}, permissions)
        box.apply()
        events = "--output-format", "stream-json", "--verbose"
        lines = box.mj("run", "there", "--", *claude.prompt, *events).stdout.splitlines()
        start = next(event for event in map(json.loads, lines) if event.get("subtype") == "init")
        assert (start["permissionMode"] == "bypassPermissions") == (permissions == "yolo")


def test_a_pinned_program_is_installed_there_once_and_leased(box, far, registry):
    write(far.login_bin / "grok", program("on path"), 0o755)
    # Large enough to travel in pieces.
    archive = tarball({"padding": bytes(5 << 20), "grok": program("pinned")})
    box.config(GROK + registry.download(archive) + session("there", "far") + far.tables)
    box.mj("apply", "--yes", "there")
    assert "offline" in box.mj("run", "there", "--offline", status=1).stderr
    assert box.mj("run", "there").stdout == "pinned\n"
    assert box.mj("run", "there", "--offline").stdout == "pinned\n"
    assert len(registry.requests) == 1
    assert not (box.data / ".user/runtimes").exists()

    (entry,) = (far.home / ".local/share/mj/.sites/.runtimes").iterdir()
    with background(box, "exec", "there", "--", "sh", "-c", 'touch "$HOME/started"; sleep 60'):
        until((far.home / "started").exists)
        assert not remove(str(entry))
    until(lambda: remove(str(entry)))


def test_a_download_with_another_hash_is_refused_there(box, far, registry):
    box.config(GROK + registry.download(program("pinned")) + session("there", "far") + far.tables)
    registry.files = dict.fromkeys(registry.files, program("other").encode())
    box.mj("apply", "--yes", "there")
    assert "does not have the `sha256`" in box.mj("run", "there", status=1).stderr
    assert not [
        path
        for path in far.home.rglob("*")
        if path.name.startswith(("inst", "arri")) and path.is_dir()
    ]


@pytest.mark.parametrize(
    ("here", "there", "refusal"),
    [("1.0", "2.1", None), ("3.0", "1.9", "this one is 1.9"), ("3.0", "", "does not tell")],
)
def test_the_least_version_is_asked_of_the_host(box, far, source, here, there, refusal):
    write(box.bin / "codex", f"#!/bin/sh\necho {here}", 0o755)
    write(far.login_bin / "codex", f"#!/bin/sh\necho {there}", 0o755)
    box.config(
        PROFILE + session("there", "far") + far.tables + '[policy]\nmin_versions.codex = "2"'
    )
    box.mj("apply", "--yes", "there")
    assert (refusal or "mj: there") in box.mj("run", "there", status=int(bool(refusal))).stderr
