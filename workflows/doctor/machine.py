"""The checks that need this machine: homes, programs, outside files and drift."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mj.reconciler import runtimes
from mj.reconciler.compiled import Outcome
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers import compiler
from mj.renderers.draft import Draft, Surroundings
from mj.renderers.harnesses import harness_for
from mj.renderers.runtimes import how_to_install, pins_of
from mj.schema.config import Config
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, not_checked
from mj.schema.facts import Network
from mj.workflows.doctor import credentials
from mj.workflows.doctor.cloud import add_cloud
from mj.workflows.doctor.declared import add_pins
from mj.workflows.doctor.profiles import add_profile
from mj.workflows.doctor.report import Report
from mj.workflows.hermetic import with_salvaged
lazy from mj.workflows.seats.roster import check_seats


def add_machine(
    report: Report, config: Config, environ: Mapping[str, str], network: Network
) -> None:
    project = Project.of(config, environ).as_reviewed()
    survey, plan = Survey(project, network=network), Plan([], [])
    # Damaged state must not hide what is wrong with the sources.
    with report.catching("state", "State"):
        plan = survey.compile().plan()
        plan = survey.with_logins(plan)
    around = replace(project.surroundings(), config=with_salvaged(config))
    for name in config.top.profiles:
        outcome = survey.outcomes.get(name) or Outcome()
        found = [*config.diagnostics.get(("profiles", name), []), *outcome.diagnostics]
        found += [one for one in plan.diagnostics if one.profile == name]
        if outcome.facts.unfamiliar_provider:
            found.append(not_checked("the models at its provider's new URL, until it is applied"))
        draft = None
        if name in config.profiles and outcome.skipped_because:
            found.append(not_checked(f"it is skipped: {outcome.skipped_because}"))
        elif profile := around.config.profiles.get(name):
            found += compiler.check_table(name, around)
            draft = outcome.draft or (compiler.resolve(name, around) if profile.enabled else None)
        if draft is None:
            add_profile(report, name, found, None, "")
            continue
        found += [*_programs(project, draft), *_home_to_come(draft)]
        add_profile(report, name, found, draft, f"from {draft.home}")
        add_cloud(report, draft, online=network is not Network.OFFLINE)
        report.add(f"harness.{name}.outside", f"Profile {name}", _loaded_from_outside(draft))
        own = (entry for entry in plan.sessions if entry.profile == name and entry.compiled)
        credentials.add_profile(report, draft, next(own, None))

    report.add("sessions", "Sessions", [one for one in plan.diagnostics if not one.profile])
    for entry in plan.sessions:
        report.add(f"sessions.{entry.id}", f"Session {entry.id}", _drift(project, entry))
    credentials.add_files(report, project)
    add_pins(report, around)
    _add_targets(report, around)
    if config.seats:
        with report.catching("seats", "Seats"):
            empty = check_seats(project, network, survey.outcomes)
            report.add("seats", "Seats", empty, "every seat is filled")


def _programs(project: Project, draft: Draft) -> Iterator[Diagnostic]:
    harness = harness_for(draft.profile.kind)
    command = harness.command or harness.acp_command[0]
    search_path = {**draft.around.environ, **draft.variables}.get("PATH", "")
    try:
        if not (pin := pins_of(draft.around.config, draft.name).get("harness")):
            if not find_program(command, search_path):
                cause = f"`{command}` is not on PATH"
                remedy = how_to_install(harness, command, draft.name)
                yield Diagnostic(Rule.NOT_INSTALLED, cause, remedy, draft.place("kind"))
        elif program := runtimes.installed_program(project, pin):
            runtimes.check_node(program, search_path)
        else:
            cause = f"{pin} is pinned, and not installed yet"
            remedy = f"Run `mj harness install {draft.name}`, or let `mj run` install it."
            yield Diagnostic(Rule.NOT_INSTALLED, cause, remedy, draft.place("version"))
    except Fault as failure:
        yield from failure.diagnostics


def _home_to_come(draft: Draft) -> Iterator[Diagnostic]:
    harness = harness_for(draft.profile.kind)
    if harness.home_is_optional and draft.profile.home and not os.path.isdir(draft.home):
        cause = f"{draft.home} does not exist"
        remedy = "Create it if you want to keep instructions there."
        yield Diagnostic(Rule.NO_HOME_YET, cause, remedy, draft.place("home"))


def _loaded_from_outside(draft: Draft) -> Iterator[Diagnostic]:
    harness = harness_for(draft.profile.kind)
    for written in harness.outside_paths:
        path = draft.around.config.expand(written)
        own = os.path.realpath(path.parent) == os.path.realpath(draft.home)
        with suppress(OSError):  # What mj cannot read, the harness cannot load.
            if not own and (path.is_file() or os.listdir(path)):
                cause = f"{harness.title} can also load {written}, in any profile"
                remedy = "Move it into the home or `files` of the profiles that should have it."
                yield Diagnostic(Rule.LOADED_FROM_OUTSIDE, cause, remedy, Place(path))


def _drift(project: Project, entry: SessionPlan) -> Iterator[Diagnostic]:
    remedy = f"See `mj plan {entry.id}`. Move the change into the config, or run `mj apply`."
    for change in entry.changes:
        if change.drift or any(edit.drift for edit in change.keys):
            place = Place(Path(project.sites.shown(project.home(entry.home)), change.path))
            yield Diagnostic(Rule.DRIFT, f"{change.path} was changed in the session", remedy, place)


def _add_targets(report: Report, around: Surroundings) -> None:
    """The variables of the targets that no session has used: a plan reports those of the others."""
    reported = {finding.diagnostic.place for finding in report.findings if finding.diagnostic}
    for name, target in around.config.targets.items():
        for variable, value in target.environment.items() if target.enabled else ():
            if around.secrets.resolve(value) is not None:
                continue
            place = around.config.place("targets", name, "environment", variable)
            if place not in reported:
                cause = f"{variable} of the target `{name}` is unset or blank"
                unset = Diagnostic(Rule.SECRET_UNSET, cause, "Set it, or remove the entry.", place)
                report.add(f"targets.{name}.environment", f"Target {name}", [unset])
