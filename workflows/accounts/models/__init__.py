"""`mj models`: what profiles and custom servers offer, from the cache or from a probe."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mj.providers.acp_options import Choice, is_offered
from mj.reconciler import launch, risks
from mj.reconciler.compiled import Compiled
from mj.reconciler.host.fingerprints import digest, stamp
from mj.reconciler.logins.store import Store, pinned
from mj.reconciler.plan import Plan, SessionPlan
from mj.reconciler.programs import find_program
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers.runtimes import pins_of
from mj.schema.config import Config
from mj.schema.desired import Desired
from mj.schema.diagnostics import Diagnostic, Fault, Rule, fault, suggest
from mj.schema.facts import Network
from mj.schema.values import canonical
from mj.workflows.accounts import scratch
from mj.workflows.accounts.models import cache
from mj.workflows.accounts.models.cache import Offer
from mj.workflows.accounts.servers import Agrees, CustomServer, nobody_agrees
from mj.workflows.sessions import require_usable
lazy from mj.workflows.accounts.models.probe import Failure, probe_all


@dataclass
class Listing:
    """Of one profile or custom server. With no `offer`, it has never answered."""

    name: str
    label: str | None = None
    offer: Offer | None = None
    # The profile's `models`.
    allowed: Sequence[str] = ()
    # Whether `offer` is an earlier answer that stands in for the present one.
    stale: bool = False
    login_methods: Sequence[Choice] = ()
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def models(self, *, unrestricted: bool = False) -> list[Choice]:
        if not (offer := self.offer):
            return []
        allowed = () if unrestricted else self.allowed
        return [model for model in offer.models if is_offered(model.value, allowed, offer.model)]

    def efforts(self, model: str | None = None) -> list[Choice]:
        return self.offer.efforts.get(model or self.offer.model or "", []) if self.offer else []


@dataclass(frozen=True)
class _Question:
    listing: Listing
    prepare: scratch.Prepare
    settings: str
    source: str
    # None for a custom server.
    desired: Desired | None = None

    def is_about(self, offer: Offer) -> bool:
        return (offer.settings, offer.source) == (self.settings, self.source)

    def is_answered(self, model: str | None) -> bool:
        if not (offer := self.listing.offer) or not offer.is_fresh or not self.is_about(offer):
            return False
        return model in offer.efforts or all(model != choice.value for choice in offer.models)


def list_models(
    project: Project,
    names: Sequence[str],
    network: Network,
    model: str | None = None,
    *,
    agrees: Agrees = nobody_agrees,
    on_install: Callable[[str], None] | None = None,
) -> list[Listing]:
    """With no `names`, of every enabled profile and custom server. `model` adds its efforts.

    Naming one is consent to its first use.
    """
    config = project.config
    custom = [name for section, name in config.diagnostics if section == "acp"]
    known = list(dict.fromkeys([*config.top.profiles, *config.acp_servers, *custom]))
    for name in set(names).difference(known):
        cause = f"there is no profile or ACP server `{name}`"
        raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known))
    project.prepare_data()
    project.check_owner()
    profiles = [name for name in names or known if name in config.top.profiles]
    survey = Survey(project, profiles, network)
    plan = survey.compile().plan(unattended=True) if profiles else Plan([], [])
    entries = {
        entry.id: scratch.as_recorded(survey, entry)
        for entry in plan.sessions
        if entry.action != "retire"
    }

    listings, due, online = [], [], network is not Network.OFFLINE
    for name in dict.fromkeys(names or known):
        entry = entries.get(name)
        if entry and entry.action == "skipped" and not names:
            continue
        listings.append(listing := Listing(name))
        try:
            if entry:
                question = _of_profile(survey, entry, plan, listing, on_install)
            else:
                server = CustomServer(project, name)
                if online:
                    server.review(agrees, named=bool(names))
                question = _of_server(project, server, listing)
            listing.offer = cache.load(project, name)
            listing.login_methods = listing.offer.login_methods if listing.offer else ()
            if network is Network.REFRESH or not question.is_answered(model):
                if online and entry and not entry.exists and not names:
                    review_first_use(config, entry, agrees)
                due.append(question)
        except Fault as failure:
            listing.stale = bool(listing.offer)
            listing.diagnostics += failure.diagnostics

    if not online:
        for question in due:
            _fall_back(project, question.listing, "mj is offline", "Leave out --offline.")
    elif due:
        # A probe cannot renew a login, so mj does.
        asked = [(one.desired, one.desired.variables) for one in due if one.desired]
        due[0].listing.diagnostics += scratch.renew_logins(project, asked)
        answers = probe_all(project, [question.prepare for question in due], model)
        for question, answer in zip(due, answers, strict=True):
            _take(project, question, answer)
    return listings


def require_model(listings: Sequence[Listing], model: str, *, unrestricted: bool) -> None:
    offered = {one.value for each in listings for one in each.models(unrestricted=unrestricted)}
    if offered and model not in offered:
        raise fault(Rule.UNKNOWN_NAME, f"no model `{model}` is offered", suggest(model, offered))


def review_first_use(config: Config, entry: SessionPlan, agrees: Agrees) -> None:
    """The checkout may be a colleague's branch, and nobody has named this profile."""
    assert entry.compiled
    name, desired, profile = entry.id, entry.compiled.desired, config.profiles[entry.profile]
    risky = risks.in_environment(entry.environment, desired.declared)
    # No checkout can bring what the harness's usual home holds, or one that mj keeps.
    is_own = not profile.home or desired.home == config.expand(
        entry.compiled.harness.conventional_home
    )
    if profile.files or profile.settings or not is_own:
        risky += risks.in_files(entry.changes)
    state = "has never been applied, and has a hook, command or provider URL"
    if risky and not agrees(f"The profile `{name}` {state} ({', '.join(risky)}). Start it?"):
        remedy = f"Review it with `mj apply {name}`, or name it: `mj models --profile {name}`."
        raise fault(Rule.NOT_CONFIRMED, f"`{name}` {state}", remedy)


def _of_profile(
    survey: Survey,
    entry: SessionPlan,
    plan: Plan,
    listing: Listing,
    on_install: Callable[[str], None] | None,
) -> _Question:
    """It installs nothing and runs no secret's command: the answer may be cached."""
    project = survey.project
    own = [found for found in plan.diagnostics if found.profile in (None, entry.profile)]
    require_usable(project, entry, Plan([entry], own))
    scratch.require_reviewed(entry)
    compiled, draft = entry.compiled, survey.outcomes[entry.profile].draft
    assert compiled
    assert draft
    listing.allowed = draft.profile.models
    desired, accounts = compiled.desired, []
    for slot in desired.logins or ():
        with suppress(OSError):  # The probe will say so.
            held = Store(project, pinned(slot)).read_home()
            accounts.append(held.account or bool(held.login))
    command, program = compiled.harness.acp_command[0], None
    # A pinned one is told by its hashes, which are among the declared variables.
    if all(pin.command != command for pin in pins_of(project.config, entry.profile).values()):
        program = find_program(command, (project.environ | desired.variables).get("PATH", ""))
    variables = desired.variables, desired.declared, sorted(desired.key_variables)
    source = _digest(project, program, accounts, *variables)
    prepare = partial(_in_scratch_home, project, compiled, on_install)
    return _Question(listing, prepare, cache.settings_digest(project, draft), source, desired)


def _in_scratch_home(
    project: Project, compiled: Compiled, on_install: Callable[[str], None] | None, folder: Path
) -> tuple[list[str], dict[str, str]]:
    home, variables = scratch.empty_home(project, compiled, folder, on_install)
    argv = launch.harness_command(compiled.harness, variables, acp=True)
    scratch.furnish(project, compiled, home)
    launch.import_logins_at(str(home), str(folder), compiled.harness, argv, variables)
    return argv, variables


def _of_server(project: Project, server: CustomServer, listing: Listing) -> _Question:
    listing.label = server.entry.label and f"{listing.name} ({server.entry.label})"
    source = _digest(project, server.argv[0], server.argv, server.known)
    return _Question(listing, lambda _: (server.argv, server.variables()), "", source)


def _digest(project: Project, program: str | None, *parts: object) -> str:
    version = program and (os.path.realpath(program), stamp(os.stat(program)))
    return digest(project.key, canonical([version, *parts]))


def _take(project: Project, question: _Question, answer: Offer | Failure) -> None:
    listing, earlier = question.listing, question.listing.offer
    listing.login_methods = answer.login_methods or listing.login_methods
    if isinstance(answer, Offer):
        if earlier and earlier.is_fresh and question.is_about(earlier):
            answer = replace(answer, efforts=earlier.efforts | answer.efforts)
        listing.offer = replace(answer, settings=question.settings, source=question.source)
        cache.save(project, listing.name, listing.offer)
        return
    remedy = answer.remedy or f"Run `mj run --acp {listing.name}` to see what it says."
    if answer.needs_sign_in and listing.name in project.config.profiles:
        remedy = f"Run `mj login --profile {listing.name}`."
    _fall_back(project, listing, answer.why, remedy)


def _fall_back(project: Project, listing: Listing, why: str, remedy: str) -> None:
    config, name = project.config, listing.name
    cause = f"`{name}` did not list its models: {why}"
    if listing.offer:
        listing.stale = True
        hours = max(time.time() - listing.offer.observed_at, 0) / 3600
        cause += f"; using its list from {hours:,.0f} hours ago"
    if name in config.acp_servers:
        place = config.place("acp", "servers", config.acp_servers[name][0])
    else:
        place = config.place("profiles", name)
    listing.diagnostics.append(Diagnostic(Rule.PROBE_FAILED, cause, remedy, place))
