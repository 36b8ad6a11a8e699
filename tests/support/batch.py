"""Many profiles in one config, so that one mj process answers many cases."""

import json
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.support.sandbox import write

MANAGED = "skills/mj/SKILL.md"
CHATGPT_LOGIN = {
    "auth_mode": "chatgpt",
    "tokens": {"access_token": "access-1", "refresh_token": "refresh-1", "account_id": "team"},
    "last_refresh": "2099-01-01T00:00:00Z",
}
CLAUDE_LOGIN = {
    "claudeAiOauth": {"accessToken": "access-1", "refreshToken": "refresh-1", "expiresAt": 4e12}
}


def each(cases):
    """Runs a test once for each name of a table of cases."""
    return pytest.mark.parametrize("name", cases)


def cases(names, **table):
    """Parametrize with one named row per keyword."""
    return pytest.mark.parametrize(names, list(table.values()), ids=list(table))


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write(folder / path, content)
    return folder


def tree(folder):
    """Each file below `folder`, with its bytes. mj's own skill is left out."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.match(MANAGED))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def load(path):
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_text())


def line_at(diagnostic):
    return Path(diagnostic["file"]).read_text().split("\n")[diagnostic["line"] - 1].strip()


def variables(output):
    """The output of `env`, as a dict."""
    return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)


class Batch:
    def __init__(self, box):
        self.box = box
        self.text = ""
        self.homes = {}

    def add(self, name, kind, table="", home=None, files=None):
        """Declare a profile whose home holds `home`, and whose `files` folder holds `files`."""
        self.homes[name] = fill(self.box.home / name / kind, home or {})
        self.text += f'[profiles.{name}]\nkind = "{kind}"\nhome = "~/{name}/{kind}"\n'
        if files is not None:
            fill(self.box.repo / name, files)
            self.text += f'files = "{name}"\n'
        self.declare(table)
        return self.homes[name]

    def declare(self, text):
        self.text += textwrap.dedent(text) + "\n"
        self.box.config(self.text)

    def apply(self, *args, status=None, **options):
        done = self.box.apply("--json", *args, status=status, **options)
        self.output = done.stdout + done.stderr
        self.report = json.loads(done.stdout)
        self.actions = {row["id"]: row["action"] for row in self.report["sessions"]}
        return self

    def staged(self, name):
        return self.box.data / "default/homes" / name / self.homes[name].name

    def diagnostics(self, name):
        return [found for found in self.report["diagnostics"] if found["profile"] == name]

    def codes(self, name):
        return [found["code"] for found in self.diagnostics(name)]

    def environment(self, name, **options):
        return variables(self.box.mj("exec", name, "--", "env", **options).stdout)

    def blocked(self, name, code):
        """The one diagnostic of a profile for which nothing was written."""
        assert self.codes(name) == [code], self.diagnostics(name)
        assert self.actions[name] == "blocked"
        assert not (self.box.data / "default/homes" / name).exists()
        return self.diagnostics(name)[0]
