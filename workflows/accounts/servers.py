"""`mj run --acp`: a session's ACP server or a custom one, for an editor."""

import hashlib
import json
import shlex
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from mj.providers.acp_relay import relaying
from mj.reconciler import launch
from mj.reconciler.child import Child
from mj.reconciler.host import locks, safe
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.sites import session_in
from mj.reconciler.state import HomeId
from mj.renderers.harnesses import harness_for
from mj.renderers.targets import is_unconstrained
from mj.schema.config import Session
from mj.schema.diagnostics import Fault, Place, Rule, fault
from mj.schema.masking import Masker
from mj.schema.profiles import LOCALHOST
from mj.workflows.running import Request
lazy from mj.renderers.declared.seats import over_acp

# Puts a question to the person. False if the answer is no, or there is nobody to ask.
type Agrees = Callable[[str], bool]


def nobody_agrees(question: str) -> bool:
    return False


def serve(
    project: Project, request: Request, run: Callable[[], int], agrees: Agrees = nobody_agrees
) -> int:
    """`run` reconciles the session and starts its server. Returns the server's exit status."""
    config, name = project.config, request.session
    if _is_server(project, name):
        (server := CustomServer(project, name)).review(agrees, named=True)
        return run_attached([*server.argv, *request.arguments], server.variables())
    sessions = (row for row in project.state.sessions().values() if row.status != "retired")
    session = config.session_named(name) or next(
        (s for s in sessions if session_in(s.id) == name), None
    )
    if not session or not (profile := config.profiles.get(session.profile)):
        return run()  # It says what is wrong.
    unconstrained = is_unconstrained(config, session.target)
    approvals = harness_for(profile.kind).approvals(profile, unconstrained=unconstrained)
    servers = []
    # The server is this machine's mj, which a container or another host does not have.
    if config.seats and (target := config.targets.get(session.target)) and target.is_local:
        own = config.session_named(name) or Session(name, session.profile, LOCALHOST, None, False)
        servers = over_acp(config, own, launch.own_variables(project, HomeId(name, profile.kind)))
    with relaying(approvals, profile.models, servers):
        return run()


def _is_server(project: Project, name: str) -> bool:
    config = project.config
    declared = name in config.acp_servers or ("acp", name) in config.diagnostics
    return declared and not config.session_named(name)


class CustomServer:
    """An `[[acp.servers]]` entry. Raises Fault if it could not start. Making one runs nothing."""

    def __init__(self, project: Project, name: str) -> None:
        config = project.config
        if found := config.diagnostics.get(("acp", name)):
            raise Fault(*found)
        self._project, self._secrets = project, project.surroundings().secrets
        self._index, self.entry = config.acp_servers[name]
        # Its `env`, with the command in place of a value that only a command can give.
        self.known: dict[str, object] = {}
        for key, written in self.entry.env.items():
            vault = self._secrets.command(written)
            self.known[key] = vault.argv if vault else self._secrets.resolve(written)
            if self.known[key] is None:
                cause = f"{key} of the server `{name}` is unset or blank"
                remedy = "Set it, or remove the entry."
                raise fault(Rule.SECRET_UNSET, cause, remedy, self._place("env", key))
        command = self.entry.command
        self._command = str(config.expand(command)) if "/" in command else command
        own_path = self.known.get("PATH")
        search_path = own_path if isinstance(own_path, str) else project.environ.get("PATH")
        if (program := find_program(self._command, search_path or "/")) is None:
            cause = f"the `command` of the server `{name}` is no program on this machine"
            remedy = "Install it, or give its path. Its arguments go in `args`."
            raise fault(Rule.CANNOT_LAUNCH, cause, remedy, self._place("command"))
        self.argv = [program, *self.entry.args]

    def variables(self) -> dict[str, str]:
        """Runs the commands that its secrets come from."""
        environ, dropped = self._project.environ, launch.foreign_secrets(self._project)
        own = {key: self._secrets.resolve(value) or "" for key, value in self.entry.env.items()}
        return {key: value for key, value in environ.items() if key not in dropped} | own

    def review(self, agrees: Agrees, *, named: bool) -> None:
        """Raises Fault unless it may start. The checkout may be a colleague's branch."""
        project, name = self._project, self.entry.id
        project.prepare_data()
        # Not among the caches: with the record lost, a change would pass for a first use.
        folder, file = f"{project.folder}/servers", digest(b"", name)[:16]
        approved, present = safe.read(folder, file), self._identity().encode()
        if approved == present:
            return
        if approved is not None or not named:
            state = "has never been used" if approved is None else "has changed since its last use"
            cause = f"the server `{name}` {state}"
            if not agrees(f"The server `{name}` {state}. It runs {self._described()}. Start it?"):
                remedy = f"Review it, then run `mj models --profile {name} --yes`."
                raise fault(Rule.NOT_CONFIRMED, cause, remedy, self._place())
        with locks.exclusive(f"{folder}/lock"):
            safe.replace(folder, file, present)

    def _identity(self) -> str:
        """The same for every caller, and whatever values its references have."""
        content = None
        if Path(self._command).is_relative_to(self._project.config.folder):
            with open(self._command, "rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        env = {key: ascii(value) for key, value in self.entry.env.items()}
        parts = [self._command, content, self.entry.args, env]
        return digest(self._project.key, json.dumps(parts, sort_keys=True))

    def _described(self) -> str:
        names = [
            key if isinstance(value, str) else f"{key} (from {value.name})"
            for key, value in self.entry.env.items()
        ]
        line = shlex.join(Masker().value(("args",), self.argv))
        return f"`{line}`" + (f" with {', '.join(names)}" if names else "")

    def _place(self, *key: str) -> Place | None:
        return self._project.config.place("acp", "servers", self._index, *key)


def run_attached(argv: list[str], variables: dict[str, str]) -> int:
    """Run a program on mj's own terminal or pipes, and return its exit status."""
    try:
        child = Child(argv, variables)
    except (OSError, UnicodeEncodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "a variable cannot be encoded"
        cause = f"`{argv[0]}` cannot be started: {why}"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Check the command and PATH.") from None
    return child.wait(nullcontext)
