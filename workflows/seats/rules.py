"""Which model and profile fill a seat. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mj.schema.seats import AUTO, Choice


@dataclass(frozen=True)
class Row:
    """One model as one profile offers it."""

    profile: str
    kind: str
    provider: str
    model: str
    # Its place in the profile's catalog. None if that order says nothing of it.
    position: int | None
    score: float | None = None
    cost: float | None = None
    # The profile's quota left, in percent.
    share: int | None = None
    # None if they have not been asked for.
    efforts: Sequence[str] | None = None


@dataclass(frozen=True)
class Candidate:
    row: Row
    effort: str | None
    why: str


def candidates(
    seat: str, choices: Sequence[Choice], rows: Sequence[Row], kind: str | None, coder: Row | None
) -> list[Candidate]:
    """The one that is bound, then those to fail over to. `kind` limits only `auto`."""
    found: list[Candidate] = []
    for choice in choices:
        able = [
            row
            for row in rows
            if row.share != 0
            if not choice.effort or row.efforts is None or choice.effort in row.efforts
        ]
        if choice.model == AUTO:
            ordered = _auto(seat, [row for row in able if kind in (None, row.kind)], coder)
        else:
            ordered = _named([row for row in able if row.model == choice.model])
        # What stops one of a profile's models, such as a lost login, stops them all.
        best: dict[str, Candidate] = {}
        for row, why in ordered:
            best.setdefault(row.profile, Candidate(row, choice.effort, why))
        found += best.values()
    return found


def why_empty(choices: Sequence[Choice], rows: Sequence[Row], kind: str | None) -> str:
    def why(choice: Choice) -> str:
        if choice.model == AUTO:
            what = "a model that `auto` can choose"
            offered = [row for row in rows if kind in (None, row.kind) and is_ranked(row)]
        else:
            what, offered = f"`{choice.model}`", [r for r in rows if r.model == choice.model]
        if not offered:
            whose = f"{kind} profile" if kind and choice.model == AUTO else "profile"
            return f"no {whose} offers {what}"
        if all(row.share == 0 for row in offered):
            return f"no profile that offers {what} has quota left"
        return f"no profile offers {what} with the effort `{choice.effort}`"

    return "; ".join(map(why, choices))


def is_ranked(row: Row) -> bool:
    return row.score is not None or row.position is not None


def _quota(row: Row) -> float:
    # An unknown share is a better bet only than one that is spent.
    return 0.5 if row.share is None else row.share


def _named(rows: Sequence[Row]) -> list[tuple[Row, str]]:
    def why(row: Row) -> str:
        left = "unknown" if row.share is None else f"{row.share}%"
        return f"named; most quota left ({left})" if rows[1:] else "named; its only profile"

    return [(row, why(row)) for row in sorted(rows, key=_quota, reverse=True)]


def _strength(row: Row) -> tuple[bool, float, float]:
    """Catalogs cannot be compared, so between their first models quota decides."""
    if row.score is None:
        return False, -(row.position or 0), _quota(row)
    return True, row.score, _quota(row)


def _basis(row: Row) -> str:
    return "by its catalog's order" if row.score is None else f"by the ranking ({row.score:g})"


def _auto(seat: str, rows: Sequence[Row], coder: Row | None) -> list[tuple[Row, str]]:
    strongest = sorted(filter(is_ranked, rows), key=_strength, reverse=True)
    tiers: list[tuple[Callable[[Row], bool], str]] = [(lambda row: True, "strongest")]
    if seat == "straightforward":
        return _cheapest(strongest)
    if seat.startswith("reviewer") and coder:
        tiers = [
            (lambda row: row.provider != coder.provider, "strongest of another provider"),
            (lambda row: row.model != coder.model, "no other provider; strongest other model"),
            (lambda row: True, "no other provider or model; the coder's own"),
        ]
    return [(row, f"{why}, {_basis(row)}") for fits, why in tiers for row in strongest if fits(row)]


def _cheapest(strongest: Sequence[Row]) -> list[tuple[Row, str]]:
    """The cheapest, and of equals the strongest, is always on the frontier."""
    has_scores = any(row.score is not None for row in strongest)
    priced = [r for r in strongest if r.cost is not None and (r.score is not None) == has_scores]
    return [
        (row, f"cheapest on the quality and cost frontier, {_basis(row)}")
        for row in sorted(priced, key=lambda row: row.cost or 0)
    ] + [(row, f"no cost is known; strongest, {_basis(row)}") for row in strongest]
