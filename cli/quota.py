"""`mj quota`, and the choice that `mj run --best` makes."""

from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline
from mj.cli.terminal import Styled
lazy from mj.cli import quota_view
lazy from mj.cli.quota_view import share
lazy from mj.reconciler.project import Project
lazy from mj.schema.facts import Network
lazy from mj.workflows.accounts.quota import best, counts, read
lazy from mj.workflows.accounts.quota.history import recent, series
lazy from mj.workflows.accounts.quota.report import summarise


def quota(
    context: typer.Context,
    profiles: Annotated[
        list[str] | None,
        typer.Argument(metavar="PROFILE", show_default=False, help="Default: all."),
    ] = None,
    config: ConfigOption = None,
    history: Annotated[bool, typer.Option("--history", help="Draw the recorded samples.")] = False,
    days: Annotated[
        int, typer.Option("--days", min=1, max=36500, help="How far back --history goes.")
    ] = 7,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Ask even if an answer is under a minute old.")
    ] = False,
) -> None:
    """Show how much of each subscription is left, and when it resets."""
    network = options.network(offline, refresh)
    if history:
        with options.reporting(as_json, "samples"):
            samples = recent(options.open_project(context, config), profiles or [], days)
            if as_json:
                options.finish([], {"samples": list(samples)})
            else:
                quota_view.show_history(series(samples), days)
        return

    with options.reporting(as_json, "profiles"):
        project = options.open_project(context, config)
        reports, diagnostics = read(project, profiles or [], network)
    summaries = summarise(report for report in reports if counts(project, report.profile))
    if not as_json:
        quota_view.show_reports(reports, summaries)
    rows = [report.fields() for report in reports]
    options.finish(diagnostics, {"profiles": rows, "providers": summaries} if as_json else None)


def choose(project: Project, names: list[str], network: Network) -> str:
    chosen, reports, diagnostics = best(project, names, network)
    # The launch reports the errors of the one that is chosen.
    terminal.show_diagnostics(
        found
        for found in diagnostics
        if not found.is_error or chosen not in reports or found.profile != reports[chosen].profile
    )
    if reports:
        shares = ", ".join(f"{session} {share(report)}" for session, report in reports.items())
        terminal.say(Styled(f"mj: chose {chosen}; quota left: {shares}", "dim"), err=True)
    return chosen
