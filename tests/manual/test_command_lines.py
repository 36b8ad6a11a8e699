"""Every `mj ...` in the manual is run, in code blocks and in prose alike."""

import re
import shlex
import shutil
import subprocess

import pytest

from tests.manual.pages import PAGES, add_codex, tokens
from tests.support.acp_agent import StandIn
from tests.support.batch import CLAUDE_LOGIN
from tests.support.paths import MJ
from tests.support.sandbox import Sandbox, write

# These are followed from top to bottom, so only their prose is left to check.
FOLLOWED = ("getting-started", "leaving")
CONFIG = """
    default_profile = "work"
    profiles.work = { kind = "codex", home = "~/.codex" }
    profiles.codex = { kind = "codex", home = "~/.codex" }
    profiles.personal = { kind = "claude", home = "~/.claude" }
    sessions = { build.profile = "work", boxed.profile = "work" }
    acp.servers = [{ id = "custom:company", command = "codex-acp" }]
"""
PLACEHOLDERS = {
    **dict.fromkeys(("SESSION", "PROFILE", "ID", "SLOWEST", "A"), "work"),
    "B": "personal",
    "C": "codex",
    "CMD": "true",
    "DIR": ".",
    "REV": "HEAD",
    "GIT_URL": "../origin -c ../second-machine",
}
# Prose often leaves out what a command requires.
IN_FULL = {
    **{name: f"{name} work" for name in ("adopt", "explain", "export", "import", "shim")},
    "close": "close spike",
    "close work": "close spike",
    "login": "login work",
    "models": "models --yes",
    "diff": "diff HEAD",
    "exec": "exec work -- true",
}
# What a scratch home cannot do, and the code with which mj says so once it has taken the arguments.
REFUSED = {
    "harness install work": "MJ603",  # There is no npm.
    "lock --update work": "MJ603",
    "login work": "MJ606",  # Nobody signs in.
    "review HEAD": "MJ902",  # The stand-ins cannot review.
}


def command_lines(page):
    for token in tokens(page.read_text()):
        is_shell = token.type == "fence" and token.info in ("", "sh", "console")
        if token.type == "code_inline" or (is_shell and page.stem not in FOLLOWED):
            yield from re.findall(r"^(?:\$ )?mj ([^#>|\n]+)", token.content, re.M)


def runnable(line):
    """Optional parts are left out, and placeholders filled in."""
    line = re.sub(r"\[.*\]|(?<=[A-Z])\.\.\.", "", line)
    line = " ".join(re.sub(r"\b[A-Z_]+\b", lambda w: PLACEHOLDERS.get(w[0], w[0]), line).split())
    return IN_FULL.get(line, line)


LINES = sorted({runnable(line) for page in PAGES for line in command_lines(page)})
# A fork has all of mj imported, and would hide a command that cannot import what it needs.
NEVER_FORKED = {line.split()[0]: line for line in LINES}.values()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("manual"))
    box.env["SHELL"] = "/bin/bash"
    add_codex(box)
    write(box.home / ".claude/.credentials.json", CLAUDE_LOGIN, 0o600)
    for program in ("codex", "claude"):
        (box.bin / program).symlink_to("true")
    for program in ("codex-acp", "claude-agent-acp"):
        StandIn(box, program)
    box.config(CONFIG)
    write(box.repo / ".gitignore", "secrets.toml\nconfig.local.toml\nclaude-oauth-token\n")
    script = """
        git init -b main && git add . && git -c user.name=t -c user.email=t@example.test commit -m x
        git clone --bare . ../origin && git remote add origin ../origin
        git fetch && git branch -u origin/main
    """
    box.run("sh", "-ec", script, cwd=box.repo)
    box.apply()
    box.mj("new", "spike")
    box.cwd = box.repo
    return box, shutil.copytree(box.root, tmp_path_factory.mktemp("copy") / "root", symlinks=True)


@pytest.fixture
def box(prepared):
    """The state records its paths, so each test gets it back in the same place."""
    box, copy = prepared
    shutil.rmtree(box.root)
    shutil.copytree(copy, box.root, symlinks=True)
    return box


def watch_briefly(box, words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([MJ, *words], env=box.env, cwd=box.cwd, **pipes) as watcher:
        first = watcher.stdout.readline()
        watcher.terminate()
        output = first + watcher.stdout.read()
    assert watcher.returncode == 0, output


def test_lines_are_found_in_blocks_and_in_prose():
    assert {'run work -- exec "fix the build"', "usage --period weekly", "gc --lost"} <= {*LINES}


@pytest.mark.parametrize("line", LINES)
def test_command_line_runs(box, line):
    words, box.forks = shlex.split(line), Sandbox.forks and line not in NEVER_FORKED
    if words[0] == "watch":
        watch_briefly(box, words)
    elif code := REFUSED.get(line):
        done = box.mj(*words, status=1)
        assert code in done.stdout + done.stderr
    else:
        box.mj(*words)
