"""The profile `work` with three sessions, on a machine whose only issuer is the mock."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import tomlkit
from typer.testing import CliRunner

from mj.cli.main import build_app
from mj.reconciler.logins.sync import Logins
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from tests.support.paths import MJ

SESSIONS = ("work", "s-1", "s-2")
APP = build_app()


def each(*formats):
    return pytest.mark.parametrize("form", formats, ids=lambda form: form.__name__)


def codes(reply):
    return sorted({found["code"] for found in reply["diagnostics"]})


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def with_prelude(code):
    """The command for an mj that runs `code` first."""
    return sys.executable, "-c", f"{textwrap.dedent(code)}\nfrom mj.cli.main import main\nmain()"


@contextmanager
def background(box, *arguments, program=(MJ,)):
    command = [*program, *map(str, arguments)]
    with subprocess.Popen(command, env=box.env, cwd=box.cwd, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


class World:
    def __init__(self, box, form):
        self.box = box
        self.form = form
        self.home = self.new_home("work")
        self.profile = {"kind": form.kind, "home": str(self.home.folder)}
        self.config = {
            "profiles": {"work": self.profile},
            "sessions": {"s": {"profile": "work", "count": 2}},
        }
        self.sessions = [self.staged(name) for name in SESSIONS]
        self.first, self.second, self.third = self.sessions

    def new_home(self, name):
        (folder := self.box.home / name / self.form.kind).mkdir(parents=True)
        return self.form(folder)

    def staged(self, session, project="default"):
        return self.form(self.box.data / project / "homes" / session / self.form.kind)

    def declare(self):
        self.box.config(tomlkit.dumps(self.config))

    def mj(self, *arguments, status=0):
        """A command's JSON reply. It runs in this process, which saves starting Python."""
        self.declare()
        with patch.dict(os.environ, self.box.env, clear=True):
            done = CliRunner().invoke(APP, [*arguments, "--json"], catch_exceptions=False)
        assert status in (None, done.exit_code), done.output
        assert "made-up-refresh" not in done.output
        return json.loads(done.stdout)

    def apply(self, *arguments, status=0):
        return self.mj("apply", "--yes", *arguments, status=status)

    def launch(self, *options, session="work"):
        self.declare()
        done = self.box.mj("exec", session, *options, "--", "true")
        assert "made-up-refresh" not in done.stdout + done.stderr
        return done

    def renew(self, later=0):
        """The pass over the logins that precedes a launch, `later` seconds from now."""
        self.declare()
        project = Project.open(None, self.box.env)
        survey, now = Survey(project).compile(), time.time
        with (
            patch.dict(os.environ, self.box.env, clear=True),
            patch("time.time", lambda: now() + later),
        ):
            report = Logins(project).sync(survey.claims(survey.plan()), renew=True)
        assert "made-up-refresh" not in str(report)
        return sorted({found.rule.code for found in report.diagnostics})

    def logins(self, status=0):
        return {row["id"]: row["logins"] for row in self.mj("status", status=status)["sessions"]}

    def states(self, status=0):
        logins = self.logins(status)
        return [found["state"] for name in SESSIONS for found in logins[name]]

    def everywhere(self, tokens):
        return self.home.holds(tokens) and all(copy.follows(tokens) for copy in self.sessions)

    def set_aside(self):
        return "".join(path.read_text() for path in self.box.data.glob(".user/aside/*"))
