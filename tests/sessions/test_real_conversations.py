"""`mj import` and `mj export`, judged by whether the real harness can resume."""

import json
import re

import pytest

from tests.support.agents import only_staged
from tests.support.batch import cases

pytestmark = [pytest.mark.harnesses, only_staged]

# How to start a conversation, resume the last, and resume one by id.
COMMANDS = {
    "claude": (
        ("-p", "--output-format", "json"),
        ("-p", "--continue"),
        ("-p", "--resume"),
    ),
    "codex": (
        ("exec", "--skip-git-repo-check", "--json"),
        ("exec", "--skip-git-repo-check", "resume", "--last"),
        ("exec", "--skip-git-repo-check", "resume"),
    ),
}


class Side:
    """One of the two homes."""

    def __init__(self, agent, *launcher):
        self.agent, self.launcher = agent, launcher
        self.new, self.last, self.named = COMMANDS[agent.kind]

    def run(self, *args):
        self.agent.provider.requests.clear()
        return (
            self.agent.box.mj(*self.launcher, *args) if self.launcher else self.agent.direct(*args)
        )

    def start(self, word):
        """Returns the conversation's id."""
        output = self.run(*self.new, f"said-{word}").stdout
        return re.search(r'"(?:session|thread)_id": ?"([^"]+)"', output)[1]

    def resume(self, word, conversation=None):
        """Returns all that the model was reminded of."""
        self.run(*((*self.named, conversation) if conversation else self.last), f"said-{word}")
        return set(re.findall(r"said-([a-z]+)", json.dumps(self.agent.provider.requests)))


@pytest.fixture(params=["claude", "codex"])
def sides(request, box, staged):
    agent = request.getfixturevalue(request.param)
    agent.declare()
    box.apply()
    home, session = Side(agent), Side(agent, "run", "work", "--")
    return {"import": (home, session), "export": (session, home)}


@pytest.mark.parametrize("command", ["import", "export"])
@cases("used", unused_home=False, home_that_has_run=True)
def test_copied_conversations_resume_as_the_last_and_by_id(box, sides, command, used):
    source, target = sides[command]
    own = target.start("own") if used else None
    older = source.start("older")
    source.start("newer")
    box.mj(command, "work")
    assert target.resume("again") == {"newer", "again"}
    assert target.resume("again", older) == {"older", "again"}
    if own:
        assert target.resume("again", own) == {"own", "again"}


def test_conversation_goes_on_across_a_round_trip(box, sides):
    home, session = sides["import"]
    conversation = home.start("first")
    box.mj("import", "work")
    session.resume("second", conversation)
    box.mj("export", "work")
    assert home.resume("third") == {"first", "second", "third"}
    box.mj("plan", "--check")
