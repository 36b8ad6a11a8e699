"""`mj lock` and `mj adopt`."""

from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json


def lock(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="With --update. Default: all.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Move pins to the newest.")] = False,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Pin what the config fetches, in mj.lock."""
    from mj.workflows.authoring.lock import lock

    with options.reporting(as_json, "pins"):
        moved = lock(options.open_project(context, config), names or [], update=update)
    if not as_json:
        terminal.show([f"{pin.section}.{pin.name}"] for pin in moved)
    options.finish([], {"pins": moved} if as_json else None)
