"""`mj login` and `mj models`."""

from enum import StrEnum
from typing import Annotated

import typer

from mj.cli import options, terminal
from mj.cli.options import ConfigOption, Json, Offline, Yes
from mj.cli.terminal import Styled
lazy from mj.reconciler.project import Project
lazy from mj.workflows.accounts.login import Request, Result, sign_in
lazy from mj.workflows.accounts.models import Listing, list_models, require_model
lazy from mj.workflows.accounts.scratch import unwind_when_ended
lazy from mj.workflows.sessions import keep_login


class Side(StrEnum):
    HOME = "home"
    SESSION = "session"


def login(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            autocompletion=options.session_names,
            show_default=False,
            help="The profile, if several are enabled. With --keep, sessions; default: all.",
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The same as NAME. With --keep, only its sessions."),
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="ID", help="A login method of the ACP server.")
    ] = None,
    cli: Annotated[bool, typer.Option("--cli", help="Use the harness's CLI on PATH.")] = False,
    setup_token: Annotated[
        bool, typer.Option("--setup-token", help="Make Claude's long-lived token.")
    ] = False,
    keep: Annotated[
        Side | None, typer.Option(help="Settle a conflict instead: whose login stays.")
    ] = None,
    config: ConfigOption = None,
    as_json: Json = False,
) -> None:
    """Sign a profile in, and give the login to its sessions."""
    if sum(map(bool, (method, cli, setup_token, keep))) > 1:
        raise typer.BadParameter("--method, --cli, --setup-token and --keep exclude each other")
    if names and not keep:
        if len({*names, profile or names[0]}) > 1:
            raise typer.BadParameter("name one profile to sign in")
        profile = names[0]
    with options.reporting(as_json):
        project = options.open_project(context, config)
        if keep:
            _keep(project, names or [], profile, keep, as_json)
            return
        unwind_when_ended()
        request = Request(profile, method, cli, setup_token)
        result = sign_in(project, request, lambda line: terminal.say(line, err=True))
    if not as_json:
        terminal.say(_outcome(result))
    fields = {name: value for name, value in vars(result).items() if name != "diagnostics"}
    options.finish(result.diagnostics, fields if as_json else None)


def _outcome(result: Result) -> str:
    if result.token_file:
        state = "is stored" if result.changed else "is unchanged"
        return f"The setup token {state} in {result.token_file}. Sessions get it when they start."
    who = f" as {', '.join(result.accounts)}" if result.accounts else ""
    state = "The login changed" if result.changed else "The login is unchanged"
    pushed = f", and went to {terminal.id_ranges(result.sessions)}" if result.sessions else ""
    return f"Signed {result.profile} in{who}. {state}{pushed}."


def _keep(
    project: Project, sessions: list[str], profile: str | None, side: Side, as_json: bool
) -> None:
    settled, diagnostics = keep_login(project, sessions, profile, from_home=side is Side.HOME)
    if not as_json:
        terminal.say(
            f"Kept the {side}'s login: {', '.join(settled)}."
            if settled
            else "No login is in conflict."
        )
    options.finish(diagnostics, {"sessions": settled} if as_json else None)


def models(
    context: typer.Context,
    profile: Annotated[
        str | None, typer.Option(metavar="ID", help="A profile or an ACP server. Default: all.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Show the efforts of this model.")
    ] = None,
    unrestricted: Annotated[
        bool, typer.Option("--unrestricted", help="Ignore the profile's `models` list.")
    ] = False,
    config: ConfigOption = None,
    as_json: Json = False,
    offline: Offline = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask even if it is cached.")] = False,
    yes: Yes = False,
) -> None:
    """List the models and efforts that each profile offers."""
    network = options.network(offline, refresh, familiar=True)
    with options.reporting(as_json, "profiles"):
        project = options.open_project(context, config)
        unwind_when_ended()
        listings = list_models(
            project,
            [profile] if profile else [],
            network,
            model,
            agrees=lambda question: yes or terminal.agrees(question),
            on_install=lambda news: terminal.say(news, err=True),
        )
        if model:
            require_model(listings, model, unrestricted=unrestricted)
    for listing in () if as_json else listings:
        if listing.offer:
            _show(listing, model, unrestricted, heading=not profile)
    options.finish(
        list(dict.fromkeys(found for listing in listings for found in listing.diagnostics)),
        {"profiles": [_fields(one, model, unrestricted) for one in listings]} if as_json else None,
        failed=any(listing.offer is None for listing in listings),
    )


def _show(listing: Listing, model: str | None, unrestricted: bool, *, heading: bool) -> None:
    assert listing.offer
    choices, current = listing.models(unrestricted=unrestricted), listing.offer.model
    width, indent = max((len(one.value) for one in choices), default=0), "  " * heading
    if heading:
        terminal.say(Styled(listing.label or listing.name, "bold"))
    terminal.show(
        [indent, f"{one.value:{width}}  {one.name}", *[_CURRENT] * (one.value == current)]
        for one in choices
    )
    if not choices:
        terminal.say(f"{listing.name} lists no models; its own default is used.", err=True)
    if efforts := ", ".join(one.value for one in listing.efforts(model)):
        terminal.say(indent, f"effort ({model or current or 'default'}): {efforts}")


_CURRENT = Styled(" (current)", "dim")


def _fields(listing: Listing, model: str | None, unrestricted: bool) -> dict[str, object]:
    offer = listing.offer
    return {
        "profile": listing.name,
        "model": offer and offer.model,
        "effort": offer and offer.effort,
        "models": listing.models(unrestricted=unrestricted),
        "efforts": listing.efforts(model),
        "login_methods": listing.login_methods,
        "observed_at": offer and int(offer.observed_at),
        "stale": listing.stale,
    }
