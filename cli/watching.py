"""`mj watch`."""

import signal
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Annotated

import typer

from mj.cli import options
from mj.cli.options import ConfigOption, Json, Offline, Sessions
lazy from mj.cli.news import Log
lazy from mj.reconciler.apply import Terms
lazy from mj.reconciler.loop import Loop
lazy from mj.reconciler.news import News
lazy from mj.reconciler.survey import Survey
lazy from mj.workflows.accounts.quota_sampler import Sampler
lazy from mj.workflows.following import Follower


def watch(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    follow: Annotated[
        bool, typer.Option("--git", help="Follow the config's branch, and apply only commits.")
    ] = False,
    interval: Annotated[
        float,
        typer.Option(min=0.1, max=10**9, metavar="SECONDS", help="Between two fetches of --git."),
    ] = 60,
    quota_every: Annotated[
        int,
        typer.Option(
            min=0, max=10**9, metavar="SECONDS", help="Time between quota samples; 0 for none."
        ),
    ] = 600,
    as_json: Json = False,
    offline: Offline = False,
) -> None:
    """Keep files and logins in step, until interrupted."""
    if follow and offline:
        raise typer.BadParameter("--offline and --git exclude each other")
    with options.reporting():
        project = options.open_project(context, config).as_reviewed()
        project.committed_only = follow
        project.check_owner()
        project.prepare_data()
        survey, log = Survey(project, sessions or (), options.network(offline, False)), Log(as_json)
        survey.selection().check_names()

    # Only this thread prints, so a reader that is slow or gone never holds up a login.
    inbox: SimpleQueue[News | int] = SimpleQueue()
    on_crash = partial(inbox.put, 1)
    loop = Loop(survey, Terms("watch", unattended=True), inbox.put, on_crash)
    beside: list[Sampler | Follower] = [Sampler(survey, quota_every, inbox.put, on_crash)]
    if follow:
        with options.reporting():
            beside.append(Follower(project, loop, interval, inbox.put, on_crash))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: inbox.put(0))
    log.line("started", f"watching {project.config.path}")
    loop.start()
    for chore in beside:
        chore.start()
    try:
        # A number is the status to exit with.
        while isinstance(status := _next(inbox), News):
            log.news(status)
    finally:
        for chore in beside:
            chore.stop()
        loop.stop()
    with suppress(OSError):  # After SIGHUP there may be no terminal.
        while not inbox.empty():
            if isinstance(late := inbox.get(), News):
                log.news(late)
        log.line("stopped", "stopped")
    raise typer.Exit(status)


def _next(inbox: SimpleQueue[News | int]) -> News | int:
    while True:
        # A signal that comes just before the wait does not end it, and its handler would never run.
        with suppress(Empty):
            return inbox.get(timeout=0.5)
