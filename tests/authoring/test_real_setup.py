"""From a machine with used homes to a running agent: `mj setup`, then `mj run`."""

import pytest

from tests.support.agents import KEY, Claude, Codex
from tests.support.provider import REPLY

pytestmark = pytest.mark.harnesses


def test_setup_then_a_real_turn_that_continues_a_conversation(box, provider):
    codex, claude = Codex(box, provider, staged=False), Claude(box, provider, staged=False)
    codex.files({"AGENTS.md": "mark-codex"})
    claude.files({"CLAUDE.md": "mark-claude"})
    codex.turn()
    claude.direct("-p", "mark-earlier")
    del box.env["MJ_CONFIG_DIR"], box.env["MJ_DATA_DIR"]

    assert box.json("setup", "--yes")["added"][:2] == ["codex", "claude"]
    assert (box.home / ".config/mjolnir/config.toml").exists()
    for agent, arguments, marks in (
        (codex, codex.prompt, ["mark-codex", KEY]),
        (claude, ("--continue", "-p", "hi"), ["mark-claude", "mark-earlier", KEY]),
    ):
        provider.requests.clear()
        assert REPLY in box.mj("run", agent.kind, "--", *arguments).stdout
        request = str(agent.model_requests()[-1])
        assert [mark for mark in marks if mark not in request] == []
    box.mj("plan", "--check", "codex", "claude")
