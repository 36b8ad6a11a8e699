"""`mj plan` and `mj apply`."""

from pathlib import Path
from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline, Refresh, Sessions, Yes
lazy from mj.cli import plan_view
lazy from mj.cli.plan_view import draw, seat_lines
lazy from mj.reconciler.apply import Terms
lazy from mj.reconciler.apply import apply as apply_plan
lazy from mj.reconciler.describe import describe
lazy from mj.reconciler.survey import Survey
lazy from mj.workflows.saved_plans import load, save
lazy from mj.workflows.seats.roster import planned_seats

_CHANGES_PENDING = 3


def plan(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 3 if changes are pending.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan for `apply --plan`.")
    ] = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Show what apply would change, by file and key."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json):
        project = options.open_project(context, config)
        project = project if offline else project.as_reviewed()
        if out:
            project.prepare_data()
        survey = Survey(project, sessions or (), network).compile()
        result = survey.with_logins(survey.plan())
        reports = describe(project, result)
        if out:
            save(
                out, survey, result, options.json_report(result.diagnostics, {"sessions": reports})
            )
        seats = []
        if project.config.seats and not sessions:
            seats = planned_seats(project, survey.outcomes)
    if not as_json:
        terminal.show([*seat_lines(seats), *draw(reports)])
    fields: dict[str, object] = {"sessions": reports, **({"seats": seats} if seats else {})}
    options.finish(result.diagnostics, fields if as_json else None, failed=result.failed)
    if check and result.pending:
        raise typer.Exit(_CHANGES_PENDING)


def apply(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    yes: Yes = False,
    saved: Annotated[
        Path | None,
        typer.Option("--plan", metavar="FILE", help="Apply a saved plan, if it still holds."),
    ] = None,
    move: Annotated[
        bool, typer.Option("--move", help="Take the state over from another path.")
    ] = False,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Show the plan, ask, and apply it."""
    if saved and sessions:
        raise typer.BadParameter("a saved plan names its own sessions")
    network = options.network(offline, refresh, familiar=bool(saved) or not yes)
    approved, shown = None, False
    with options.reporting(as_json):
        project = options.open_project(context, config).as_reviewed()
        if not move:
            project.check_owner()
        project.prepare_data()
        survey = Survey(project, sessions or (), network)
        if saved:
            earlier = load(saved, project)
            survey.names, approved = earlier.names, earlier.fingerprints
        elif not yes:
            proposed = survey.compile().with_logins(survey.plan())
            approved, shown = proposed.approval(), proposed.pending
            if proposed.pending:
                terminal.show(plan_view.draw(describe(project, proposed)), err=as_json)
                terminal.show_diagnostics(proposed.diagnostics)
                terminal.confirm("Apply these changes?", "Pass --yes.")
                again = options.network(offline, False, familiar=True)
                survey = Survey(project.reopen(), survey.names, again)
        with terminal.progress() as advance:
            terms = Terms(
                approved=approved, move=move, on_wait=terminal.waiting, on_progress=advance
            )
            result = apply_plan(survey, terms)
        reports = describe(survey.project, result, diffs=False)
    if shown and not as_json:
        terminal.show([*plan_view.set_aside(reports), plan_view.tally(reports, done=True)])
    elif not as_json:
        terminal.show(plan_view.draw(reports, done=True))
    options.finish(
        result.diagnostics, {"sessions": reports} if as_json else None, failed=result.failed
    )
