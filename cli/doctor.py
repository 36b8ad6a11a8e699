"""`mj doctor`."""

import os
from enum import StrEnum
from typing import Annotated
lazy from textwrap import fill

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Fetch, Json, Offline, Refresh
from mj.schema.diagnostics import suggest
from mj.schema.rules import Rule
lazy from mj.cli import doctor_view
lazy from mj.workflows.doctor import examine
lazy from mj.workflows.doctor.repairs import repair


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"


def doctor(
    context: typer.Context,
    config: ConfigOption = None,
    ci: Annotated[
        bool, typer.Option("--ci", help="Judge the repository alone, not this machine.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Repair file modes, .gitignore and BOMs.")
    ] = False,
    form: Annotated[
        Format, typer.Option("--format", help="How to print the findings.")
    ] = Format.TEXT,
    explain: Annotated[
        str | None, typer.Option(metavar="CODE", help="Explain a code, or `all`.")
    ] = None,
    fetch: Fetch = False,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Check the config and this machine."""
    if explain is not None:
        print(_explanation(explain), end="")
        return
    if as_json and form not in (Format.TEXT, Format.JSON):
        raise typer.BadParameter("--json and --format exclude each other")
    if fetch and offline:
        raise typer.BadParameter("--offline and --fetch exclude each other")

    path = options.config_path(context, config)
    network = options.network(offline, refresh, familiar=True)
    with options.reporting():
        report = examine(path, os.environ, ci=ci, network=network, fetch=fetch)
        if fix:
            terminal.show(([f"Fixed: {made}"] for made in repair(report)), err=True)
            report = examine(path, os.environ, ci=ci, network=network, fetch=fetch)
    if as_json or form is Format.JSON:
        terminal.show_json(report.checks())
    elif form is Format.SARIF:
        terminal.show_json(doctor_view.sarif(report))
    else:
        terminal.show((doctor_view.github if form is Format.GITHUB else doctor_view.text)(report))
    counts = report.counts()
    if counts["error"] or (strict and counts["warning"]):
        raise typer.Exit(1)


def _explanation(code: str) -> str:
    """As Markdown. `all` is the manual's page of rules."""
    sections = {
        rule.code: f"## {rule.code}: {rule.title}\n\n{text}\n"
        for rule in Rule
        for text in [fill(f"{rule.severity.title()}. {rule.explanation}", 100)]
    }
    if code.lower() == "all":
        heading = "# Diagnostics\n\nThis page is the output of `mj doctor --explain all`.\n"
        return "\n".join([heading, *sections.values()])
    if code.upper() not in sections:
        raise typer.BadParameter(f"there is no such code. {suggest(code.upper(), sections)}")
    return sections[code.upper()]
