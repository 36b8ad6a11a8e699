"""Mjolnir's `[subagents]` and `[review]` tables. They are checked, and have no effect."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mj.schema.validation import Model, Text, invalid, must


class Choice(Model):
    model: Text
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
    straightforward: Seat | None = None
    subtle: Seat | None = None
    oracle: Seat | None = None
    primary: Seat | None = None
    max_concurrent: int = Field(6, ge=1, le=64)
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
    reviewers: list[Choice] = Field(default_factory=list, max_length=3)
    enabled: Any = None
    trigger: Any = None
    count: Any = None
    tier: Any = None
    profile: Any = None
    model: Any = None
    effort: Any = None
    brief_writer: Any = None
