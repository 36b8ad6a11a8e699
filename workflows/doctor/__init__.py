"""`mj doctor`: the compiler's diagnostics, the harnesses' own rules, git's, and the machine's."""

from collections.abc import Mapping
from pathlib import Path

from mj.reconciler import nesting
from mj.renderers import compiler
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.harnesses import harness_for
from mj.schema import loader, locations
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Rule, not_checked
from mj.schema.facts import Network
from mj.workflows import hermetic
from mj.workflows.doctor import secrets
from mj.workflows.doctor.report import Report
from mj.workflows.hermetic import Checkout


def examine(
    given: Path | None, environ: Mapping[str, str], *, ci: bool, network: Network
) -> Report:
    """With `ci`, only the repository is read, and nothing is fetched or written."""
    outside, _ = nesting.outside(environ)
    report = Report(Path.cwd())
    try:
        path = locations.find_config(given, outside)
        checkout = Checkout.around(path, outside)
        report.root = checkout.root
        if ci:
            config = hermetic.load(path, checkout.root)
            drafts = _judge_repository(report, config, checkout)
        else:
            layers = [path, path.with_name(locations.LOCAL_FILE)]
            config = loader.load_despite_faults(layers, locations.user_home(outside))
            drafts = _judge_machine(report, config, environ, network)
        secrets.check(report, hermetic.with_salvaged(config), checkout, drafts)
        report.silence(config.top.doctor.ignore)
    except Fault as failure:
        report.add("config", "Config", failure.diagnostics)
    return report


def _judge_repository(report: Report, config: Config, checkout: Checkout) -> list[Draft]:
    around = hermetic.surroundings(config, checkout.repository(config))
    _add_config(report, config, [])
    drafts = []
    for name in config.top.profiles:
        found = list(config.diagnostics.get(("profiles", name), []))
        if profile := config.profiles.get(name):
            found += compiler.check_table(name, around)
            if profile.enabled:
                drafts.append(draft := hermetic.compile_profile(name, around))
                found += _linted(draft)
            else:
                found.append(not_checked("its files, as it is disabled"))
        report.add(f"harness.{name}", f"Profile {name}", found, "it compiles")
        if drafts and drafts[-1].name == name and drafts[-1].needs.catalog:
            report.add(
                f"harness.{name}.catalog",
                f"Models of {name}",
                [not_checked("the provider's catalog")],
            )
    report.add(
        "machine", "This machine", [not_checked("homes, logins, installed harnesses and drift")]
    )
    return drafts


def _judge_machine(
    report: Report, config: Config, environ: Mapping[str, str], network: Network
) -> list[Draft]:
    # The reconciler is most of mj, and `--ci` has no use for it.
    from mj.reconciler.project import Project
    from mj.reconciler.survey import Survey
    from mj.workflows.doctor import machine

    project = Project.of(config, environ)
    survey = Survey(project, network=network).compile()
    plan = survey.with_logins(survey.plan())
    _add_config(report, config, [found for found in plan.diagnostics if not found.profile])
    around = project.surroundings()
    lenient = Surroundings(hermetic.with_salvaged(config), around.secrets, around.state)
    drafts = []
    for name, outcome in survey.outcomes.items():
        found = outcome.diagnostics + [one for one in plan.diagnostics if one.profile == name]
        draft = outcome.draft
        if name in config.salvaged:
            found += compiler.check_table(name, lenient)
            draft = compiler.resolve(name, lenient)
        elif outcome.skipped_because:
            draft = None
        if draft:
            drafts.append(draft)
            found += _linted(draft)
        machine.add_profile(report, project, name, outcome, plan, found)
    machine.add_shared(report, project, survey.outcomes)
    return drafts


def _add_config(report: Report, config: Config, more: list[Diagnostic]) -> None:
    found = [one for key, own in config.diagnostics.items() if key[0] != "profiles" for one in own]
    for session in config.sessions.values():
        profile = config.profiles.get(session.profile)
        found += config.target_faults(session) if profile and profile.enabled else []
    if (
        config.top.profiles
        and not any(p.enabled for p in config.profiles.values())
        and not config.broken
    ):
        cause, remedy = "no profile is enabled", "Enable one, or add one with `mj setup`."
        found.append(Diagnostic(Rule.NO_PROFILES, cause, remedy, config.place("profiles")))
    report.add("config", "Config", found + more, f"{config.path.name} loads")


def _linted(draft: Draft) -> list[Diagnostic]:
    try:
        harness_for(draft.profile.kind).lint(draft)
    except Fault as failure:
        draft.diagnostics += failure.diagnostics
    return draft.diagnostics
