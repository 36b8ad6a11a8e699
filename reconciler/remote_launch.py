"""Starts a session's process on an SSH host. Its variables go there through mj's own connection."""

import inspect
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mj.reconciler.host import commands, supervisor
from mj.reconciler.host.supervisor import Command
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.schema.diagnostics import Fault, Rule, fault, has_errors

# One line with no quote mark of the shell's, which may be any. The alarm ends a wait for nobody.
_STUB = (
    "import json,signal,sys;signal.alarm(60);order=json.load(open(sys.argv[1]));"
    'exec(order["code"]);sys.exit(supervise(order["command"]))'
)


def command(
    project: Project, entry: SessionPlan, arguments: Sequence[str], *, harness: bool, acp: bool
) -> Command:
    """Nothing of the caller's environment is in it but what the profile refers to."""
    assert entry.compiled
    sites, desired, agent = project.sites, entry.compiled.desired, entry.compiled.harness
    host = sites.remote(entry.site)
    # The settings of a project on the host cannot be checked from here.
    launch = agent.launch(desired, Path(sites.path(project.home(entry.home))), Path(os.devnull))
    if has_errors(launch.diagnostics):
        raise Fault(*launch.diagnostics)
    variables = desired.launch_variables() | launch.variables | {"MJ_SESSION_ID": entry.id}
    if "PATH" not in variables:
        variables["PATH"] = host.call(commands.login_path, None)
    if harness and not acp and not agent.command:
        cause = f"the home of {agent.title} serves only its ACP server"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Pass --acp, from an editor that speaks ACP.")
    own = agent.acp_command if acp or not agent.command else (agent.command,)
    name, *rest = [*(own if harness else ()), *arguments]
    if os.path.basename(name) == agent.command and os.isatty(0):
        rest[:0] = agent.terminal_arguments
    cwd = os.path.join(host.user_home, host.machine.workspace_prefix.removeprefix("~/"), entry.id)
    if not (program := host.call(commands.which, name, variables["PATH"], cwd)):
        remedy = "Install it there, where a login shell finds it."
        raise fault(Rule.CANNOT_LAUNCH, f"`{name}` is not on PATH on `{host.name}`", remedy)
    return {
        "argv": [program, *rest],
        "cwd": cwd,
        "variables": variables,
        "removed": sorted(desired.removed),
        "lease": f"{sites.path(project.work(entry.home))}/lease",
    }


def import_logins(project: Project, entry: SessionPlan, started: Command) -> None:
    """Have the harness make its database of logins, which only it knows how to do."""
    assert entry.compiled
    harness, host = entry.compiled.harness, project.sites.host(entry.site)
    if not (database := harness.login_database):
        return
    name, *arguments = harness.import_command
    named = started["argv"][0] if os.path.basename(started["argv"][0]) == name else name
    if program := host.call(commands.which, named, started["variables"]["PATH"], started["cwd"]):
        home, work = map(project.sites.path, (project.home(entry.home), project.work(entry.home)))
        importing: Command = {**started, "argv": [program, *arguments]}
        if not host.call(commands.import_logins, home, work, database, importing):
            cause = f"`{' '.join(harness.import_command)}` failed, so the session has no logins"
            raise fault(Rule.CANNOT_LAUNCH, cause, f"Upgrade {harness.title} on the host.")


@contextmanager
def over_ssh(
    project: Project, entry: SessionPlan, started: Command, *, terminal: bool
) -> Iterator[list[str]]:
    """The local command line that starts it, once. It names only a pipe on the host."""
    host = project.sites.remote(entry.site)
    pipe = f"{project.sites.path(project.work(entry.home))}/start-{os.urandom(8).hex()}"
    order: commands.Order = {"code": inspect.getsource(supervisor), "command": started}
    with host.hold(commands.offered, pipe, order):
        stub = shlex.join(["exec", host.machine.python, "-I", "-S", "-c", _STUB, pipe])
        yield [*host.ssh("-tt" if terminal else "-T", "-enone", "-oBatchMode=yes"), stub]
