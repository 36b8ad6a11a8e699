"""The `mj` command. Each command loads only what it needs, to keep start-up short."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from mj.cli.options import ConfigOption
from mj.cli.parsing import Command, Group, WithChild
from mj.schema.version import VERSION

# By heading in `--help`: each command's module and function.
_SECTIONS = {
    "Every day": {
        "setup": "authoring.setup",
        "plan": "planning.plan",
        "apply": "planning.apply",
        "run": "running.run",
        "exec": "running.execute",
        "status": "inspecting.status",
        "watch": "watching.watch",
    },
    "The config": {
        "doctor": "doctor.doctor",
        "explain": "authoring.explain",
        "diff": "authoring.diff",
        "lock": "declaring.lock",
        "adopt": "declaring.adopt",
        "schema": "authoring.schema",
    },
    "Sessions": {
        "new": "sessions.new",
        "close": "sessions.close",
        "history": "inspecting.history",
        "import": "sessions.import_conversations",
        "export": "sessions.export_conversations",
        "shim": "sessions.shim",
        "gc": "sessions.collect_garbage",
    },
    "Accounts and models": {
        "login": "accounts.login",
        "models": "accounts.models",
        "quota": "quota.quota",
        "usage": "usage.usage",
        "roster": "seats.roster",
        "review": "seats.review",
        "harness": "harness.app",
    },
    # Harnesses call these, and people do not.
    "": {
        "serve-agents": "seats.serve_agents",
        "stop-hook": "seats.stop_hook",
        "serve-memory": "memory.serve",
    },
}
COMMANDS = {name: title for title, section in _SECTIONS.items() for name in section}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mj {VERSION}")
        raise typer.Exit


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


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="mj",
        cls=Group,
        callback=_root,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        title = COMMANDS[name]
        module, _, function = _SECTIONS[title][name].partition(".")
        command = getattr(import_module(f"mj.cli.{module}"), function)
        if isinstance(command, typer.Typer):
            for inner in command.registered_commands:
                inner.cls = Command
            app.add_typer(command, name=name, rich_help_panel=title)
        else:
            parser = WithChild if name in ("run", "exec") else Command
            app.command(name, cls=parser, hidden=not title, rich_help_panel=title)(command)
    return app


def _refuse_pydantic_plugins() -> None:
    """A tracing plugin would be handed every value of the config, and looking for one is slow.

    pydantic's own switch is a variable, which mj's children would inherit.
    """
    no_plugins: Any = SimpleNamespace(get_plugins=tuple)
    sys.modules["pydantic.plugin._loader"] = no_plugins


def main() -> None:
    # A run makes many objects that live to its end, and hardly any cycles.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _refuse_pydantic_plugins()
    # Building the other commands would take a tenth of a short run.
    app = build_app(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)
    try:
        app(prog_name="mj")
    except OSError as error:
        # Commands report their own faults, so this one came from printing.
        print(f"mj: cannot write its output: {error.strerror}", file=sys.stderr)
        os._exit(1)
