"""`mj run` and `mj exec`: reconcile one session, then keep it in step while a child runs."""

import fcntl
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mj.reconciler import guard, launch, risks
from mj.reconciler.apply import Terms, apply
from mj.reconciler.child import Child
from mj.reconciler.host import locks, safe
from mj.reconciler.logins.sync import Logins
from mj.reconciler.loop import Loop
from mj.reconciler.news import News
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault
from mj.schema.facts import Network
from mj.workflows.sessions import find_session

# Shell scripts take the descriptors below this for their own redirections.
_LEASE_DESCRIPTOR = 10


@dataclass(frozen=True)
class Request:
    session: str
    arguments: Sequence[str]
    # True to run the harness with `arguments`, False to run `arguments` themselves.
    harness: bool
    acp: bool = False
    apply: bool = True
    network: Network = Network.FAMILIAR


@dataclass(frozen=True)
class Dialogue:
    """How the person is asked and told."""

    # Shown a plan with new hooks, commands or provider URLs. It raises Fault to refuse.
    confirm: Callable[[Plan], None]
    announce: Callable[[SessionPlan, list[Diagnostic]], None]
    # The terminal is the child's while it runs, so news comes after it has ended.
    tell: Callable[[News], None]
    on_wait: Callable[[], None]
    on_install: Callable[[str], None] | None = None


def run(project: Project, request: Request, dialogue: Dialogue) -> int:
    """Returns the child's exit status."""
    project.prepare_data()
    project.check_owner()
    survey, entry = find_session(project, request.session, request.network)
    # Before the apply, so that the session cannot be retired in between. The child inherits it.
    fcntl.fcntl(locks.take_lease(project.work(entry.home)), fcntl.F_DUPFD, _LEASE_DESCRIPTOR)
    terms = Terms("run", unattended=True, hold_risks=True, on_wait=dialogue.on_wait)
    plan = _reconcile(survey, terms, dialogue) if request.apply else _as_it_is(entry, survey)
    entry = next(
        found for found in plan.sessions if found.action != "retire" and found.home == entry.home
    )
    if entry.action == "blocked" or not entry.compiled:
        raise Fault(*plan.diagnostics)

    project, renew = survey.project, request.network is not Network.OFFLINE
    claims = survey.claims(plan)
    if not request.apply:
        claims = {home: replace(claim, slots=None) for home, claim in claims.items()}
    survey.add_logins(plan, Logins(project).sync(claims, renew=renew))
    variables = launch.environment(
        project, entry.home, entry.compiled, Path.cwd(), request.network, dialogue.on_install
    )
    harness, argv = entry.compiled.harness, list(request.arguments)
    if request.harness:
        argv = launch.harness_command(harness, variables, acp=request.acp) + argv
    if os.path.basename(argv[0]) == harness.command and os.isatty(0):
        argv[1:1] = harness.terminal_arguments
    if (desired := entry.compiled.desired).policies:
        root = project.home(entry.home)
        live = {name: safe.read(root, name) or b"" for name in desired.documents}
        is_harness = os.path.basename(argv[0]) == harness.command
        guard.at_launch(desired, root, live, variables, argv[1:] if is_harness else ())
    launch.import_logins(project, entry.home, harness, argv, variables)
    dialogue.announce(entry, plan.diagnostics + desired.warnings)

    news: list[News] = []
    loop = Loop(survey, replace(terms, on_wait=None) if request.apply else None, news.append)
    try:
        child = Child(argv, variables)
    except OSError as error:
        cause = f"`{argv[0]}` cannot be started: {error.strerror}"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Check the command and PATH.") from None
    except UnicodeEncodeError:  # Its own text can quote a secret.
        cause = "a variable holds a character that this locale cannot encode"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Use a UTF-8 locale.") from None
    try:
        loop.start(plan)
        status = child.wait(loop.paused)
    finally:
        loop.stop()
    loop.last_pass()
    for item in news:
        dialogue.tell(item)
    return status


def _reconcile(survey: Survey, terms: Terms, dialogue: Dialogue) -> Plan:
    plan = apply(survey, terms)
    if any(entry.risks for entry in plan.sessions):
        proposed = survey.plan(unattended=True)
        dialogue.confirm(proposed)
        if any(
            entry.compiled and entry.compiled.desired.is_provisional for entry in proposed.sessions
        ):
            proposed = _with_catalog(survey, proposed)
        plan = apply(survey, replace(terms, hold_risks=False, approved=proposed.approval()))
    return plan


def _with_catalog(survey: Survey, approved: Plan) -> Plan:
    """The approved plan once its provider has been asked, unless the settings changed meanwhile."""

    def settings(plan: Plan) -> list[object]:
        return [change.keys for entry in plan.sessions for change in entry.changes if change.keys]

    survey.outcomes = replace(survey, network=Network.AS_NEEDED, outcomes={}).compile().outcomes
    whole = survey.plan(unattended=True)
    return whole if whole.failed or settings(whole) == settings(approved) else approved


def _as_it_is(entry: SessionPlan, survey: Survey) -> Plan:
    if not entry.exists or not entry.recorded or entry.recorded.profile != entry.profile:
        cause = f"`{entry.id}` has not been applied with the profile `{entry.profile}`"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Run `mj apply`, or leave out --no-apply.")
    # Variables are set at launch, and their earlier values are not stored.
    assert entry.compiled
    if risky := risks.in_environment(entry.environment, entry.compiled.desired.declared):
        cause = f"the config has changed {', '.join(risky)}, which even --no-apply would use"
        raise fault(Rule.NOT_CONFIRMED, cause, f"Review it with `mj apply {entry.id}`.")
    unchanged = replace(entry, action="none", changes=[], environment={})
    return Plan([unchanged], survey.outcomes[entry.profile].diagnostics)
