"""`mj run` and `mj exec`: reconcile one session, then keep it in step while a child runs."""

import fcntl
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mj.reconciler import access, guard, launch, risks
from mj.reconciler.apply import Terms, apply
from mj.reconciler.child import Child
from mj.reconciler.host import locks, scan
from mj.reconciler.host.supervisor import LEASE_DESCRIPTOR
from mj.reconciler.hosts import Unreachable
from mj.reconciler.logins.sync import Logins
from mj.reconciler.news import News
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers import targets
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault
from mj.schema.facts import Network
from mj.workflows.sessions import find_session
lazy from mj.reconciler.host.commands import login_path
lazy from mj.reconciler.loop import Loop
lazy from mj.reconciler.remote_launch import Launcher

# What `--clean-env` keeps of the caller's environment, besides the locale.
_BASICS = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "LANG", "TZ", "TMPDIR")


class Request(NamedTuple):
    session: str
    arguments: Sequence[str]
    # True to run the harness with `arguments`, False to run `arguments` themselves.
    harness: bool
    acp: bool = False
    apply: bool = True
    network: Network = Network.FAMILIAR
    # Start from a login shell's PATH and little else, as on another host.
    clean_env: bool = False


class Dialogue(NamedTuple):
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
    try:
        # Before the apply, so that the session cannot be retired in between.
        with _leased(survey.project, entry), ExitStack() as held:
            return _run(survey, entry, request, dialogue, held)
    except Unreachable as error:
        raise Fault(survey.project.sites.diagnostic(error)) from None


def _leased(project: Project, entry: SessionPlan) -> AbstractContextManager[None]:
    work = project.sites.path(project.work(entry.home))
    if not (host := project.sites.host(entry.site)).is_local:
        return host.hold(locks.leased, work)  # The process there takes one of its own too.
    # The child inherits it.
    fcntl.fcntl(locks.take_lease(work), fcntl.F_DUPFD, LEASE_DESCRIPTOR)
    return nullcontext()


def _run(
    survey: Survey, entry: SessionPlan, request: Request, dialogue: Dialogue, held: ExitStack
) -> int:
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
    if not request.apply or plan.renewal_due <= time.time():
        survey.add_logins(plan, Logins(project).sync(claims, renew=renew))
    entry = access.granted(project, entry, request.network)
    assert entry.compiled
    if entry.site:
        argv, variables = _there(project, entry, request, dialogue, held)
    else:
        argv, variables = _here(project, entry, request, dialogue)
    warnings = plan.diagnostics + entry.compiled.desired.warnings
    if request.harness and Rule.NO_GUARDIAN.code not in project.config.top.doctor.ignore:
        warnings += targets.missing_guardian(project.config, entry.compiled.harness, entry.target)
    dialogue.announce(entry, warnings)

    try:
        child = Child(argv, variables)
    except OSError as error:
        cause = f"`{argv[0]}` cannot be started: {error.strerror}"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Check the command and PATH.") from None
    except UnicodeEncodeError:  # Its own text can quote a secret.
        cause = "a variable holds a character that this locale cannot encode"
        raise fault(Rule.CANNOT_LAUNCH, cause, "Use a UTF-8 locale.") from None
    news: list[News] = []
    # Its first use, so that Loop is loaded while the child is starting.
    loop = Loop(survey, replace(terms, on_wait=None) if request.apply else None, news.append)
    try:
        loop.start(plan)
        status = child.wait(loop.paused)
    finally:
        # A login that was rotated while the connection was down must still come home.
        project.sites.host(entry.site).make_sure()
        loop.stop()
    loop.last_pass()
    for item in news:
        dialogue.tell(item)
    return status


def _here(
    project: Project, entry: SessionPlan, request: Request, dialogue: Dialogue
) -> tuple[list[str], dict[str, str]]:
    assert entry.compiled
    caller = replace(project, environ=_clean(project.environ)) if request.clean_env else project
    variables = launch.environment(
        caller, entry.home, entry.compiled, Path.cwd(), request.network, dialogue.on_install
    )
    harness, argv = entry.compiled.harness, list(request.arguments)
    if request.harness:
        argv = launch.harness_command(harness, variables, acp=request.acp) + argv
    if os.path.basename(argv[0]) == harness.command and os.isatty(0):
        argv[1:1] = harness.terminal_arguments
    _check_policy(project, entry, argv, variables)
    launch.import_logins(project, entry.home, harness, argv, variables)
    return argv, variables


def _check_policy(
    project: Project, entry: SessionPlan, argv: Sequence[str], variables: Mapping[str, str]
) -> None:
    assert entry.compiled
    if (desired := entry.compiled.desired).policies:
        home = project.home(entry.home)
        live = project.sites.call(scan.read_documents, home, list(desired.documents))
        is_harness = os.path.basename(argv[0]) == entry.compiled.harness.command
        arguments = argv[1:] if is_harness else ()
        guard.at_launch(desired, project.sites.shown(home), live, variables, arguments)


def _clean(environ: Mapping[str, str]) -> dict[str, str]:
    kept = {n: value for n, value in environ.items() if n in _BASICS or n.startswith("LC_")}
    return kept | {"PATH": login_path(kept | {"PATH": os.defpath})}


def _there(
    project: Project, entry: SessionPlan, request: Request, dialogue: Dialogue, held: ExitStack
) -> tuple[list[str], dict[str, str]]:
    """On another host, in a container, or both."""
    launcher = Launcher(project, entry, held)
    command = launcher.command(
        request.arguments,
        request.network,
        dialogue.on_install,
        harness=request.harness,
        acp=request.acp,
    )
    _check_policy(project, entry, command["argv"], command["variables"])
    launcher.check_version(command, harness=request.harness)
    launcher.import_logins(command)
    return launcher.start(command, terminal=os.isatty(0) and os.isatty(1) and not request.acp)


def _reconcile(survey: Survey, terms: Terms, dialogue: Dialogue) -> Plan:
    plan = apply(survey, terms)
    if any(entry.risks for entry in plan.sessions):
        proposed = survey.plan(unattended=True)
        dialogue.confirm(proposed)
        plan = apply(survey, replace(terms, hold_risks=False, approved=proposed.approval()))
    return plan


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
