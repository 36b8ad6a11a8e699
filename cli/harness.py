"""`mj harness`."""

from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline
lazy from mj.workflows.accounts import runtimes
lazy from mj.workflows.accounts.runtimes import Program

app = typer.Typer(
    help="List and install pinned harnesses.", no_args_is_help=True, rich_markup_mode=None
)

Profiles = Annotated[
    list[str] | None, typer.Argument(metavar="PROFILE", show_default=False, help="Default: all.")
]


@app.command("list")
def list_programs(
    context: typer.Context,
    profiles: Profiles = None,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Show which harness and ACP bridge each profile runs."""
    with options.reporting(as_json, "programs"):
        rows, diagnostics = runtimes.listing(options.open_project(context, config), profiles or [])
    if rows and not as_json:
        _show(rows)
    options.finish(diagnostics, {"programs": rows} if as_json else None)


@app.command("install")
def install(
    context: typer.Context,
    profiles: Profiles = None,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Verify and unpack them again, even if installed.")
    ] = False,
) -> None:
    """Install what profiles pin. One that is named and has no pin gets mj's tested version."""
    network = options.network(offline, refresh)
    with options.reporting(as_json, "programs"):
        project = options.open_project(context, config)
        rows, diagnostics = runtimes.install(
            project, profiles or [], network, lambda news: terminal.say(news, err=True)
        )
    if rows and not as_json:
        _show(rows)
    elif not (as_json or diagnostics):
        terminal.say("No profile pins its harness. Name one to pin the version mj was tested with.")
    options.finish(diagnostics, {"programs": rows} if as_json else None)


def _show(rows: list[Program]) -> None:
    terminal.show_table(
        ("PROFILE", "PROGRAM", "FROM", "PINNED", "TESTED", "PATH"),
        [
            (
                *(row.profile, row.command, row.source, row.version or "-", row.tested or "-"),
                row.path or terminal.Styled("not installed", "yellow"),
            )
            for row in rows
        ],
    )
