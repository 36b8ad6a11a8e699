"""`mj roster`: gathers what each profile offers and may do, and binds the seats."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mj.reconciler.compiled import Outcome
from mj.reconciler.project import Project
from mj.reconciler.survey import Survey
from mj.renderers import policy
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.records.base import Tokens
from mj.renderers.harnesses.seating import seating_for
from mj.schema.config import Config
from mj.schema.desired import Bound
from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule, fault, not_checked
from mj.schema.facts import Network
from mj.schema.seats import ACCESSES, AUTO, Access, Choice
from mj.schema.values import lookup
from mj.workflows.accounts.models import Listing, cache, list_models, review_first_use
from mj.workflows.accounts.quota import remaining_shares
from mj.workflows.accounts.servers import nobody_agrees
from mj.workflows.accounts.usage import prices
from mj.workflows.directories import other_accounts
from mj.workflows.seats import ranking, rules
from mj.workflows.seats.rules import Candidate, Row
lazy from mj.workflows.seats.parent import Parent

# A request of the kind that an agent makes, by which prices are compared.
_TYPICAL = Tokens(input=10_000, cache_read=0, cache_write=0, output=1_000)


@dataclass(frozen=True)
class Binding:
    seat: str
    candidates: list[Candidate]
    why: str

    def fields(self) -> dict[str, object]:
        def of(found: Candidate | None) -> dict[str, object]:
            profile, model = (found.row.profile, found.row.model) if found else (None, None)
            return {"profile": profile, "model": model, "effort": found and found.effort}

        first, failover = next(iter(self.candidates), None), list(map(of, self.candidates[1:]))
        return {"seat": self.seat, **of(first), "why": self.why, "failover": failover}


@dataclass
class Roster:
    config: Config
    bindings: dict[str, Binding] = field(default_factory=dict)
    # The most that a child of each profile may be given.
    ceilings: dict[str, Access] = field(default_factory=dict)
    # The profiles that can fill no seat, and why.
    left_out: dict[str, str] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def empty_seats(self) -> Iterator[Diagnostic]:
        for binding in self.bindings.values():
            if not binding.candidates:
                cause = f"the seat `{binding.seat}` is empty: {binding.why}"
                remedy = "Name a model that `mj models` lists, or put right what keeps it out."
                yield Diagnostic(Rule.SEAT_EMPTY, cause, remedy, _place(self.config, binding.seat))

    def access(self, profile: str, wanted: Access) -> Access:
        return min(wanted, self.ceilings[profile], key=ACCESSES.index)


def _place(config: Config, seat: str) -> Place | None:
    name, _, number = seat.partition("-")
    if name == "reviewer" and config.review.reviewers:
        return config.place("review", "reviewers", int(number or 1) - 1)
    if getattr(config.subagents, seat, None):
        return config.place("subagents", seat)
    return config.place("team", "preset")


def all_seats(config: Config) -> dict[str, list[Choice]]:
    """`mj review` works with no seat declared, so there is always a coder and a reviewer."""
    auto = [Choice(model=AUTO)]
    return {"primary": auto, **config.seats, "reviewer": config.seats.get("reviewer", auto)}


def bind(
    project: Project,
    network: Network,
    cwd: Path,
    asking: Parent | None,
    only: Collection[str] | None = None,
) -> Roster:
    """`asking` is the session whose work it is, and whose policy then holds for every seat."""
    project, parent = (asking.for_children, asking.session.profile) if asking else (project, None)
    config, roster = project.config, Roster(project.config)
    seats = {s: choices for s, choices in all_seats(config).items() if only is None or s in only}
    project.prepare_data()
    ranks = _ranks(project, network, seats, roster)
    enabled = [name for name, profile in config.profiles.items() if profile.enabled]
    survey = Survey(project, enabled, network)
    outcomes = survey.compile().outcomes if enabled else {}
    if parent and not (parent in outcomes and outcomes[parent].compiled):
        cause = f"the profile `{parent}` does not compile, so its policy is not known"
        raise fault(Rule.REFUSED, cause, "Run `mj doctor`.")
    able = _able(project, outcomes, cwd, roster)
    roster.left_out |= _unreviewed(replace(survey, names=able))
    able = [name for name in able if name not in roster.left_out]
    choices = [choice for each in seats.values() for choice in each]
    listings = _listings(project, able, network, choices, roster)
    shares = remaining_shares(project, list(listings), network)
    _fill(roster, seats, outcomes, listings, ranks, shares, parent)
    return roster


def foresee(project: Project, network: Network, outcomes: Mapping[str, Outcome]) -> Roster:
    """The declared seats, by the models that were last listed. It starts no agent.

    Neither quota nor the directory counts. A seat of which too little is known has no binding.
    """
    config, roster = project.config, Roster(project.config)
    ranks = _ranks(project, network, config.seats, roster)
    listings, unlisted = {}, set()
    for name in _able(project, outcomes, None, roster):
        draft, offer = outcomes[name].draft, cache.load(project, name)
        if draft and offer and offer.settings == cache.settings_digest(project, draft):
            listings[name] = Listing(name, offer=offer, allowed=draft.profile.models)
        else:
            unlisted.add(config.profiles[name].kind)
    _fill(roster, config.seats, outcomes, listings, ranks, {}, None)
    for seat, choices in config.seats.items():
        kind = config.team.kind_for(seat) if all(c.model == AUTO for c in choices) else None
        if unlisted and kind in (None, *unlisted):
            del roster.bindings[seat]
    return roster


def _has_auto(choices: Iterable[Choice]) -> bool:
    return any(choice.model == AUTO for choice in choices)


def _ranks(
    project: Project, network: Network, seats: Mapping[str, list[Choice]], roster: Roster
) -> dict[str, ranking.Rank]:
    if not any(map(_has_auto, seats.values())):
        return {}
    ranks, roster.diagnostics = ranking.load(project, network)
    return ranks


def _able(
    project: Project, outcomes: Mapping[str, Outcome], cwd: Path | None, roster: Roster
) -> list[str]:
    profiles = project.config.profiles
    enabled = [name for name in profiles if profiles[name].enabled and name in outcomes]
    for name in enabled:
        if why := _why_left_out(project, name, outcomes[name], cwd):
            roster.left_out[name] = why
    return [name for name in enabled if name not in roster.left_out]


def _unreviewed(survey: Survey) -> dict[str, str]:
    """Nobody names a profile for a seat, so nobody has agreed to its first use."""
    project, found = survey.project, {}
    applied = {row.id.session for row in project.local_homes() if row.status != "retired"}
    if new := [name for name in survey.names if name not in applied]:
        for entry in replace(survey, names=new).plan(unattended=True).sessions:
            try:
                if entry.compiled and not entry.exists:
                    review_first_use(project.config, entry, nobody_agrees)
            except Fault as failure:
                found[entry.id] = f"{failure.args[0]}: review it with `mj apply {entry.id}`"
    return found


def _fill(
    roster: Roster,
    seats: Mapping[str, list[Choice]],
    outcomes: Mapping[str, Outcome],
    listings: Mapping[str, Listing],
    ranks: Mapping[str, ranking.Rank],
    shares: Mapping[str, int | None],
    parent: str | None,
) -> None:
    config = roster.config
    draft = outcomes[parent].draft if parent else None
    inherited = policy.bind(draft) if draft else ()
    rows: list[Row] = []
    for name in sorted(listings, key=lambda name: name != config.top.default_profile):
        offered = list(_rows(outcomes[name], listings[name], inherited, ranks))
        rows += [replace(row, share=shares.get(name)) for row in offered]
        roster.ceilings[name] = _ceiling(outcomes[name], () if name == parent else inherited)
        if listings[name].models() and not offered:
            roster.left_out[name] = "a policy allows none of its models here"
    if _has_auto(seats.get("straightforward", ())) and not _has_costs(ranks):
        rows = _with_prices(rows)
    _bind(roster, seats, rows, _coder(config, rows, listings.get(parent or "")))


def _bind(
    roster: Roster, seats: Mapping[str, list[Choice]], rows: list[Row], coder: Row | None
) -> None:
    team = roster.config.team
    for seat, choices in seats.items():
        if found := rules.candidates(seat, choices, rows, team.kind_for(seat), coder):
            why = found[0].why
        else:
            reasons = (f"`{name}` is left out: {why}" for name, why in roster.left_out.items())
            why = "; ".join([rules.why_empty(choices, rows, team.kind_for(seat)), *reasons])
        roster.bindings[seat] = Binding(seat, found, why)


def _coder(config: Config, rows: list[Row], parent: Listing | None) -> Row | None:
    """Whom the reviewer is to differ from: the session that asks, or else the primary seat."""
    if parent and parent.offer and (own := [row for row in rows if row.profile == parent.name]):
        return next((row for row in own if row.model == parent.offer.model), own[0])
    kind = config.team.kind_for("primary")
    found = rules.candidates("primary", all_seats(config)["primary"], rows, kind, None)
    return found[0].row if found else None


def _why_left_out(project: Project, name: str, outcome: Outcome, cwd: Path | None) -> str | None:
    kind = project.config.profiles[name].kind
    if not seating_for(kind).modes:
        return f"mj cannot confine {harness_for(kind).title}"
    if cwd and (bound := other_accounts(project, name, cwd)):
        return f"this directory is bound to {', '.join(bound)}"
    if not outcome.compiled:
        return outcome.skipped_because or next(d.cause for d in outcome.diagnostics if d.is_error)
    return None


def _listings(
    project: Project, names: list[str], network: Network, choices: list[Choice], roster: Roster
) -> dict[str, Listing]:
    listings = {one.name: one for one in list_models(project, names, network)} if names else {}
    for model in {choice.model for choice in choices if choice.effort}:
        if offering := [n for n, one in listings.items() if model in _values(one)]:
            again = Network.AS_NEEDED if network is Network.REFRESH else network
            listings |= {one.name: one for one in list_models(project, offering, again, model)}
    for name, listing in listings.items():
        if listing.offer:
            roster.diagnostics += listing.diagnostics
        else:
            last = listing.diagnostics[-1]
            advice = f": review it with `mj apply {name}`" * (last.rule is Rule.NOT_CONFIRMED)
            roster.left_out[name] = last.cause + advice
    return {name: listing for name, listing in listings.items() if listing.offer}


def _values(listing: Listing) -> list[str]:
    return [choice.value for choice in listing.models()]


def _rows(
    outcome: Outcome,
    listing: Listing,
    inherited: Sequence[Bound],
    ranks: Mapping[str, ranking.Rank],
) -> Iterator[Row]:
    draft, compiled, offer = outcome.draft, outcome.compiled, listing.offer
    assert draft
    assert compiled
    assert offer
    harness, seating = compiled.harness, seating_for(draft.profile.kind)
    policies = (*compiled.desired.policies, *inherited)
    settings = policy.merged([document.value for document in draft.documents.values()])
    providers = [choice.names for choice in harness.providers(settings, draft.variables)]
    named = next((lookup(settings, *key) for key in harness.choices.models), None)
    for index, model in enumerate(_values(listing)):
        first = seating.provider_of(model, providers, settings)
        provider = next((names for names in providers if names[:1] == (first,)), (first,))
        names = harness.model_names(model, settings)
        if policy.allows(policies, "models", *names) and policy.allows(
            policies, "providers", *provider
        ):
            # Of a custom provider's models, only one that the user has named is vouched for.
            is_vouched = model == named and not ranks
            position = index if seating.has_own_catalog(draft) else 0 if is_vouched else None
            rank = next((ranks[name] for name in names if name in ranks), None)
            efforts = offer.efforts.get(model)
            yield Row(
                draft.name,
                draft.profile.kind,
                first if first == getattr(harness, "provider", None) else provider[-1],
                model,
                position,
                rank.score if rank else None,
                rank.cost if rank else None,
                efforts=None if efforts is None else [effort.value for effort in efforts],
            )


def _ceiling(outcome: Outcome, inherited: Sequence[Bound]) -> Access:
    assert outcome.compiled
    desired = outcome.compiled.desired
    policies, modes = (*desired.policies, *inherited), seating_for(desired.kind).modes
    # With full access a child keeps its MCP servers, which another profile's policy never saw.
    limits_servers = any(bound.policy.mcp_servers is not None for bound in inherited)
    if policy.allows(policies, "permission_modes", "yolo") and not limits_servers:
        return "full"
    may_edit = policy.allows(policies, "permission_modes", modes["edit"], "guardian")
    return "edit" if may_edit else "read"


def _has_costs(ranks: Mapping[str, ranking.Rank]) -> bool:
    return any(rank.cost is not None for rank in ranks.values())


def _with_prices(rows: list[Row]) -> list[Row]:
    def price(row: Row) -> int | None:
        model = row.model.rpartition("/")[2]
        return prices.cost(model, "", time.time(), _TYPICAL, is_sum=False)

    return [replace(row, cost=price(row)) if rules.is_ranked(row) else row for row in rows]


def check_seats(
    project: Project, network: Network, outcomes: Mapping[str, Outcome]
) -> Iterator[Diagnostic]:
    roster = foresee(project, network, outcomes)
    yield from (*roster.diagnostics, *roster.empty_seats())
    if unknown := [seat for seat in project.config.seats if seat not in roster.bindings]:
        yield not_checked(f"{', '.join(unknown)}, until `mj roster` has listed the models")


def planned_seats(project: Project, outcomes: Mapping[str, Outcome]) -> list[dict[str, object]]:
    """For `mj plan`, which fetches no ranking and does not fail over one."""
    bindings, why = {}, "not known until `mj roster` has listed the models"
    try:
        bindings = foresee(project, Network.OFFLINE, outcomes).bindings
    except Fault as failure:
        why = f"not known: {failure.args[0]}"
    return [
        (bindings.get(seat) or Binding(seat, [], why)).fields()
        | {"declared": [choice.model for choice in choices]}
        for seat, choices in project.config.seats.items()
    ]
