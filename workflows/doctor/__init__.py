"""`mj doctor`: the compiler's diagnostics and the checks of this machine, as named checks."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mj.reconciler.compiled import Outcome
from mj.reconciler.gather import Network
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule
from mj.schema.locations import SECRETS_FILE
from mj.schema.reports import Check


def examine(config: Path | None, environ: Mapping[str, str], network: Network) -> list[Check]:
    try:
        project = Project.open(config, environ)
        survey = Survey(project, network=network).compile()
        found = survey.with_logins(survey.plan()).diagnostics
    except Fault as failure:
        return list(_checks("config", "Config", failure.diagnostics, ""))

    general = [diagnostic for diagnostic in found if not diagnostic.profile]
    checks = list(_checks("config", "Config", general, f"{project.config.path} loads"))
    secrets = project.config.folder / SECRETS_FILE
    if secrets.exists():
        checks += _checks("secrets.file", "Secrets", _loose_mode(secrets), "only you can read them")
    for name, outcome in survey.outcomes.items():
        own = [diagnostic for diagnostic in found if diagnostic.profile == name]
        own += _not_installed(project, name, outcome)
        detail = f"skipped: {outcome.skipped_because}" if outcome.skipped_because else "it compiles"
        checked = not outcome.skipped_because
        checks += _checks(f"harness.{name}", f"Profile {name}", own, detail, checked=checked)
    return checks


def _checks(
    name: str, title: str, diagnostics: Iterable[Diagnostic], detail: str, *, checked: bool = True
) -> list[Check]:
    findings = [Check.of(name, title, diagnostic) for diagnostic in diagnostics]
    return findings or [Check(name, title, "ready", checked, detail)]


def _loose_mode(path: Path) -> Iterator[Diagnostic]:
    if path.stat().st_mode & 0o077:
        cause = f"other users can read {path.name}"
        yield Diagnostic(Rule.LOOSE_MODE, cause, f"Run `chmod 600 {path}`.", Place(path))


def _not_installed(project: Project, name: str, outcome: Outcome) -> Iterator[Diagnostic]:
    if outcome.compiled:
        harness, variables = outcome.compiled.harness, outcome.compiled.desired.variables
        command = harness.command or harness.acp_command[0]
        if not find_program(command, (project.environ | variables).get("PATH", "")):
            remedy = f"Install {harness.title}, or set PATH in the profile's `environment`."
            place = project.config.place("profiles", name, "kind")
            yield Diagnostic(Rule.NOT_INSTALLED, f"`{command}` is not on PATH", remedy, place)
