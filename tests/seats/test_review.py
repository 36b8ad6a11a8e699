import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.seats.support import CLEAN, found, open_sessions, serving, team, verdicts
from tests.support.live import until
from tests.support.sandbox import write

OPUS = 'review.reviewers = [{ model = "opus" }]'
TEAM = '[team]\npreset = "codex+claude"\nrounds = 1'


def hook(box, event, status=0, **more):
    payload = json.dumps({"hook_event_name": event, "session_id": "c", "cwd": str(box.cwd), **more})
    return box.mj("stop-hook", env={"MJ_SESSION_ID": "codex"}, stdin=payload, status=status)


def test_only_validated_findings_are_shown_and_the_repository_is_untouched(box):
    _, claude = team(box, OPUS)
    claude.answers(("Validate", verdicts(False, True)), ("", found("wrong", "real\x1b[2J")))
    before = set(box.cwd.rglob("*"))
    said = box.mj("review", status=1).stdout
    assert said.startswith("a.py:1: low: real\\x1b[2J\n1 finding; 1 did not survive")
    assert set(box.cwd.rglob("*")) == before
    assert len({turn["pid"] for turn in claude.turns()}) == 2
    assert open_sessions(box) == {"codex", "claude"}


def test_a_commit_a_range_and_a_diff_over_the_limit(box):
    _, claude = team(box, OPUS)
    for text in ("second\n", "third\n"):
        box.run("git", "add", ".")
        box.run("git", "-c", "user.name=t", "-c", "user.email=t@example.test", "commit", "-qm.")
        write(box.cwd / "a.py", text)
    assert box.json("review", "HEAD")["status"] == "clean"
    assert "-first\n+second\n</" in claude.turns()[0]["prompt"]
    assert box.json("review", "HEAD...HEAD~1")["status"] == "unchanged"
    assert "no commit `nope`" in box.mj("review", "nope..", status=1).stderr
    write(box.cwd / "a.py", "long\n" * 100_000)
    assert "the limit for a review" in box.mj("review", status=1).stderr


def test_extended_review_runs_the_supervisors_lanes(box):
    codex, claude = team(box, 'review.reviewers = [{ model = "opus" }, { model = "big" }]')
    lanes = json.dumps({"lanes": [{"name": name, "focus": "a.py"} for name in ("locks", "input")]})
    claude.answers(("supervise", lanes), ("Validate", verdicts(True, False)), ("", found("race")))
    codex.answers(("specialist for input", found("nothing")))
    result = box.json("review", "--tier", "extended", status=1)
    assert ([one["title"] for one in result["findings"]], result["dropped"]) == (["race"], 1)
    assert {one["role"]: one["model"] for one in result["reviewers"]} == {
        "supervisor": "opus",
        "lane: locks": "opus",
        "lane: input": "big",
    }


@pytest.mark.parametrize(
    "said",
    [
        "Looks fine!",
        '{"findings": []} or {"findings": [{"file"',
        'Not {"findings": []} but {"count": 1, "findings": [{"file": "a.py"}]}',
    ],
)
def test_an_unusable_answer_is_not_clean(box, said):
    team(box, OPUS)[1].answers(("", said))
    assert box.json("review", status=1)["status"] == "failed"


def test_rounds_are_bounded_and_a_failed_review_is_told(box):
    _, claude = team(box, TEAM)
    claude.answers(("Validate", verdicts(True)), ("", found("stubborn")))
    box.apply()
    hook(box, "UserPromptSubmit")
    assert (hook(box, "Stop").stdout, claude.turns()) == ("", [])

    hook(box, "UserPromptSubmit")
    write(box.cwd / "a.py", "second")
    assert "stubborn" in hook(box, "Stop", 2).stderr
    write(box.cwd / "a.py", "third")
    assert "remain after the last round" in hook(box, "Stop").stdout

    claude.answers()
    hook(box, "UserPromptSubmit")
    write(box.cwd / "a.py", "fourth")
    assert "not reviewed" in hook(box, "Stop", 2).stderr
    assert "not reviewed" in hook(box, "Stop").stdout


def test_a_config_that_does_not_load_is_told_and_the_change_is_reviewed_later(box):
    _, claude = team(box, TEAM)
    config = (box.repo / "config.toml").read_text()
    hook(box, "UserPromptSubmit")
    write(box.cwd / "a.py", "second\n")
    box.config("[broken")
    assert f"not reviewed: {box.repo}/config.toml:1" in hook(box, "Stop", 2).stderr
    assert "not reviewed" in hook(box, "Stop", stop_hook_active=True).stdout
    box.config(config)
    hook(box, "UserPromptSubmit")
    assert "clean" in hook(box, "Stop").stdout
    assert "+second" in claude.turns()[0]["prompt"]


def test_a_turn_is_held_until_its_sub_agents_have_ended(box):
    _, claude = team(box, TEAM)
    claude.answers(("handed you", "hang"), CLEAN)
    with serving(box) as (_, call), ThreadPoolExecutor() as pool:
        hook(box, "UserPromptSubmit")
        name = call("spawn", task="Go")["agent"]
        held = pool.submit(hook, box, "Stop")
        until(claude.turns, 60)
        write(box.cwd / "late.py", "late\n")
        call("close", agent=name)
        assert "clean" in held.result().stdout
    assert "+late" in claude.turns()[-1]["prompt"]
