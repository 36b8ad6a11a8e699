"""The commands with which sessions come and go."""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.filesize import decimal

from mj.cli import options, terminal
from mj.cli.options import Acp, ConfigOption, Json, Offline, OneSession, Refresh, Sessions, Yes
from mj.cli.terminal import plural
lazy from mj.cli.plan_view import draw
lazy from mj.reconciler.apply import Terms
lazy from mj.reconciler.describe import describe
lazy from mj.workflows import collect, far_runtimes, sessions
lazy from mj.workflows.accounts import runtimes
lazy from mj.workflows.conversations import transfer
lazy from mj.workflows.directories import default_session
lazy from mj.workflows.shims import write_shim
lazy from mj.workflows.status import folder_of


def new(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="ID", help="Default: PROFILE-N.")] = None,
    profile: Annotated[str | None, typer.Option(help="Default: as for `mj run`.")] = None,
    target: Annotated[str, typer.Option(help="Where it runs.")] = "localhost",
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Make a session that the config does not declare, and print its id."""
    network, terms = options.network(offline, refresh), Terms("new", on_wait=terminal.waiting)
    with options.reporting(as_json):
        project = options.open_project(context, config)
        profile = profile or default_session(project, Path.cwd(), "Pass --profile with")
        plan = sessions.new(project, name, profile, target, network, terms)
        entry = plan.sessions[-1]
        sessions.require_usable(project, entry, plan)
    made = {
        "id": entry.id,
        "profile": profile,
        "target": target,
        "home": folder_of(project, entry.home),
    }
    if not as_json:
        terminal.say(entry.id)
    options.finish(plan.diagnostics, {**made, "sessions": [made]} if as_json else None)


def close(
    context: typer.Context, session: OneSession, config: ConfigOption = None, as_json: Json = False
) -> None:
    """Retire a session that `mj new` made. Its history stays until `mj gc`."""
    with options.reporting(as_json):
        project = options.open_project(context, config)
        plan = sessions.close(project, [session], Terms("close", on_wait=terminal.waiting))
        reports = describe(project, plan)
    if not as_json:
        terminal.show(draw(reports, done=True))
    options.finish(plan.diagnostics, {"sessions": reports} if as_json else None)


def import_conversations(
    context: typer.Context, session: OneSession, config: ConfigOption = None, as_json: Json = False
) -> None:
    """Copy the conversations of the profile's own home into a session."""
    _transfer(context, session, config, as_json, inward=True)


def export_conversations(
    context: typer.Context, session: OneSession, config: ConfigOption = None, as_json: Json = False
) -> None:
    """Copy a session's conversations into the profile's own home."""
    _transfer(context, session, config, as_json, inward=False)


def _transfer(
    context: typer.Context, session: str, config: Path | None, as_json: bool, *, inward: bool
) -> None:
    with options.reporting(as_json):
        done = transfer(options.open_project(context, config), session, inward=inward)
    if not as_json:
        terminal.say(f"Copied {plural(done.copied, 'file')} from {done.source} to {done.target}.")
    fields: dict[str, object] = {"from": done.source, "to": done.target, "copied": done.copied}
    options.finish(done.diagnostics, fields if as_json else None)


def shim(
    context: typer.Context,
    session: OneSession,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: with mj's state.")
    ] = None,
    acp: Acp = False,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Write an executable that runs a session, for an IDE, and print its path."""
    with options.reporting(as_json):
        path = write_shim(options.open_project(context, config), session, out, acp=acp)
    if not as_json:
        terminal.say(str(path))
    options.finish([], {"path": str(path)} if as_json else None)


def collect_garbage(
    context: typer.Context,
    sessions: Sessions = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every stopped home, retired or not.")
    ] = False,
    lost: Annotated[
        bool, typer.Option("--lost", help="Give up the homes on hosts that do not answer.")
    ] = False,
    yes: Yes = False,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Delete retired homes with their conversations, and unused runtimes. It asks first."""
    with options.reporting(as_json, "deleted"):
        project = options.open_project(context, config)
        garbage = collect.find(project, sessions or [], everything=everything, lost=lost)
        leaving, sweeping = {item.row.id for item in garbage}, not (sessions or lost)
        here = runtimes.unused(project) if sweeping else []
        far = far_runtimes.unused(project, leaving) if sweeping else []
        unused = here + [entry.shown for entry in far]
        for item in garbage:
            lines = [f"{decimal(size):>10}  {path}" for path, size in item.folders.items()]
            made = ", ".join(f"{name} ({plural(n, 'file')})" for name, n in item.made_there.items())
            lines[1:1] = [f"{'':>10}  which holds the session's own {made}"] if made else []
            terminal.show(([line] for line in lines), err=as_json)
        for one in unused:
            terminal.say(f"{decimal(one.bytes):>10}  {one.path} ({one.name})", err=as_json)
        if (garbage or unused) and not yes:
            warning = ", conversations and memory included" if garbage else ""
            question = f"Delete {_counted(len(garbage), len(unused))}{warning}?"
            if lost:
                question = f"Give up {plural(len(garbage), 'home')} that cannot be reached?"
            terminal.confirm(question, "Pass --yes.")
        deleted, diagnostics = collect.collect(project, garbage) if garbage else ([], [])
        removed = runtimes.collect(here) + far_runtimes.collect(far)
    sizes = [sum(item.folders.values()) for item in deleted]
    rows = [{"id": d.name, "bytes": size} for d, size in zip(deleted, sizes, strict=True)]
    if not as_json:
        freed = decimal(sum(sizes) + sum(one.bytes for one in removed))
        done = f"Deleted {_counted(len(deleted), len(removed))}, {freed}."
        if lost:
            done = f"Gave up {plural(len(deleted), 'home')}. Logins and files stay on the host."
        terminal.say(done if garbage or unused else "Nothing to delete.")
    fields: dict[str, object] = {"deleted": rows, "runtimes": removed}
    options.finish(diagnostics, fields if as_json else None, failed=len(deleted) < len(garbage))


def _counted(homes: int, runtimes: int) -> str:
    counts = [plural(homes, "home")] if homes or not runtimes else []
    return " and ".join(counts + ([plural(runtimes, "runtime")] if runtimes else []))
