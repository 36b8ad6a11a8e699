"""`mj usage`."""

import re
import sys
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated
lazy import csv

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Sessions
from mj.cli.terminal import Styled
lazy from mj.workflows.accounts.usage.report import Question, Report, Row, report


class Period(StrEnum):
    HOURLY = "hourly"
    DAILY = "daily"
    WEEKLY = "weekly"
    MONTHLY = "monthly"


class By(StrEnum):
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    PROFILE = "profile"


def _day(text: str) -> datetime:
    try:
        day = datetime.strptime(text, "%Y-%m-%d")
        if 1970 <= day.year < 9999:
            return day
    except ValueError:
        pass
    raise typer.BadParameter("write a date from 1970 on as YYYY-MM-DD")


def usage(
    context: typer.Context,
    sessions: Sessions = None,
    profiles: Annotated[
        list[str] | None, typer.Option("--profile", metavar="NAME", help="Only this profile.")
    ] = None,
    period: Annotated[
        Period | None,
        typer.Option(help="Only the last hour, 24 hours, 7 days or 30 days. Default: all time."),
    ] = None,
    since: Annotated[
        datetime | None, typer.Option(parser=_day, metavar="DATE", help="The first day to count.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(parser=_day, metavar="DATE", help="The last day to count.")
    ] = None,
    by: Annotated[
        list[By] | None,
        typer.Option(help="Split by local time, or add up each profile's sessions. Or both."),
    ] = None,
    config: ConfigOption = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show tokens and their estimated API cost, by session and model."""
    splits = set(by or ()) - {By.PROFILE}
    if len(splits) > 1:
        raise typer.BadParameter("--by takes only one of hour, day, week and month")
    if as_json and as_csv:
        raise typer.BadParameter("--json and --csv exclude each other")
    if since and until and since > until:
        raise typer.BadParameter("--since is later than --until")
    question = Question(
        sessions or (),
        profiles or (),
        period,
        since,
        until and until + timedelta(1),
        min(splits, default=None),
        By.PROFILE in (by or ()),
    )
    with options.reporting(as_json, "rows"), terminal.progress("Reading records") as advance:
        found = report(options.open_project(context, config), question, terminal.waiting, advance)
    if as_csv:
        _show_csv(found)
    elif not as_json:
        _show_table(found)
    options.finish(
        found.diagnostics, {"rows": found.rows, "total": found.total} if as_json else None
    )


def _show_table(found: Report) -> None:
    if not found.rows:
        terminal.say("No usage is recorded.")
        return
    names = [n for n in ("period", "session", "profile", "model") if getattr(found.rows[0], n)]
    titles = ("INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST")
    figures = [titles, *map(_figures, (*found.rows, found.total))]
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    header, *body, total = ([*map(str.rjust, row, widths, strict=True)] for row in figures)
    lines: list[terminal.Line] = [
        [*(getattr(row, name) for name in names), *cells]
        for row, cells in zip(found.rows, body, strict=True)
    ]
    lines.append([Styled(cell, "bold") for cell in ("total", *[""] * (len(names) - 1), *total)])
    terminal.show_table([*map(str.upper, names), *header], lines)
    if found.total.partial:
        terminal.say("+ at least this much: some usage is incomplete or has no price.", err=True)


def _figures(row: Row) -> tuple[str, ...]:
    tokens = (row.input_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens)
    if row.cost_usd is None:
        cost = "unpriced"
    else:
        cost = f"${row.cost_usd:,.{4 if 0 < row.cost_usd < 0.01 else 2}f}"
    return *(f"{count:,}" for count in tokens), cost + "+" * row.partial


def _show_csv(found: Report) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(vars(found.total))
    writer.writerows(map(_cell, vars(row).values()) for row in found.rows)
    sys.stdout.flush()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str):
        # A spreadsheet runs these as formulas, and may take a semicolon or a tab for a new cell.
        return re.sub(r"(^|[;\t])(?=[\s\"]*[-=+@])", r"\1'", terminal.printable(value))
    return value
