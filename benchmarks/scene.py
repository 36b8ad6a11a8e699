"""Seeded skills in a scratch folder, with mj, chezmoi and rsync each set up to copy them.

mj reads one home for each profile. chezmoi and rsync get a tree that is already laid out by
session, so each runs as one process with no template to render. That tree is made of hard links,
so they read no more distinct files than mj does. All three keep their state on the same disk.
"""

import base64
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support.sandbox import LOOPBACK_ONLY

TOOLS = Path(os.environ.get("MJ_TOOLS") or Path(__file__).parents[1] / ".tools").resolve() / "bin"
PROGRAMS = {
    "mj": Path(sys.executable).with_name("mj"),
    "chezmoi": TOOLS / "chezmoi",
    "rsync": TOOLS / "rsync",
    "rulesync": TOOLS / "rulesync",
    "ruler": TOOLS / "ruler",
}
SKILL = "skills/skill-0/SKILL.md"
# As the table names them. Each starts with its tool's name, and a tool's first one applies.
COMMANDS = {
    "mj apply": "mj apply --yes",
    "mj plan": "mj plan --check",
    "chezmoi apply": "chezmoi apply --force",
    "chezmoi status": "chezmoi status",
    "rsync -a; sync": "rsync -a --delete laid-out/ out/rsync/tree/ && sync -f out",
    "rsync -an --delete": "rsync -an --delete laid-out/ out/rsync/tree/",
    "rulesync generate --check": "cd rules && rulesync generate --check",
    "ruler apply --dry-run": "cd ruler && ruler apply --dry-run",
    'python -c "import typer"': f'{sys.executable} -c "import typer"',
}


class Run(NamedTuple):
    ms: float
    peak_mb: float
    # Nanoseconds since the epoch.
    began: int


def login(generation):
    """A made-up Codex login that is far from its expiry."""

    def token(**claims):
        return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}.made-up"

    tokens = {
        "id_token": token(sub="user-1", email="work@example.test"),
        "access_token": token(exp=4102444800, generation=generation),
        "refresh_token": f"made-up-{generation}",
    }
    return json.dumps({"auth_mode": "chatgpt", "tokens": tokens})


class Shell:
    """A scratch HOME with an empty environment, and only the tools on PATH."""

    def __init__(self, root):
        self.root, self.out = root, root / "out"
        self.env = {
            "HOME": str(root),
            "PATH": f"{root}/bin",
            "LANG": "C.UTF-8",
            "MJ_CONFIG_DIR": str(root),
            "MJ_DATA_DIR": str(self.out / "mj/tree"),
            **LOOPBACK_ONLY,
        }
        (root / "bin").mkdir()
        for name, program in (PROGRAMS | {n: shutil.which(n) for n in ("sync", "true")}).items():
            (root / "bin" / name).symlink_to(program)

    def run(self, name):
        """Time a whole process: one of COMMANDS, or any other command line."""
        os.sync()
        with tempfile.TemporaryFile() as output:
            began, started = time.time_ns(), time.perf_counter()
            process = subprocess.Popen(
                COMMANDS.get(name, name),
                shell=True,
                env=self.env,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
            elapsed = time.perf_counter() - started
            if process.returncode:
                output.seek(0)
                sys.exit(f"`{name}` failed:\n{output.read().decode()}")
        return Run(elapsed * 1000, usage.ru_maxrss * 1024 / 1e6, began)

    def launch(self, command):
        """Time `command` until it has started `codex`, a stand-in that notes the time."""
        harness = self.root / "bin/codex"
        harness.write_text(f"#!/bin/sh\nexec {shutil.which('date')} +%s%N > started\n")
        harness.chmod(0o755)

        def until_started(command):
            run = self.run(command)
            return run._replace(ms=(int((self.root / "started").read_text()) - run.began) / 1e6)

        through = until_started(command)
        return through._replace(ms=through.ms - until_started("codex").ms)


class Scene(Shell):
    def __init__(self, root, profiles, sessions, files, seed):
        """`sessions` and `files` are for each profile. `seed(home, files)` writes its skills."""
        super().__init__(root)
        # From each session to its profile's home.
        self.homes, config = {}, ""
        for name in (f"p{number}" for number in range(profiles)):
            seed(home := root / name, files)
            (home / "auth.json").write_text(login(0))
            config += f'[profiles.{name}]\nkind = "codex"\nhome = "{name}"\n'
            if sessions > 1:
                config += f'[sessions.{name}s]\nprofile = "{name}"\ncount = {sessions - 1}\n'
            self.homes |= dict.fromkeys([name, *(f"{name}s-{n}" for n in range(1, sessions))], home)
        (root / "config.toml").write_text(config)
        for session, home in self.homes.items():
            laid_out = root / "laid-out" / session / "skills"
            shutil.copytree(home / "skills", laid_out, copy_function=os.link)
        (root / ".config/chezmoi").mkdir(parents=True)
        settings = {
            "sourceDir": str(root / "laid-out"),
            "destDir": str(self.out / "chezmoi/tree"),
            "persistentState": str(self.out / "chezmoi/state.boltdb"),
        }
        (root / ".config/chezmoi/chezmoi.json").write_text(json.dumps(settings))
        self.edits = self.rotations = 0
        # From each tool to the number of edits that its tree has.
        self.applied = {}
        for tool in PROGRAMS:
            self.out.joinpath(tool, "tree").mkdir(parents=True)

    def clear(self, tool):
        """Move the tool's tree and state away. Deleting them would slow the next tool's writes."""
        self.applied.pop(tool, None)
        self.out.joinpath(tool).rename(tempfile.mkdtemp(dir=self.root))
        self.out.joinpath(tool, "tree").mkdir(parents=True)

    def edit(self, skills=1):
        """In place, which changes the hard links too. Returns the first one's new text."""
        self.edits += 1
        for number in range(skills):
            with (self.root / f"p0/skills/skill-{number}/SKILL.md").open("a") as file:
                file.write(f"Edit {self.edits}.\n")
        return (self.root / "p0" / SKILL).read_text()

    def bring_up_to_date(self, *tools):
        for tool in tools:
            if self.applied.get(tool) != self.edits:
                self.run(next(name for name in COMMANDS if name.startswith(tool)))
                self.check(tool)

    def check(self, tool):
        """Stop unless the tool has given every session exactly its profile's skills."""
        wanted = {home: _tree(home / "skills") for home in set(self.homes.values())}
        for session, home in self.homes.items():
            found = _tree(self.staged(session, tool) / "skills")
            found.pop("/mj/SKILL.md", None)
            if found != wanted[home]:
                sys.exit(f"{tool} did not give {session} the skills of {home}")
        self.applied[tool] = self.edits

    def staged(self, session, tool="mj"):
        inner = f"default/homes/{session}/codex" if tool == "mj" else session
        return self.out / tool / "tree" / inner


class Bench:
    def __init__(self, root, repeat):
        self.root, self.repeat, self._scenes = root, repeat, {}

    def scene(self, profiles=1, sessions=50, files=400, seed=None):
        """Rows that ask for the same size share it."""
        if (size := (profiles, sessions, files, seed or seed_skills)) not in self._scenes:
            self._scenes[size] = Scene(Path(tempfile.mkdtemp(dir=self.root)), *size)
        return self._scenes[size]


def seed_skills(home, files):
    """Skills of ten files each, of 0.2 to 4 kB."""
    chance = random.Random(home.name)
    for number in range(files):
        skill, part = divmod(number, 10)
        path = home / f"skills/skill-{skill}" / (f"references/{part}.md" if part else "SKILL.md")
        path.parent.mkdir(parents=True, exist_ok=True)
        body = chance.randbytes(chance.randrange(100, 2000)).hex()
        path.write_text(f"---\nname: skill-{skill}\ndescription: Seeded.\n---\n{body}\n")


def _tree(root):
    found, start = {}, len(str(root))
    for folder, _, names in os.walk(root):
        for name in names:
            with open(path := f"{folder}/{name}", "rb", buffering=0) as file:
                found[path[start:]] = [*map(hash, iter(partial(file.read, 1 << 16), b""))]
    return found
