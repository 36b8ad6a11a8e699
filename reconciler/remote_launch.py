"""Starts a session's process on an SSH host or in a container, with no variable in any argv."""

import inspect
import json
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from mj.reconciler import containers, guard, remote_runtimes, runtimes
from mj.reconciler.host import commands, credentials, safe, supervisor
from mj.reconciler.host.supervisor import Command
from mj.reconciler.patience import patiently
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.renderers import targets
from mj.renderers.harnesses.packages import SOURCES
from mj.renderers.runtimes import PINNED_VARIABLE, pins_of
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, has_errors
from mj.schema.facts import Network

# One line with no quote mark of the shell's, which may be any. The alarm ends a wait for nobody.
_STUB = (
    "import json,signal,sys;signal.alarm(60);order=json.load(open(sys.argv[1]));"
    'exec(order["code"]);sys.exit(supervise(order["command"]))'
)


class Launcher:
    """What it holds on the host, it holds until `held` ends."""

    def __init__(self, project: Project, entry: SessionPlan, held: ExitStack) -> None:
        assert entry.compiled
        self._project, self._entry, self._held = project, entry, held
        self._desired, self._harness = entry.compiled.desired, entry.compiled.harness
        sites, target = project.sites, project.config.targets[entry.target]
        self._host, self._machine = sites.host(entry.site), target.machine
        self._home, self._work = map(
            sites.path, (project.home(entry.home), project.work(entry.home))
        )
        if self._host.is_local:
            cwd, variables = containers.shared_directory(project), dict(project.environ)
        else:
            host = sites.remote(entry.site)
            prefix = host.machine.workspace_prefix.removeprefix("~/")
            host.call(
                safe.make_private_folders, cwd := os.path.join(host.user_home, prefix, entry.id)
            )
            has_path = target.kind == "bare" and "PATH" in self._desired.variables
            variables = {} if has_path else {"PATH": host.call(commands.login_path, None)}
        self._outside: Command = {
            "argv": [],
            "cwd": cwd,
            "variables": variables,
            "removed": sorted(os.environ.keys() - variables) if self._host.is_local else [],
            "leases": [f"{self._work}/lease"],
            "sweep": [],
        }
        self._runtime = None
        if target.kind != "bare":
            self._runtime = containers.Runtime(self._host, target, entry.id, self._outside)

    def command(
        self,
        arguments: Sequence[str],
        network: Network,
        on_install: Callable[[str], None] | None,
        *,
        harness: bool,
        acp: bool,
    ) -> Command:
        """Nothing of the caller's environment is in it but what the config refers to."""
        desired, agent, entry = self._desired, self._harness, self._entry
        # The settings of a project on another host cannot be checked from here.
        cwd = self._outside["cwd"] if self._host.is_local else os.devnull
        launch = agent.launch(desired, Path(self._home), Path(cwd))
        if has_errors(launch.diagnostics):
            raise Fault(*launch.diagnostics)
        if harness and not acp and not agent.command:
            cause = f"the home of {agent.title} serves only its ACP server"
            raise fault(Rule.CANNOT_LAUNCH, cause, "Pass --acp, from an editor that speaks ACP.")
        variables = desired.launch_variables() | launch.variables | {"MJ_SESSION_ID": entry.id}
        variables, options = targets.at_launch(
            self._project.config, desired, entry.target, variables
        )
        started = self._outside | {"variables": variables, "removed": sorted(desired.removed)}
        if not self._runtime:
            started["variables"] = self._outside["variables"] | variables
            options += self._pin(started, network, on_install)
        elif PINNED_VARIABLE in desired.declared:
            cause = f"a container runs the {agent.title} of its image, and not the pinned one"
            place = self._project.config.place("targets", entry.target, "image")
            desired.warnings.append(Diagnostic(Rule.IGNORED, cause, "Pin the image.", place))
        own = agent.acp_command if acp or not agent.command else (agent.command, *options)
        name, *rest = [*(own if harness else ()), *arguments]
        if os.path.basename(name) == agent.command and os.isatty(0):
            rest[:0] = agent.terminal_arguments
        if not (program := self._find(name, started)):
            remedy = "Install it there, where a login shell finds it."
            raise fault(Rule.CANNOT_LAUNCH, f"`{name}` is not on PATH on `{self._machine}`", remedy)
        return started | {"argv": [program, *rest]}

    def _find(self, name: str, started: Command) -> str | None:
        """In a container, the runtime looks for it."""
        if self._runtime:
            return name
        return self._host.call(commands.which, name, started["variables"]["PATH"], started["cwd"])

    def _pin(
        self, started: Command, network: Network, on_install: Callable[[str], None] | None
    ) -> tuple[str, ...]:
        """Puts the pinned programs on the command's PATH. Returns the arguments for the CLI."""
        project, site, source = self._project, self._entry.site, SOURCES[self._harness.kind]
        if not (pins := pins_of(project.config, self._desired.profile)):
            return ()
        entries = [
            remote_runtimes.lease(project, site, pin, self._held, network, on_install)
            for pin in pins.values()
        ]
        started["leases"] = [*started["leases"], *(f"{entry}/lease" for entry in entries)]
        started["removed"] += source.removed if "harness" in pins else ()
        started["variables"] = runtimes.with_pins(
            started["variables"],
            self._harness,
            pins,
            [f"{entry}/installed/bin" for entry in entries],
            lambda name, path: self._host.call(commands.which, name, path, "/"),
        )
        return source.arguments if "harness" in pins else ()

    def check_version(self, started: Command, *, harness: bool) -> None:
        """Holds the program that is there to the policy. It is asked with none of the secrets."""
        agent = self._harness
        if not guard.has_least_version(self._desired):
            return
        program, printed = self._find(agent.command or agent.acp_command[0], started), ""
        if program:
            variables = {n: v for n, v in started["variables"].items() if n == "PATH"}
            variables |= {} if self._runtime else agent.home_variables(Path(self._home))
            asked = started | {"argv": [program, "--version"], "variables": variables, "cwd": "/"}
            with self._on_host(asked, []) as command:
                printed = patiently(self._host, commands.printed, command)
        if program or harness:
            guard.reported_version(self._desired, printed)

    def import_logins(self, started: Command) -> None:
        """Have the harness make its database of logins, which only it knows how to do."""
        harness, host, home = self._harness, self._host, self._home
        database = harness.login_database
        if not database or not host.call(credentials.waiting_file, home, database):
            return
        name, *arguments = harness.import_command
        named = started["argv"][0] if os.path.basename(started["argv"][0]) == name else name
        if not (program := self._find(named, started)):
            return
        importing = started | {"argv": [program, *arguments], "cwd": home}
        with self._on_host(importing, [home]) as command:
            if patiently(host, commands.import_logins, home, self._work, database, command):
                cause = f"`{' '.join(harness.import_command)}` failed, so the session has no logins"
                raise fault(Rule.CANNOT_LAUNCH, cause, f"Upgrade {harness.title} on the target.")

    def _on_host(
        self, command: Command, mounts: Sequence[str], streams: Sequence[str] = ()
    ) -> AbstractContextManager[Command]:
        runtime = self._runtime
        return runtime.running(command, mounts, streams) if runtime else nullcontext(command)

    def start(self, started: Command, *, terminal: bool) -> tuple[list[str], dict[str, str]]:
        """The command line and variables with which this machine starts it, once."""
        streams = ["--interactive", *["--tty"] * terminal]
        mounts = list(dict.fromkeys([self._home, started["cwd"]]))
        command = self._held.enter_context(self._on_host(started, mounts, streams))
        if self._host.is_local:
            self._held.enter_context(supervisor.swept(command))
            return command["argv"], command["variables"]
        host = self._project.sites.remote(self._entry.site)
        pipe = f"{self._work}/start-{os.urandom(8).hex()}"
        order = json.dumps({"code": inspect.getsource(supervisor), "command": command})
        self._held.enter_context(host.hold(commands.piped, pipe, order.encode()))
        stub = shlex.join(["exec", host.machine.python, "-I", "-S", "-c", _STUB, pipe])
        # A shared connection would outlive mj, and the command would get no hang-up. Unlike its
        # long form, -S overrides the machine's own arguments.
        ssh = host.ssh("-tt" if terminal else "-T", "-Snone", "-enone", "-oBatchMode=yes")
        return [*ssh, stub], self._project.environ
