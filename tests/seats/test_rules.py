from dataclasses import replace

import pytest

from mj.schema.seats import Choice
from mj.workflows.seats.rules import Row, candidates, why_empty

BIG = Row("a", "codex", "openai", "big", 0, 60, 9, 50)
SMALL = Row("a", "codex", "openai", "small", 1, 40, 1, 50)
WEAK = Row("a", "codex", "openai", "weak", 2, 20, 1, 50)
OPUS = Row("c", "claude", "anthropic", "opus", 0, 55, 8, 90)
CUSTOM = Row("z", "codex", "z.example", "custom", None, None, 0, 100)
TWIN = replace(BIG, profile="b", share=80)


def unscored(*rows):
    return [replace(row, score=None, cost=None) for row in rows]


CASES = {
    "most quota, then failover": ("oracle", "big", [BIG, TWIN], "b/big a/big"),
    "exhausted profile": ("oracle", "big", [BIG, replace(TWIN, share=0)], "a/big"),
    "unknown quota last": ("oracle", "big", [replace(TWIN, share=None), BIG], "a/big b/big"),
    "all exhausted": ("oracle", "big", [replace(BIG, share=0)], ""),
    "strongest leads": ("primary", "auto", [OPUS, SMALL, BIG], "a/big c/opus"),
    "exhausted leader": ("primary", "auto", [replace(BIG, share=0), OPUS], "c/opus"),
    "catalog order": ("primary", "auto", unscored(SMALL, BIG, OPUS), "c/opus a/big"),
    "ranked first": ("primary", "auto", [*unscored(OPUS), WEAK], "a/weak c/opus"),
    "another provider": ("reviewer", "auto", [BIG, TWIN, OPUS], "c/opus b/big a/big"),
    "single provider": ("reviewer", "auto", [BIG, SMALL], "a/small"),
    "single model": ("reviewer", "auto", [BIG], "a/big"),
    "frontier": ("straightforward", "auto", [WEAK, BIG, SMALL, OPUS], "a/small c/opus"),
    "no cost known": ("straightforward", "auto", unscored(SMALL, BIG), "a/big"),
    "unranked is not auto": ("straightforward", "auto", [CUSTOM, BIG], "a/big"),
    "unranked alone": ("reviewer", "auto", [CUSTOM], ""),
    "unranked by name": ("oracle", "custom", [CUSTOM, BIG], "z/custom"),
}


@pytest.mark.parametrize(("seat", "model", "rows", "expected"), CASES.values(), ids=CASES)
def test_who_fills_a_seat(seat, model, rows, expected):
    found = candidates(seat, [Choice(model=model)], rows, None, BIG)
    assert [f"{one.row.profile}/{one.row.model}" for one in found] == expected.split()


def test_a_team_limits_auto_and_not_a_name():
    choices = [Choice(model="auto"), Choice(model="big")]
    found = candidates("subtle", choices, [BIG, OPUS], "claude", None)
    assert [one.row for one in found] == [OPUS, BIG]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (OPUS, "offers `big`"),
        (replace(BIG, share=0), "quota"),
        (replace(BIG, efforts=[]), "effort"),
    ],
)
def test_why_a_seat_is_empty(row, words):
    choices = [Choice(model="big", effort="max")]
    assert not candidates("oracle", choices, [row], None, None)
    assert words in why_empty(choices, [row], None)
