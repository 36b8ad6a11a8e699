"""`mj lock` and `mj adopt`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, OneSession, Yes
from mj.cli.terminal import Line, Styled
lazy from mj.cli.plan_view import SIGNS, value_text
lazy from mj.workflows.authoring import adopt as adoption
lazy from mj.workflows.authoring.lock import Moved
lazy from mj.workflows.authoring.lock import lock as lock_pins

_LISTED_FILES = 20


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
    if names and not update:
        raise typer.BadParameter("a name goes with --update")
    with options.reporting(as_json, "pins"):
        moved = lock_pins(
            options.open_project(context, config, editing=True), names or [], update=update
        )
    if not as_json:
        terminal.show(
            [line for pin in moved for line in _pin_lines(pin)] or [["No pin has changed."]]
        )
    options.finish([], {"pins": moved} if as_json else None)


def _pin_lines(pin: Moved) -> Iterator[Line]:
    sides = [_spelt(side) for side in (pin.before, pin.after) if side]
    verb = "create" if not pin.before else "update" if pin.after else "delete"
    yield [SIGNS[verb], " ", Styled(f"{pin.section}.{pin.name}", "bold"), f" {' -> '.join(sides)}"]
    files = list((pin.files or {}).items())
    for path, change in files[:_LISTED_FILES]:
        yield ["    ", SIGNS[change], f" {path}"]
    if len(files) > _LISTED_FILES:
        yield [Styled(f"    and {len(files) - _LISTED_FILES:,} more", "dim")]


def _spelt(pin: Any) -> str:
    if not isinstance(pin, dict):
        return "a damaged pin"
    packages = (part for part in pin.values() if isinstance(part, dict))
    named = ", ".join(f"{part.get('package')}@{part.get('version')}" for part in packages)
    return named or str(pin.get("commit"))[:12]


def adopt(
    context: typer.Context,
    session: OneSession,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Servers, skills or keys. Default: all."),
    ] = None,
    yes: Yes = False,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Take what was added inside a session into the config."""
    with options.reporting(as_json, "adopted"):
        found = adoption.find(options.open_project(context, config), session, names or [])
        lines: list[Line] = [
            [
                *(Styled("+ ", "green"), f"{item.kind} ", Styled(item.name, "bold")),
                f": {item.goes_to}",
                "" if (value := item.shown_value) is None else f" = {value_text(value)}",
            ]
            for item in found.items
        ]
        terminal.show(lines or [["Nothing was added that can be adopted."]], err=as_json)
        if found.items:
            if not yes:
                terminal.confirm("Write these into the config?", "Pass --yes.")
            adoption.write(found)
            terminal.say("Review the config, then run `mj apply`.", err=as_json)
    rows = [{"kind": item.kind, "name": item.name, "to": item.goes_to} for item in found.items]
    options.finish(found.diagnostics, {"adopted": rows} if as_json else None)
