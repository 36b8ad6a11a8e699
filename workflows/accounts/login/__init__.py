"""`mj login`: sign in within an empty scratch home, and install the login only on success."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mj.providers.git import would_track
from mj.reconciler.compiled import Compiled
from mj.reconciler.logins.report import unheard, without_hosts
from mj.reconciler.logins.sync import Logins
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers import compiler
from mj.renderers.draft import Draft
from mj.renderers.harnesses import harness_for
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.facts import Facts, Network
from mj.workflows.accounts import scratch
from mj.workflows.accounts.login import install, setup_token
from mj.workflows.accounts.login.flow import Flow, not_signed_in
from mj.workflows.sessions import require_usable

# What blocks a profile and may be put right by signing in.
_CURABLE = {Rule.WRONG_ACCOUNT, Rule.WRONG_PAYER}
_NOT_CACHED = {Rule.PIN_UNAVAILABLE, Rule.NO_CATALOG}


@dataclass(frozen=True)
class Request:
    profile: str | None = None
    method: str | None = None
    cli: bool = False
    setup_token: bool = False


@dataclass
class Result:
    profile: str
    changed: bool
    accounts: list[str] = field(default_factory=list)
    # The sessions that were given the new login.
    sessions: list[str] = field(default_factory=list)
    token_file: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


def sign_in(project: Project, request: Request, tell: Callable[[str], None]) -> Result:
    """`tell` shows a line to the person, who is then at the harness's own prompts."""
    name = _choose_profile(project, request.profile)
    project.prepare_data()
    project.check_owner()
    draft, compiled = _compile(project, name)
    harness = compiled.harness
    token_file = setup_token.file_for(draft, harness) if request.setup_token else None
    for path in [token_file] if token_file else install.destinations(draft):
        if would_track(path.resolve(), project.environ):
            cause, remedy = f"git would track {path}", "Add it to .gitignore, then sign in."
            raise fault(Rule.SIGN_IN_FAILED, cause, remedy, draft.place("home"))

    with scratch.scratch_folder(project) as folder:
        # Messages name a home after the folder that it is in.
        home, variables = scratch.empty_home(
            project, compiled, folder / "sign-in", tell, pinned=not request.cli
        )
        flow = Flow(draft, harness, home, variables, tell)
        scratch.add_settings(compiled, home, flow.recipe.settings.__contains__)
        if token_file:
            changed, found = setup_token.make(project, flow, token_file)
            return Result(name, changed, token_file=str(token_file), diagnostics=found)
        try:
            flow.run(request.method, cli=request.cli)
        except KeyboardInterrupt:
            raise not_signed_in("the sign-in was abandoned") from None
        changed, accounts, report = install.install(project, flow)

    survey = Survey(project, network=Network.OFFLINE)
    survey.names = [s.id for s in survey.selection().wanted() if s.profile == name]
    plan = survey.compile().plan(unattended=True)
    # A login can be one that no session has held yet, which only its profile knows of.
    plan.sessions = [
        entry
        for entry in plan.sessions
        if entry.exists and entry.compiled and entry.recorded and entry.recorded.profile == name
    ]
    rest = Logins(project).sync(survey.claims(plan))
    homes = report.changes.keys() | rest.changes.keys()
    sessions = sorted({Path(home).parent.name for home in homes})
    found = without_hosts(
        report.diagnostics + rest.diagnostics + unheard(plan.diagnostics),
        "Its sessions get the login with the next `mj apply` that reaches it.",
    )
    if (token := harness.setup_token) and (source := draft.key_sources.get(token.variable)):
        cause = f"sessions go on using the setup token from {source}, which outranks this login"
        found.append(Diagnostic(Rule.IGNORED, cause, "Remove it to use the login."))
    return Result(name, changed, accounts, sessions, diagnostics=found)


def _choose_profile(project: Project, name: str | None) -> str:
    config = project.config
    if name is None:
        disabled = {name for name, profile in config.profiles.items() if not profile.enabled}
        disabled |= {name for section, name in config.foreign if section == "profiles"}
        if len(enabled := sorted(config.top.profiles.keys() - disabled)) == 1:
            return enabled[0]
        remedy = f"Pass --profile with one of: {', '.join(enabled)}." if enabled else "Enable one."
        raise fault(Rule.UNKNOWN_NAME, "no single profile is the one to sign in to", remedy)
    if name not in config.top.profiles:
        remedy = suggest(name, config.top.profiles)
        raise fault(Rule.UNKNOWN_NAME, f"there is no profile `{name}`", remedy)
    return name


def _compile(
    project: Project, name: str, network: Network = Network.OFFLINE
) -> tuple[Draft, Compiled]:
    """Offline first, so that no key is fetched or sent for a profile that will be refused."""
    survey = Survey(project, [name], network).compile()
    outcome, plan = survey.outcomes[name], survey.plan(unattended=True)
    entry = next(entry for entry in plan.sessions if entry.id == name and entry.action != "retire")
    if (draft := outcome.draft) and draft.auth == "api-key":
        cause, remedy = f"`{name}` authenticates with an API key", "It needs no login."
        if harness_for(draft.profile.kind).sign_in and not draft.needs.catalog:
            remedy += ' To use a subscription instead, set auth = "login" on the profile.'
        raise fault(Rule.REFUSED, cause, remedy, draft.place())
    errors = {found.rule for found in outcome.diagnostics if found.is_error}
    if errors & _NOT_CACHED and network is Network.OFFLINE:
        return _compile(project, name, Network.FAMILIAR)
    if draft and errors and errors <= _CURABLE:
        return draft, Compiled(compiler.render(draft, Facts()), {})
    if not outcome.compiled or not draft:
        require_usable(project, entry, plan)
        raise Fault(*outcome.diagnostics)
    scratch.require_reviewed(scratch.as_recorded(survey, entry))
    return draft, outcome.compiled
