import pytest

from tests.support.agents import KEY, skill, windows
from tests.support.batch import cases

pytestmark = pytest.mark.harnesses


def test_turn_has_the_key_model_instructions_and_skills(kimi):
    kimi.files({"AGENTS.md": "mark-house", "skills/a/SKILL.md": skill("skill")})
    turn = kimi.turn()
    assert (turn.keys, turn.model, turn.marks) == ([KEY], "mock-model", {"house", "skill"})


@cases(
    ("files", "marks"),
    agent=({"agents/a.md": skill("agent")}, {"agent"}),
    windows_skill=({"skills/a/SKILL.md": windows(skill("a"))}, {"a"}),
    shared_skill=({"~/.agents/skills/a/SKILL.md": skill("a")}, {"a"}),
    system_prompt=({"SYSTEM.md": "mark-system", "AGENTS.md": "mark-house"}, {"system", "house"}),
)
def test_loads(kimi, files, marks):
    kimi.files(files)
    assert kimi.turn().marks == marks
