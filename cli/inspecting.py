"""`mj status` and `mj history`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline, Refresh, Sessions
from mj.cli.terminal import Line, Styled, id_ranges
lazy from mj.reconciler.state import Event
lazy from mj.workflows.following import last_look
lazy from mj.workflows.history import recent
lazy from mj.workflows.status import survey_status

_STATE_COLOURS = {"in sync": "green", "blocked": "red", "skipped": "dim", "retired": "dim"}
_LISTED_CHANGES = 12


def status(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List retired sessions too.")] = False,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """List the sessions, their logins, and what was added inside them."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json):
        project = options.open_project(context, config)
        rows, diagnostics = survey_status(project, sessions or [], network, retired=everything)
        following = last_look(project)
    diagnostics += following.diagnostics if following else []
    if not as_json:
        terminal.show_table(
            ("SESSION", "PROFILE", "KIND", "STATE", "LOGIN", "HOME"),
            [
                (
                    *(row.id, row.profile, row.kind or ""),
                    Styled(
                        row.state + ", running" * row.running,
                        _STATE_COLOURS.get(row.state, "yellow"),
                    ),
                    ", ".join(map(str, row.logins)),
                    row.home or "",
                )
                for row in rows
            ],
        )
        for row in filter(lambda row: row.additions, rows):
            terminal.show([[], [f"Added in {row.id}:"], *([f"  {name}"] for name in row.additions)])
        if following:
            where = f"{following.branch} at {following.commit[:12]}"
            terminal.show([[], [f"Following {where}, last fetched {following.checked_at}."]])
    options.finish(diagnostics, {"sessions": rows, "git": following} if as_json else None)


def history(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many entries.")] = 20,
    as_json: Json = False,
) -> None:
    """Show what was applied, when, and from which commit. Newest first."""
    with options.reporting(as_json, "history"):
        events = recent(options.open_project(context, config), sessions or [], limit)
    if not as_json:
        terminal.show(
            [line for event in events for line in _event_lines(event)]
            or [[f"Nothing has been applied{f' to {id_ranges(sessions)}' if sessions else ''}."]]
        )
    options.finish([], {"history": events} if as_json else None)


def _event_lines(event: Event) -> Iterator[Line]:
    commit, dirty, _ = (event.git_commit or "").partition("-dirty")
    source = f"  from {commit[:12]}{' with uncommitted changes' if dirty else ''}" if commit else ""
    yield [Styled(event.at, "bold"), f"  mj {event.command}", Styled(source, "dim")]
    for group in event.sessions:
        verb = "delete" if event.command == "gc" else group["action"]
        yield [f"  {verb} {id_ranges(group['ids'])}"]
        details = [_change_text(change) for change in group["changes"]]
        details += [f"{verb} ${name}" for name, verb in group["environment"].items()]
        yield from ([f"      {detail}"] for detail in details[:_LISTED_CHANGES])
        if len(details) > _LISTED_CHANGES:
            yield [Styled(f"      and {len(details) - _LISTED_CHANGES:,} more", "dim")]
        yield from ([f"      set aside in {place}"] for place in group["set_aside"])


def _change_text(change: dict[str, Any]) -> str:
    keys = (
        f": {', '.join(change['keys'])}" if change["keys"] and change["action"] == "update" else ""
    )
    return f"{change['action']} {change['path']}{keys}"
