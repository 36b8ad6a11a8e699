"""`mj run`, `mj exec` and `mj watch`."""

import signal
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from mj.cli import options, terminal
from mj.cli.options import (
    Acp,
    AnySession,
    ConfigOption,
    Json,
    Offline,
    OneSession,
    Refresh,
    Sessions,
)

if TYPE_CHECKING:
    from mj.reconciler.news import News
    from mj.reconciler.plan import Plan
    from mj.reconciler.project import Project
    from mj.workflows.running import Request

NoApply = Annotated[bool, typer.Option("--no-apply", help="Use the staged files as they are.")]


class WithArguments(TyperCommand):
    """Keeps what follows `--` for the child, so that it is never taken for a session's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["child"] = args[split + 1 :]
        ctx.allow_extra_args = ctx.ignore_unknown_options = True
        if (extra := super().parse_args(ctx, args[:split])) and not ctx.resilient_parsing:
            ctx.fail(f"mj does not take `{extra[0]}`. What is meant for the child goes after `--`.")
        return extra

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            *super().collect_usage_pieces(ctx),
            "[-- ARGS...]" if self.name == "run" else "-- CMD...",
        ]


def run(
    context: typer.Context,
    session: AnySession = None,
    config: ConfigOption = None,
    acp: Acp = False,
    no_apply: NoApply = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Reconcile a session, then run its harness there."""
    from mj.workflows.running import Request, default_session

    network = options.network(offline, refresh, familiar=True)
    with options.reporting():
        project = options.open_project(context, config)
        name = session or default_session(project, Path.cwd())
        _launch(project, Request(name, context.meta["child"], True, acp, not no_apply, network))


def execute(
    context: typer.Context,
    session: OneSession,
    config: ConfigOption = None,
    no_apply: NoApply = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Reconcile a session, then run any command with its environment."""
    from mj.workflows.running import Request

    if not context.meta["child"]:
        raise typer.BadParameter("give the command after `--`, as in `mj exec work -- env`")
    network = options.network(offline, refresh, familiar=True)
    with options.reporting():
        request = Request(session, context.meta["child"], False, False, not no_apply, network)
        _launch(options.open_project(context, config), request)


def _launch(project: "Project", request: "Request") -> None:
    from mj.cli import news
    from mj.workflows.running import Dialogue, run

    def confirm(plan: "Plan") -> None:
        from mj.cli.plan_view import draw
        from mj.reconciler.describe import describe

        terminal.show(draw(describe(project, plan)), err=True)
        terminal.confirm(
            "This brings a new hook, command or provider URL. Apply it?",
            "It brings a new hook, command or provider URL. "
            f"Review it with `mj apply {request.session}`.",
        )

    raise typer.Exit(
        run(project, request, Dialogue(confirm, news.announce, news.afterwards, terminal.waiting))
    )


def watch(
    context: typer.Context,
    sessions: Sessions = None,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
) -> None:
    """Keep files and logins in step, until interrupted."""
    from mj.cli.news import Log
    from mj.reconciler.apply import Terms
    from mj.reconciler.loop import Loop
    from mj.reconciler.news import News
    from mj.reconciler.survey import Survey

    with options.reporting():
        project = options.open_project(context, config)
        project.check_owner()
        project.prepare_data()
        survey, log = Survey(project, sessions or (), options.network(offline, False)), Log(as_json)
        survey.selection().check_names()

    # Only this thread prints, so a reader that is slow or gone never holds up a login.
    inbox: SimpleQueue[News | int] = SimpleQueue()
    loop = Loop(survey, Terms("watch", unattended=True), inbox.put, lambda: inbox.put(1))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: inbox.put(0))
    log.line("started", f"watching {project.config.path}")
    loop.start()
    try:
        # A number is the status to exit with.
        while isinstance(status := _next(inbox), News):
            log.news(status)
    finally:
        loop.stop()
    with suppress(OSError):  # After SIGHUP there may be no terminal.
        while not inbox.empty():
            if isinstance(late := inbox.get(), News):
                log.news(late)
        log.line("stopped", "stopped")
    raise typer.Exit(status)


def _next(inbox: "SimpleQueue[News | int]") -> "News | int":
    while True:
        # A signal that comes just before the wait does not end it, and its handler would never run.
        with suppress(Empty):
            return inbox.get(timeout=0.5)
