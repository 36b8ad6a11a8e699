"""The environment and command line of a process in a session."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mj.reconciler import nesting, runtimes
from mj.reconciler.compiled import Compiled
from mj.reconciler.host import credentials, locks
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.state import HomeId
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.base import Harness
from mj.renderers.harnesses.packages import SOURCES
from mj.renderers.runtimes import PINNED_VARIABLE, how_to_install, is_offered
from mj.schema.bundles import reaches
from mj.schema.desired import Desired
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, has_errors
from mj.schema.facts import Network
from mj.schema.locations import CONFIG_FILE
from mj.schema.masking import Masker, is_credential_name
from mj.schema.values import strings_in


class Offer(Fault):
    """A program is neither pinned nor on PATH, and mj can install the one it was tested with."""


def environment(
    project: Project,
    home: HomeId,
    compiled: Compiled,
    cwd: Path,
    network: Network = Network.AS_NEEDED,
    on_install: Callable[[str], None] | None = None,
    *,
    pinned: bool = True,
) -> dict[str, str]:
    """If `pinned`, installs what the profile pins, and leases it to this process and its child."""
    desired = compiled.desired
    launch = compiled.harness.launch(desired, Path(project.home(home)), cwd)
    if has_errors(launch.diagnostics):
        raise Fault(*launch.diagnostics)
    variables = inherited(project, desired) | desired.launch_variables() | launch.variables
    variables |= own_variables(project, home)
    if pinned:
        variables, _ = runtimes.lease(project, desired.profile, variables, network, on_install)
    own = {*_own_secrets(project, desired), *desired.variables, *desired.deferred}
    return variables | nesting.record(project.environ, variables, own)


def inherited(project: Project, desired: Desired) -> dict[str, str]:
    """What the profile's processes get of the caller's environment."""
    dropped = foreign_secrets(project) - _own_secrets(project, desired)
    dropped |= desired.removed | {"MJ_CONFIG_FILE"}
    return {name: value for name, value in project.environ.items() if name not in dropped}


def _own_secrets(project: Project, desired: Desired) -> set[str]:
    config = project.config
    tables = [config.top.profiles[desired.profile]]
    tables += [
        e.table for e in config.bundle.entries if reaches(e.table, desired.profile, desired.kind)
    ]
    return _exported_secrets(tables, project.environ)


def own_variables(project: Project, home: HomeId) -> dict[str, str]:
    """Those that point the harness at its home, and a nested mj at this project."""
    config = project.config
    return harness_for(home.kind).home_variables(Path(project.home(home))) | {
        "MJ_SESSION_ID": home.session,
        "MJ_CONFIG_DIR": str(config.folder),
        "MJ_DATA_DIR": str(project.data),
        **({"MJ_CONFIG_FILE": str(config.path)} if config.path.name != CONFIG_FILE else {}),
    }


def foreign_secrets(project: Project) -> frozenset[str]:
    """The caller's variables that a process gets only if its own table asks for them."""
    config = project.config
    tables = [*config.top.profiles.values(), *config.top.acp.servers, *config.top.targets.values()]
    tables += [entry.table for entry in config.bundle.entries]
    return project.outer_secrets | _exported_secrets(tables, project.environ)


def _exported_secrets(tables: Sequence[object], environ: Mapping[str, str]) -> set[str]:
    """From the tables as written, so that a typo in one does not hand its secrets to the others.

    Not every `from_env` is a secret: other sessions need their PATH and AWS_REGION too.
    """
    return {
        source
        for table in tables
        for key, source in strings_in(table)
        if key[1:] and key[-1] == "from_env" and (text := environ.get(source))
        if key[0] in ("secrets", "headers")
        or any(map(is_credential_name, (str(key[-2]), source)))
        or Masker().text(text) != text
    }


def harness_command(harness: Harness, variables: dict[str, str], *, acp: bool) -> list[str]:
    if not acp and not harness.command:
        cause = f"the home of {harness.title} serves only its ACP server"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Pass --acp, from an editor that speaks ACP.")
    name, *arguments = harness.acp_command if acp or not harness.command else (harness.command,)
    if (program := find_program(name, variables.get("PATH", ""))) is None:
        cause = f"`{name}` is not on PATH"
        if PINNED_VARIABLE in variables and name != harness.command:
            remedy = "Pin it too, with `bridge_version` on the profile and `mj lock`."
            raise fault(Rule.CANNOT_LAUNCH, cause, remedy)
        remedy = how_to_install(harness, name, variables.get("MJ_SESSION_ID", "PROFILE"))
        absent = Diagnostic(Rule.CANNOT_LAUNCH, cause, remedy)
        raise Offer(absent) if is_offered(harness, name) else Fault(absent)
    if runtimes.is_pinned_program(program):
        runtimes.check_node(program, variables["PATH"])
        arguments += () if acp else SOURCES[harness.kind].arguments
    return [program, *arguments]


def import_logins(
    project: Project, home: HomeId, harness: Harness, argv: Sequence[str], variables: dict[str, str]
) -> None:
    import_logins_at(project.home(home), project.work(home), harness, argv, variables)


def import_logins_at(
    root: str, work: str, harness: Harness, argv: Sequence[str], variables: dict[str, str]
) -> None:
    """Have the harness make its database of logins in `root`, which only it knows how to do."""
    database = harness.login_database
    if not database or not credentials.waiting_file(root, database):
        return
    name, *arguments = harness.import_command
    named = argv[0] if os.path.basename(argv[0]) == name else None
    if not (program := named or find_program(name, variables.get("PATH", ""))):
        return  # Nothing that this command starts by name could read them.
    with locks.exclusive(f"{work}/import.lock"):
        if not (waiting := credentials.waiting_file(root, database)):
            return
        try:
            subprocess.run(
                [program, *arguments, waiting],
                env=variables,
                cwd=root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=60,
                check=True,
            )
        except OSError, subprocess.SubprocessError:
            cause = f"`{' '.join(harness.import_command)}` failed, so the session has no logins"
            raise fault(Rule.CANNOT_LAUNCH, cause, f"Upgrade {harness.title}.") from None
        credentials.absorb_waiting_rows(root, database)
