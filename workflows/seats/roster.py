"""`mj roster`: gathers what each profile offers and may do, and binds the seats."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from mj.schema.diagnostics import Diagnostic, Place, Rule, not_checked
from mj.schema.facts import Network
from mj.schema.seats import ACCESSES, AUTO, Access, Choice
from mj.schema.values import lookup
from mj.workflows.accounts.models import Listing, list_models
from mj.workflows.accounts.quota import remaining_shares
from mj.workflows.accounts.usage import prices
from mj.workflows.directories import other_accounts
from mj.workflows.seats import ranking, rules
from mj.workflows.seats.rules import Candidate, Row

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
    cwd: Path | None,
    *,
    only: Collection[str] | None = None,
    parent: str | None = None,
    by_quota: bool = True,
) -> Roster:
    """`parent` is the profile whose work it is, and whose policy then holds for every seat."""
    config, roster = project.config, Roster(project.config)
    seats = {s: choices for s, choices in all_seats(config).items() if only is None or s in only}
    choices = [choice for each in seats.values() for choice in each]
    project.prepare_data()
    ranks: dict[str, ranking.Rank] = {}
    if any(choice.model == AUTO for choice in choices):
        ranks, roster.diagnostics = ranking.load(project, network)
    enabled = [name for name, profile in config.profiles.items() if profile.enabled]
    outcomes = Survey(project, enabled, network).compile().outcomes if enabled else {}
    draft = outcomes[parent].draft if parent in outcomes else None
    inherited = policy.bind(draft) if draft else ()
    for name in enabled:
        if why := _why_left_out(project, name, outcomes[name], cwd):
            roster.left_out[name] = why
    able = [name for name in enabled if name not in roster.left_out]
    listings = _listings(project, able, network, choices, roster)
    shares = remaining_shares(project, list(listings), network) if by_quota else {}

    rows: list[Row] = []
    for name in sorted(listings, key=lambda name: name != config.top.default_profile):
        offered = list(_rows(outcomes[name], listings[name], inherited, ranks))
        rows += [replace(row, share=shares.get(name)) for row in offered]
        roster.ceilings[name] = _ceiling(outcomes[name], () if name == parent else inherited)
        if listings[name].models() and not offered:
            roster.left_out[name] = "a policy allows none of its models here"
    rows = _with_prices(rows) if "straightforward" in seats and not _has_costs(ranks) else rows
    _bind(roster, seats, rows, _coder(config, rows, listings.get(parent or "")))
    return roster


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
            roster.left_out[name] = listing.diagnostics[-1].cause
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


def check_seats(project: Project, network: Network) -> list[Diagnostic]:
    """For doctor, which judges the config: neither quota nor the directory counts."""
    roster = bind(project, network, None, only=project.config.seats, by_quota=False)
    empty = list(roster.empty_seats())
    if empty and network is Network.OFFLINE and roster.left_out:
        return [not_checked("the seats, since mj is offline and some models are not listed")]
    return empty
