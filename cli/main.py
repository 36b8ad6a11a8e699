"""The `mj` command. Each command imports what it needs, to keep start-up short."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from mj.cli import (
    accounts,
    authoring,
    declaring,
    doctor,
    harness,
    inspecting,
    memory,
    planning,
    quota,
    running,
    seats,
    sessions,
    usage,
    watching,
)
from mj.cli.options import ConfigOption
from mj.schema.version import VERSION

app = typer.Typer(
    name="mj",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mj {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    config: ConfigOption = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Compile one config into a private home for each coding agent, and keep it that way."""


app.command("setup")(authoring.setup)
app.command("plan")(planning.plan)
app.command("apply")(planning.apply)
app.command("run", cls=running.WithArguments)(running.run)
app.command("exec", cls=running.WithArguments)(running.execute)
app.command("watch")(watching.watch)
app.command("status")(inspecting.status)
app.command("doctor")(doctor.doctor)
app.command("explain")(authoring.explain)
app.command("diff")(authoring.diff)
app.command("lock")(declaring.lock)
app.command("adopt")(declaring.adopt)
app.command("history")(inspecting.history)
app.command("new")(sessions.new)
app.command("close")(sessions.close)
app.command("login")(accounts.login)
app.command("models")(accounts.models)
app.command("quota")(quota.quota)
app.command("usage")(usage.usage)
app.add_typer(harness.app, name="harness")
app.command("roster")(seats.roster)
app.command("review")(seats.review)
app.command("serve-agents", hidden=True)(seats.serve_agents)
app.command("stop-hook", hidden=True)(seats.stop_hook)
app.command("serve-memory", hidden=True)(memory.serve)
app.command("import")(sessions.import_conversations)
app.command("export")(sessions.export_conversations)
app.command("shim")(sessions.shim)
app.command("gc")(sessions.collect_garbage)
app.command("schema")(authoring.schema)


def main() -> None:
    # A run makes many objects that live to its end, and hardly any cycles.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Building the other commands' options would take a tenth of a short run.
    named = [command for command in app.registered_commands if [command.name] == sys.argv[1:2]]
    app.registered_groups = [] if named else app.registered_groups
    app.registered_commands = named or app.registered_commands
    try:
        app(prog_name="mj")
    except OSError as error:
        # Commands report their own faults, so this one came from printing.
        print(f"mj: cannot write its output: {error.strerror}", file=sys.stderr)
        os._exit(1)
