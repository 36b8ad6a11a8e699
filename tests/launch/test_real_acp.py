"""The real ACP servers, probed and driven through mj."""

import asyncio

import pytest

from mj.providers.acp import connect
from mj.providers.acp_options import EFFORT, MODE, MODEL
from tests.logins import homes
from tests.logins.world import with_prelude
from tests.support.batch import cases
from tests.support.paths import MJ
from tests.support.provider import REPLY

pytestmark = pytest.mark.harnesses


@pytest.fixture
def staged():
    return True


def values(choices):
    return {choice["value"] for choice in choices}


def files_in(*folders):
    return {p: p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file()}


@cases(
    ("kind", "models", "method"),
    codex=("codex", {"mock-model", "mock-flash"}, "chat-gpt"),
    claude=("claude", {"default", "sonnet", "opus", "haiku"}, "claude-ai-login"),
    opencode=("opencode", {"mock/mock-model", "mock/mock-flash"}, "opencode-login"),
    kimi=("kimi", {"m"}, "login"),
)
def test_models_are_listed_and_no_home_is_touched(request, box, kind, models, method):
    agent = request.getfixturevalue(kind)
    agent.declare()
    box.apply()
    before = files_in(agent.home, box.staged("work"))
    [row] = box.json("models", "--yes")["profiles"]
    assert values(row["models"]) >= models
    assert row["model"] in models
    assert method in values(row["login_methods"])
    assert files_in(agent.home, box.staged("work")) == before
    assert not list(box.data.glob("default/scratch/tmp*"))


def test_efforts_are_those_of_the_model_asked_about(box, codex):
    entry = {"slug": "mock-flash", "supported_reasoning_levels": ["low", "high"]}
    codex.files({"models.json": {"models": [entry]}})
    codex.declare()
    assert values(
        box.json("models", "--yes", "--model", "mock-flash")["profiles"][0]["efforts"]
    ) == {
        "low",
        "high",
    }


def test_codex_cannot_spend_the_refresh_token_in_a_probe(box, codex, issuer):
    codex.configure(custom_provider=False)
    codex.declare()
    homes.Codex(codex.home).put(tokens := issuer.sign_in(left=-60))
    # Without mj's own renewal, Codex finds the login expired and tries for itself.
    unrenewed = "from mj.workflows.accounts import scratch; scratch.renew_logins = lambda *_: []"
    box.run(*with_prelude(unrenewed), "models", "--yes", status=None)
    assert {sent["fields"]["refresh_token"] for sent in issuer.requests} == {"withheld-by-mj"}
    assert issuer.spend(tokens.refresh)[0] == 200


def test_opencode_lists_the_models_of_a_stored_login(box, opencode):
    opencode.declare()

    def has_anthropic():
        models = values(box.json("models", "--yes")["profiles"][0]["models"])
        return any(model.startswith("anthropic/") for model in models)

    assert not has_anthropic()
    row = '[{"id":"cred_1","integrationID":"anthropic","label":"a","active":true,"value":%s}]'
    key = '{"type":"key","key":"made-up"}'
    opencode.direct("auth", "import", "--standalone", stdin=row % key)
    assert has_anthropic()


def drive(box, work):
    async def main():
        async with connect(
            [MJ, "run", "--acp", "work"], box.env, str(box.cwd), seconds=90
        ) as agent:
            return await work(await agent.new_session(str(box.cwd)))

    return asyncio.run(main())


@cases(
    ("kind", "model", "mode", "sent"),
    codex=("codex", "mock-flash", "read-only", "mock-flash"),
    claude=("claude", "opus", "plan", "opus"),
    opencode=("opencode", "mock/mock-flash", "plan", "mock-flash"),
    kimi=("kimi", "m", "plan", "mock-model"),
)
def test_prompt_runs_with_the_chosen_model_and_mode(request, box, kind, model, mode, sent):
    agent = request.getfixturevalue(kind)
    agent.profile["models"] = [model]
    agent.declare()

    async def work(session):
        assert set(session.option(MODEL).values) == {model, session.option(MODEL).current}
        await session.choose(MODEL, model)
        await session.choose(MODE, mode)
        if kind == "claude":
            await session.choose(EFFORT, "low")
        return await session.prompt("hi"), session.option(MODE).current

    reply, current = drive(box, work)
    assert (REPLY in reply.text, reply.stop_reason, current) == (True, "end_turn", mode)
    assert any(sent in found["body"]["model"] for found in agent.model_requests())


@pytest.mark.parametrize("permitted", [False, True])
def test_tool_call_runs_only_if_the_client_permits_it(box, codex, permitted):
    codex.declare()
    escalated = {"sandbox_permissions": "require_escalated", "justification": "A test"}
    codex.will_call(cmd="touch made", **escalated)

    async def work(session):
        session.permit = lambda call: asked.append(call) or permitted
        await session.choose(MODE, "read-only")
        await session.prompt("hi")

    asked = []
    drive(box, work)
    assert (len(asked), (box.cwd / "made").exists()) == (1, permitted)


@cases(
    ("kind", "profile", "mode"),
    codex=("codex", {"environment": {"INITIAL_AGENT_MODE": "agent-full-access"}}, "agent"),
    claude=("claude", {}, "auto"),
    claude_manual=("claude", {"claude_permission_mode": "manual"}, "default"),
)
def test_editor_finds_guarded_approvals(request, box, kind, profile, mode):
    agent = request.getfixturevalue(kind)
    agent.profile |= profile
    agent.declare()

    async def work(session):
        return session.option(MODE).current, session.state["modes"]["currentModeId"]

    assert drive(box, work) == (mode, mode)
