"""Odd input for the hook, odd arguments for mj-agents, and odd replies from a reviewer."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mj.workflows.seats import review
from tests.seats.support import found, serving, team, verdicts
from tests.support.sandbox import write

ODD = "\ud800\0"
PIECES = ["{", "}", "[", "]", ",", ":", " ", '"findings":', '"\\ud800"', "NaN", "9" * 5000]
PIECES += ["[" * 5000, '{"findings": [', '{"file": "a", "severity": "low", "title":', '"x"']


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES)))
def test_a_reply_that_breaks_off_is_never_read_as_the_clean_draft_before_it(pieces):
    said = '{"findings": []} or rather {"findings": [{"file": ' + "".join(pieces)
    answer = review._parsed(said, review._Findings)
    assert answer is None or answer.findings or '"findings"' in "".join(pieces)


def test_half_characters_in_a_finding_or_a_report_reach_whoever_asked(box):
    _, claude = team(box, '[team]\npreset = "codex+claude"')
    claude.answers(("Validate", verdicts(True)), ("handed you", ODD), ("", found(ODD)))
    assert "a.py:1: low" in box.mj("review", status=1).stdout
    with serving(box) as (_, call):
        for value in (None, -1, [[]], "", "\0"):
            assert "Error" in call("send", agent=value, message=value)
            assert "Error" in call("wait", agents=[value], seconds=value)
        call("spawn", task="\0")
        assert call("wait")[0]["reports"] == ["?\0"]


def test_odd_fields_of_an_event_or_a_torn_record_stop_no_hook(box):
    team(box, '[team]\npreset = "codex+claude"')
    box.apply()

    def hook(name, value):
        fields = dict.fromkeys(("session_id", "cwd", "tool_use_id", "permission_mode"), value)
        event = json.dumps({"hook_event_name": name, **fields})
        return box.mj("stop-hook", env={"MJ_SESSION_ID": "codex"}, stdin=event).stdout

    for value in (f"{box.cwd}/{ODD}", "x" * 5000, [{}]):
        assert [hook(name, value) for name in ("PreToolUse", "UserPromptSubmit", "Stop")] == [
            ""
        ] * 3
    hook("UserPromptSubmit", "c")
    (record,) = box.data.rglob("turn.json")
    write(record, b"\0" * 50)
    assert "not reviewed" in hook("Stop", "c")
    deep = box.mj("stop-hook", env={"MJ_SESSION_ID": "codex"}, stdin="[" * 100_000, status=1)
    assert "not JSON" in deep.stderr
