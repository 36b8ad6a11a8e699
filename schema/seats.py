"""Seats: `[subagents]` and `[review]` as Mjolnir has them, and `[team]`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mj.schema.validation import Model, Text, invalid, must

AUTO = "auto"
Delegation = Literal["native", "mj", "none"]
Tier = Literal["quick", "extended"]
# What a child may do: read, also edit the workspace, or all that its own profile may.
Access = Literal["read", "edit", "full"]
ACCESSES: tuple[Access, ...] = ("read", "edit", "full")


def child_id(seat: str, access: Access, unique: bytes) -> str:
    """The id says what a child may do, so that no lost record can widen that."""
    return f"{seat}.{access}.{unique.hex():.8}"


def access_of(session_id: str) -> Access | None:
    """None for a session that is no child."""
    found = re.fullmatch(r"[\w-]+\.(\w+)\.[0-9a-f]{8}", session_id)
    return next((access for access in ACCESSES if found and found[1] == access), None)


class Choice(Model):
    model: Text = Field(description="As `mj models` lists it, or `auto`.")
    effort: str | None = None


Seat = Annotated[
    list[Choice],
    BeforeValidator(lambda choice: choice if isinstance(choice, list) else [choice]),
    must(
        lambda choices: all(choice.effort != "adaptive" for choice in choices),
        "asks for the effort `adaptive`",
        "Name one of the model's efforts, or leave `effort` out.",
    ),
]


class Subagents(Model):
    straightforward: Seat | None = Field(None, description="Takes well-defined tasks.")
    subtle: Seat | None = Field(None, description="Takes tasks that need judgment.")
    oracle: Seat | None = Field(None, description="Answers questions, and cannot write.")
    primary: Seat | None = Field(None, description="The coder, in `mj roster`.")
    max_concurrent: int = Field(6, ge=1, le=64, description="Children of one agent at a time.")
    enabled: Any = None
    eligible_profiles: Any = None
    use_same_on_all_targets: Any = None
    yolo: Any = None

    @model_validator(mode="after")
    def _subtle_needs_straightforward(self) -> Self:
        if self.subtle and not self.straightforward:
            raise invalid("is set without `straightforward`", "Set both, or neither.", "subtle")
        return self


class Review(Model):
    reviewers: list[Choice] = Field([], max_length=3)
    tier: Tier = "quick"
    enabled: Any = None
    trigger: Any = None
    count: Any = None
    profile: Any = None
    model: Any = None
    effort: Any = None
    brief_writer: Any = None


class Team(Model):
    preset: Literal["codex", "claude", "codex+claude", "claude+codex"] | None = Field(
        None, description="The coder's harness, then that of the reviewer and the sub-agents."
    )
    ranking: Text | None = Field(None, description="A JSON file or URL with the models' scores.")
    rounds: int = Field(2, ge=1, le=5, description="How often in a turn findings go back.")

    def kind_for(self, seat: str) -> str | None:
        if not self.preset or seat == "oracle":
            return None
        return self.preset.split("+")[0 if seat == "primary" else -1]


def declared_seats(subagents: Subagents, review: Review, team: Team) -> dict[str, list[Choice]]:
    """Each seat's choices, the preferred one first. A team puts `auto` where none is named."""
    auto = [Choice(model=AUTO)] if team.preset else []
    seats = {
        "primary": subagents.primary or auto,
        "straightforward": subagents.straightforward or auto,
        "subtle": subagents.subtle or ([] if subagents.straightforward else auto),
        "oracle": subagents.oracle or [],
        "reviewer": review.reviewers[:1] or auto,
        **{f"reviewer-{n}": [choice] for n, choice in enumerate(review.reviewers[1:], 2)},
    }
    return {seat: choices for seat, choices in seats.items() if choices}
