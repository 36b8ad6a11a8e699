"""`mj shim`."""

import os
import shlex
import sys
from pathlib import Path

from mj.reconciler.programs import SHIM_HEADER, find_program, is_shim
from mj.reconciler.project import Project
from mj.schema.diagnostics import Rule, fault
from mj.schema.facts import Network
from mj.workflows.authoring.appending import rewrite
from mj.workflows.sessions import find_session


def write_shim(project: Project, name: str, path: Path | None, *, acp: bool) -> Path:
    """An executable that stands in for the harness's own, for an IDE's binary-path setting."""
    project.prepare_data()
    _, entry = find_session(project, name, Network.FAMILIAR)
    assert entry.compiled
    harness = entry.compiled.harness
    command = harness.acp_command[0] if acp or not harness.command else harness.command
    path = (path or project.folder / "shims" / name / command).absolute()
    if os.path.lexists(path) and not (os.path.isfile(path) and is_shim(str(path))):
        raise fault(Rule.REFUSED, f"{path} exists and is not a shim", "Choose another path.")
    # An IDE started from the desktop often lacks the shell's PATH.
    program = find_program(command, project.environ.get("PATH", ""))
    search_path = '"$PATH"' + (f":{shlex.quote(os.path.dirname(program))}" if program else "")
    # -P keeps the current directory, which is anyone's repository, off Python's import path.
    words = [sys.executable, "-P", "-m", "mj", "run", "-c", str(project.config.path)]
    words += ["--acp"] if acp or not harness.command else []
    script = (
        f"{SHIM_HEADER}export MJ_DATA_DIR={shlex.quote(str(project.data))} PATH={search_path}\n"
        f'exec {shlex.join([*words, name])} -- "$@"\n'
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    rewrite(path, os.fsencode(script), mode=0o755)
    return path
