"""`mj run` and `mj exec`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import (
    Acp,
    Candidates,
    ConfigOption,
    Offline,
    OneSession,
    Refresh,
)
from mj.cli.parsing import refuse_stray
from mj.schema.diagnostics import Fault
lazy from mj.cli import news
lazy from mj.cli.plan_view import draw
lazy from mj.cli.quota import choose
lazy from mj.reconciler.describe import describe
lazy from mj.reconciler.launch import Offer
lazy from mj.reconciler.plan import Plan
lazy from mj.reconciler.project import Project
lazy from mj.schema.facts import Network
lazy from mj.workflows.accounts.runtimes import install
lazy from mj.workflows.accounts.servers import serve
lazy from mj.workflows.directories import default_session, other_accounts
lazy from mj.workflows.running import Dialogue, Request
lazy from mj.workflows.running import run as run_session

NoApply = Annotated[bool, typer.Option("--no-apply", help="Use the staged files as they are.")]


CleanEnv = Annotated[
    bool, typer.Option("--clean-env", help="Start from a login shell's PATH, as on another host.")
]


def run(
    context: typer.Context,
    sessions: Candidates = None,
    config: ConfigOption = None,
    best: Annotated[
        bool, typer.Option("--best", help="Of several profiles, run the one with most quota left.")
    ] = False,
    acp: Acp = False,
    anywhere: Annotated[
        bool,
        typer.Option("--anywhere", help="Even in a directory that is bound to another profile."),
    ] = False,
    no_apply: NoApply = False,
    clean_env: CleanEnv = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Reconcile a session, then run its harness there."""
    sessions = sessions or []
    for index, word in enumerate(sessions):
        if (index and not best) or word.startswith("-"):
            refuse_stray(context, word, sessions[:index])
    network = options.network(offline, refresh, familiar=True)
    with options.reporting():
        project = options.open_project(context, config)
        if best:
            name = choose(project, sessions, network)
        else:
            name = sessions[0] if sessions else default_session(project, Path.cwd())
        if not anywhere:
            _check_directory(project, name)
        _launch(
            project,
            Request(name, context.meta["child"], True, acp, not no_apply, network, clean_env),
        )


def execute(
    context: typer.Context,
    session: OneSession,
    config: ConfigOption = None,
    no_apply: NoApply = False,
    clean_env: CleanEnv = False,
    offline: Offline = False,
    refresh: Refresh = False,
) -> None:
    """Reconcile a session, then run any command with its environment."""
    if not context.meta["child"]:
        raise typer.BadParameter("give the command after `--`, as in `mj exec work -- env`")
    network = options.network(offline, refresh, familiar=True)
    with options.reporting():
        request = Request(
            session, context.meta["child"], False, False, not no_apply, network, clean_env
        )
        _launch(options.open_project(context, config), request)


def _check_directory(project: Project, name: str) -> None:
    if bound := other_accounts(project, name, Path.cwd()):
        where = f"This directory is bound to {', '.join(bound)}."
        terminal.confirm(
            f"{where} Run {name} here?", f"{where} To run {name} here, pass --anywhere."
        )


def _launch(project: Project, request: Request) -> None:
    def confirm(plan: Plan) -> None:
        terminal.show(draw(describe(project, plan)), err=True)
        terminal.confirm(
            "This brings a new hook, command, provider URL or cloud access. Apply it?",
            "It brings a new hook, command, provider URL or cloud access. "
            f"Review it with `mj apply {request.session}`.",
        )

    def tell(line: str) -> None:
        terminal.say(line, err=True)

    dialogue = Dialogue(confirm, news.announce, news.afterwards, terminal.waiting, tell)

    def start(project: Project) -> int:
        session = partial(run_session, project, request, dialogue)
        return serve(project, request, session, terminal.agrees) if request.acp else session()

    try:
        raise typer.Exit(start(project))
    except Offer as offer:
        question = f"{offer}. Pin the version that mj was tested with in mj.lock, and install it?"
        if request.network is Network.OFFLINE or not terminal.agrees(question):
            raise
    if failures := install(project, [request.session], Network.AS_NEEDED, tell)[1]:
        raise Fault(*failures)
    raise typer.Exit(start(project.reopen()))
