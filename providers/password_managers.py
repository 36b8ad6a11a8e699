"""Runs the commands of secrets.toml."""

import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
lazy import subprocess

from mj.schema.diagnostics import Fault, Rule, fault
from mj.schema.locations import user_home
from mj.schema.secrets import Command
lazy from mj.providers import git

# Long enough for a person to unlock a vault.
_SECONDS = 120
# For the whole process, so that nobody is asked twice.
_printed: dict[Command, str] = {}
_one_at_a_time = threading.Lock()


class CommandRunner:
    """Serves one pass. A command that fails is not tried again until the next."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._tracked: dict[Path, bool] = {}
        self._failed: dict[Command, Fault] = {}

    def check(self, command: Command) -> None:
        if command.source.path.stat().st_mode & 0o022:
            cause = f"other users can write {command.source.path.name}, so no command is run"
            remedy = "Run `mj doctor --fix`, which sets its mode to 600."
            raise fault(Rule.SECRET_UNSET, cause, remedy, command.source.place(command.name))
        if (path := command.source.path) not in self._tracked:
            self._tracked[path] = git.tracks(path, self._environ)
        if self._tracked[path]:
            cause = f"git tracks {path.name}, so its commands could be anyone's, and none is run"
            remedy = f"Take it out with `git rm --cached {path.name}`, and ignore it."
            raise fault(
                Rule.TRACKED_PRIVATE_FILE, cause, remedy, command.source.place(command.name)
            )

    def run(self, command: Command) -> str:
        with _one_at_a_time:
            if command in self._failed:
                raise self._failed[command]
            if command not in _printed:
                try:
                    _printed[command] = self._output(command)
                except Fault as failure:
                    self._failed[command] = failure
                    raise
            return _printed[command]

    def _output(self, command: Command) -> str:
        program, *arguments = command.argv
        program = re.sub("^~(?=/)", lambda _: str(user_home(self._environ)), program)
        reading, writing = os.pipe()
        try:
            with open(reading, "rb") as printed, open(writing, "wb") as pipe:
                done = subprocess.run(
                    [program, *arguments],
                    env=self._environ,
                    # The current directory may be anyone's repository.
                    cwd=command.source.path.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=subprocess.DEVNULL,
                    timeout=_SECONDS,
                )
                # Not to its end: an agent that the command leaves running may hold the pipe open.
                os.set_blocking(reading, False)
                value = os.fsdecode(printed.read() or b"").rstrip("\r\n")
            if done.returncode == 0 and value.strip() and "\0" not in value:
                return value
            problem = (
                f"ended with status {done.returncode}" if done.returncode else "printed no secret"
            )
        except OSError as error:
            problem = f"cannot be started: {error.strerror}"
        except subprocess.TimeoutExpired:
            problem = f"did not finish in {_SECONDS} s"
        remedy = "Run it by hand to see why. mj shows none of its output, and uses no shell."
        place = command.source.place(command.name)
        raise fault(Rule.SECRET_UNSET, f"the command for {command.name} {problem}", remedy, place)
