"""`mj roster` and `mj review`, and the commands that a harness starts for its seats."""

import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline, Refresh
from mj.cli.terminal import Styled, plural
from mj.schema.diagnostics import Rule, fault
lazy from mj.renderers.declared.own_servers import missing_extra
lazy from mj.renderers.declared.seats import SERVER
lazy from mj.workflows.accounts.scratch import unwind_when_ended
lazy from mj.workflows.seats.hook import handle
lazy from mj.workflows.seats.parent import Parent
lazy from mj.workflows.seats.review import Review, review_revision
lazy from mj.workflows.seats.roster import bind
lazy from mj.workflows.seats.server import serve

# With this status, a harness gives the hook's standard error to its model and goes on.
_HOLD = 2


class Tier(StrEnum):
    QUICK = "quick"
    EXTENDED = "extended"


def roster(
    context: typer.Context,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Show the profile, model and effort that fill each seat here, and why."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json, "seats"):
        project = options.open_project(context, config)
        unwind_when_ended()
        found = bind(project, network, Path.cwd(), Parent.of(project, os.environ))
    seats = [binding.fields() for binding in found.bindings.values()]
    if not as_json:
        columns = ("seat", "profile", "model", "effort", "why")
        rows = [[str(seat[column] or "-") for column in columns] for seat in seats]
        terminal.show_table([column.upper() for column in columns], rows)
        terminal.show(([f"{n} is left out: {why}"] for n, why in found.left_out.items()), err=True)
    options.finish(
        [*dict.fromkeys(found.diagnostics), *found.empty_seats()],
        {"seats": seats, "left_out": found.left_out} if as_json else None,
    )


def review(
    context: typer.Context,
    revision: Annotated[
        str | None,
        typer.Argument(metavar="REV", help="A commit or a range. Default: uncommitted changes."),
    ] = None,
    tier: Annotated[Tier | None, typer.Option(help="Default: `review.tier`, else quick.")] = None,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Have a change reviewed in independent, read-only sessions."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json, "findings"):
        project = options.open_project(context, config)
        unwind_when_ended()
        parent = Parent.of(project, os.environ)
        chosen = tier.value if tier else project.config.review.tier
        result = review_revision(project, parent, Path.cwd(), revision, chosen, network)
    if not as_json and result.status != "failed":
        _show(result)
    options.finish(
        result.diagnostics, result.fields() if as_json else None, failed=bool(result.findings)
    )


def _show(result: Review) -> None:
    for finding in result.findings:
        terminal.say(Styled(finding.heading(), "bold"))
        terminal.show(["  ", line] for line in finding.detail.splitlines())
    if result.status == "unchanged":
        terminal.say("There is no change to review.")
        return
    by = ", ".join(dict.fromkeys(f"{one['model']} ({one['profile']})" for one in result.reviewers))
    found = plural(len(result.findings), "finding") if result.findings else "Clean"
    refuted = f"; {result.dropped} did not survive validation" if result.dropped else ""
    terminal.say(f"{found}{refuted}. Reviewed by {by}.")


def serve_agents(context: typer.Context, config: ConfigOption = None) -> None:
    """The mj-agents MCP server, on standard input and output."""
    with options.reporting():
        if missing := missing_extra(SERVER):
            raise fault(Rule.CANNOT_LAUNCH, *missing)
        serve(options.open_project(context, config), os.environ, Path.cwd())


def stop_hook(context: typer.Context, config: ConfigOption = None) -> None:
    """A harness's hook, with its event on standard input."""
    with options.reporting():
        project = partial(options.open_project, context, config)
        decision = handle(project, os.environ, sys.stdin.buffer.read())
    if decision.hold:
        terminal.show(([line] for line in decision.hold.splitlines()), err=True)
        raise typer.Exit(_HOLD)
    if decision.note:
        note = "\n".join(map(terminal.printable, decision.note.splitlines()))
        terminal.show_json({"systemMessage": note}, indent=None)
