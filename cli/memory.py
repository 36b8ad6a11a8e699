"""`mj serve-memory`, which a harness starts."""

import os
from pathlib import Path
from typing import Annotated

import typer

from mj.cli.options import ConfigOption, open_project, reporting
lazy from mj.workflows.seats.memory import server

StagedFor = Annotated[str | None, typer.Option(help="Refuse a session of any other profile.")]


def serve(
    context: typer.Context, config: ConfigOption = None, staged_for: StagedFor = None
) -> None:
    """Serve mj-memory to the session in which this runs."""
    with reporting():
        server.serve(open_project(context, config), os.environ, Path.cwd(), staged_for)
