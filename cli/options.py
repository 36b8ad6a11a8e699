"""The options that commands share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from mj.cli import terminal
from mj.schema.diagnostics import Diagnostic, Fault, Rule
lazy from mj.reconciler.project import Project
lazy from mj.reconciler.sites import session_in
lazy from mj.schema.facts import Network
lazy from mj.schema.reports import FORMAT, diagnostic_fields


def open_project(context: typer.Context, config: Path | None, *, editing: bool = False) -> Project:
    return Project.open(config_path(context, config), os.environ, editing=editing)


def config_path(context: typer.Context, config: Path | None) -> Path | None:
    given = config or context.find_root().params.get("config")
    return Path(given) if given else None


def network(offline: bool, refresh: bool, *, familiar: bool = False) -> Network:
    if offline and refresh:
        raise typer.BadParameter("--offline and --refresh exclude each other")
    usual = Network.FAMILIAR if familiar else Network.AS_NEEDED
    return Network.OFFLINE if offline else Network.REFRESH if refresh else usual


@contextmanager
def reporting(as_json: bool = False, listing: str = "sessions") -> Iterator[None]:
    """Turns a fault that stops the whole command into its diagnostics and exit status 1."""
    try:
        yield
        return
    except Fault as failure:
        diagnostics = failure.diagnostics
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if isinstance(error.filename, str) else ""
        remedy = "Check the path, its permissions and the free space."
        diagnostics = [Diagnostic(Rule.WRITE_FAILED, f"{where}{error.strerror}", remedy)]
    finish(diagnostics, {listing: []} if as_json else None, failed=True)


def json_report(diagnostics: list[Diagnostic], fields: dict[str, object]) -> dict[str, object]:
    return {"format": FORMAT, "diagnostics": list(map(diagnostic_fields, diagnostics)), **fields}


def finish(
    diagnostics: list[Diagnostic], json_fields: dict[str, object] | None, *, failed: bool = False
) -> None:
    """Print the diagnostics and any JSON, and exit with 1 if something went wrong."""
    terminal.show_diagnostics(diagnostics)
    if json_fields is not None:
        terminal.show_json(json_report(diagnostics, json_fields))
    if failed or any(diagnostic.is_error for diagnostic in diagnostics):
        raise typer.Exit(1)


def session_names(context: typer.Context, incomplete: str) -> list[str]:
    with suppress(Fault, OSError):
        project = open_project(context, context.params.get("config"))
        names = {session.id for session in project.config.sessions.values()}
        names |= {
            session_in(home)
            for home, row in project.state.sessions().items()
            if row.status != "retired"
        }
        return sorted(name for name in names if name.startswith(incomplete))
    return []


ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="PATH", help="The config file, or its folder."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use no network: only what is cached.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Fetch catalogs even if they are cached.")]
Fetch = Annotated[bool, typer.Option("--fetch", help="Fetch the commits that mj.lock pins.")]
Acp = Annotated[bool, typer.Option("--acp", help="Start the harness's ACP server, for an editor.")]
Sessions = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SESSION",
        autocompletion=session_names,
        show_default=False,
        help="Default: all.",
    ),
]
OneSession = Annotated[str, typer.Argument(metavar="SESSION", autocompletion=session_names)]
Candidates = Annotated[
    list[str] | None,
    typer.Argument(metavar="SESSION", autocompletion=session_names, help="Several, with --best."),
]
