"""Scenes of seats and `mj review`."""

from tests.doctor.scenes import ONE, one_profile, run, scene
from tests.seats.support import CLEAN, Agent, team


@scene("901")
def seat_is_empty(box):
    one_profile(box)
    Agent(box, "codex-acp", "big")
    for model in ("huge", "big"):
        box.config(f'subagents.oracle.model = "{model}"\n{ONE}')
        box.apply()
        run(box, "roster")
        yield run(box, "doctor")


@scene("902")
def review_fails(box):
    _, claude = team(box, 'review.reviewers = [{ model = "opus" }]')
    for answer in (("", "Looks fine!"), CLEAN):
        claude.answers(answer)
        yield run(box, "review")
