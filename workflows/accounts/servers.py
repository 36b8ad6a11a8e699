"""`mj run --acp`: a session's ACP server or a custom one, for an editor."""

from collections.abc import Callable
from contextlib import nullcontext

from mj.providers.acp_relay import relaying
from mj.reconciler import launch
from mj.reconciler.child import Child
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Fault, Rule, fault
from mj.workflows.running import Request


def serve(
    project: Project, request: Request, run: Callable[[], int], *, unconstrained: bool = False
) -> int:
    """`run` reconciles the session and starts its server. Returns the server's exit status."""
    config, name = project.config, request.session
    if is_server(project, name):
        argv, variables = server_launch(project, name)
        return run_attached([*argv, *request.arguments], variables)
    sessions = (row for row in project.state.sessions().values() if row.status != "retired")
    session = config.session_named(name) or next(
        (s for s in sessions if s.id.session == name), None
    )
    if not session or not (profile := config.profiles.get(session.profile)):
        return run()  # It says what is wrong.
    approvals = harness_for(profile.kind).approvals(profile, unconstrained=unconstrained)
    with relaying(approvals, profile.models):
        return run()


def is_server(project: Project, name: str) -> bool:
    config = project.config
    declared = name in config.acp_servers or ("acp", name) in config.diagnostics
    return declared and not config.session_named(name)


def server_launch(project: Project, name: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of an `[[acp.servers]]` entry."""
    config, secrets = project.config, project.surroundings().secrets
    if found := config.diagnostics.get(("acp", name)):
        raise Fault(*found)
    index, server = config.acp_servers[name]
    dropped = launch.foreign_secrets(project)
    variables = {key: value for key, value in project.environ.items() if key not in dropped}
    for key, written in server.env.items():
        if (value := secrets.resolve(written)) is None:
            cause = f"{key} of the server `{name}` is unset or blank"
            place = config.place("acp", "servers", index, "env", key)
            raise fault(Rule.SECRET_UNSET, cause, "Set it, or remove the entry.", place)
        variables[key] = value
    command = str(config.expand(server.command)) if "/" in server.command else server.command
    if (program := find_program(command, variables.get("PATH") or "/")) is None:
        cause = f"the `command` of the server `{name}` is no program on this machine"
        remedy = "Install it, or give its path. Its arguments go in `args`."
        place = config.place("acp", "servers", index, "command")
        raise fault(Rule.CANNOT_LAUNCH, cause, remedy, place)
    return [program, *server.args], variables


def run_attached(argv: list[str], variables: dict[str, str]) -> int:
    """Run a program on mj's own terminal or pipes, and return its exit status."""
    try:
        child = Child(argv, variables)
    except (OSError, UnicodeEncodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "a variable cannot be encoded"
        cause = f"`{argv[0]}` cannot be started: {why}"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Check the command and PATH.") from None
    return child.wait(nullcontext)
