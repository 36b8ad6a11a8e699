"""`mj setup`, `mj diff`, `mj explain` and `mj schema`."""

import os
import shlex
import sys
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Fetch, Json, Offline, OneSession, Refresh
from mj.cli.terminal import Line, Styled, plural
from mj.schema.diagnostics import Diagnostic, Place
lazy from mj.cli import diff_view
lazy from mj.cli.plan_view import value_text
lazy from mj.reconciler.apply import Terms
lazy from mj.reconciler.nesting import outside
lazy from mj.schema.json_schema import config_schema
lazy from mj.schema.locations import config_path
lazy from mj.workflows.authoring.diff import diff as diff_against
lazy from mj.workflows.authoring.explain import Explained, Origin
lazy from mj.workflows.authoring.explain import explain as explain_profile
lazy from mj.workflows.authoring.setup import clone, import_conversations
lazy from mj.workflows.authoring.setup import setup as set_up


class DiffFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def setup(
    context: typer.Context,
    config: ConfigOption = None,
    url: Annotated[
        str | None, typer.Option("--from", metavar="GIT_URL", help="Clone a config instead.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Import conversations without asking.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a config for the agents on this machine, or add them to one."""
    environ, _ = outside(os.environ)
    given = options.config_path(context, config)
    path, mj = (
        config_path(given, environ).absolute(),
        f"mj -c {shlex.quote(str(given))}" if given else "mj",
    )
    with options.reporting(as_json, "added"):
        cloned = None if url is None else clone(url, path, environ)
        added = [] if cloned else set_up(path, environ)
        lines: list[Line] = [
            [Styled("+ ", "green"), Styled(f.id, "bold"), f": {f.harness.title}, {f.why}"]
            for f in added
        ]
        if cloned:
            export = f"`export MJ_CONFIG_DIR={shlex.quote(str(cloned.parent))}`, " * (
                cloned != path
            )
            lines += [
                [f"Cloned into {path.parent}. Next: {export}`{mj} doctor`, then `{mj} apply`."]
            ]
        elif added:
            lines += [[f"Wrote {path}. Next: `{mj} run {added[0].id}`."]]
        else:
            lines += [[f"{path} already has every agent on this machine."]]
        terminal.show(lines, err=as_json)

        diagnostics: list[Diagnostic] = []
        if used := [found.id for found in added if found.has_conversations]:
            question = (
                f"Copy the conversations of {', '.join(used)} in, so that you can continue them?"
            )
            if yes or (sys.stdin.isatty() and terminal.ask(question)):
                project, terms = (
                    options.open_project(context, path),
                    Terms("setup", on_wait=terminal.waiting),
                )
                copied, diagnostics = import_conversations(project, used, terms)
                for name, count in copied.items():
                    terminal.say(f"Copied {plural(count, 'file')} into {name}.", err=as_json)
            else:
                hint = f"For earlier conversations: `{mj} apply`, then `{mj} import {used[0]}`."
                terminal.say(hint, err=as_json)
    fields: dict[str, object] = {"config": str(path), "added": [found.id for found in added]}
    options.finish(diagnostics, fields if as_json else None)


def diff(
    context: typer.Context,
    revision: Annotated[str, typer.Argument(metavar="REV", help="The commit to compare with.")],
    config: ConfigOption = None,
    form: Annotated[
        DiffFormat, typer.Option("--format", help="Markdown suits a PR comment.")
    ] = DiffFormat.TEXT,
    fetch: Fetch = False,
    as_json: Json = False,
) -> None:
    """Show what the working tree changes in each profile's files, against a commit."""
    as_json = as_json or form is DiffFormat.JSON
    with options.reporting(as_json, "profiles"):
        found = diff_against(
            options.config_path(context, config), outside(os.environ)[0], revision, fetch=fetch
        )
    if not as_json:
        terminal.show(
            (diff_view.markdown if form is DiffFormat.MARKDOWN else diff_view.text)(found)
        )
    fields: dict[str, object] = {
        "commit": found.commit,
        "profiles": found.profiles,
        "notes": found.notes,
    }
    options.finish(found.diagnostics, fields if as_json else None)


def explain(
    context: typer.Context,
    session: OneSession,
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="A staged path, or `environment`.")
    ] = None,
    key: Annotated[
        str | None, typer.Argument(metavar="KEY", help="Such as mcp_servers.db.")
    ] = None,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Show a session's effective settings and environment, and where each value came from."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json, "values"):
        found, diagnostics = explain_profile(
            options.open_project(context, config), session, file, key, network
        )
    if not as_json:
        for path, values in groupby(found, lambda one: one.path if one.key else "copied files"):
            terminal.show(
                [[Styled(path, "bold")], *(line for one in values for line in _value_lines(one))]
            )
    rows = [vars(one) | vars(one.origin) for one in found]
    fields = {
        "session": session,
        "values": [{k: v for k, v in row.items() if k != "origin"} for row in rows],
    }
    options.finish(diagnostics, dict(fields) if as_json else None)


def _value_lines(one: Explained) -> list[Line]:
    def source(origin: Origin) -> str:
        place = Place(Path(origin.file), origin.line) if origin.file else None
        return f"{origin.layer}: {place}" if place else origin.layer

    what = (
        one.path
        if one.key is None
        else one.key
        if one.note == "removed"
        else f"{one.key} = {value_text(one.value)}"
    )
    remark = f"  # {source(one.origin)}{f', {one.note}' if one.note else ''}"
    return [
        [f"  {what}", Styled(remark, "dim")],
        *([Styled(f"      overrides {source(origin)}", "dim")] for origin in one.overrides),
    ]


def schema() -> None:
    """Print the JSON Schema of config.toml, for an editor."""
    terminal.show_json(config_schema())
