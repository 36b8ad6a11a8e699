"""The catalog that mj generates for a custom provider, as Codex reads it."""

import json

import pytest

from tests.support.agents import KEY, only_staged
from tests.support.batch import cases

pytestmark = [pytest.mark.harnesses, only_staged]


def offer(provider, *slugs):
    provider.models = {"object": "list", "data": [{"id": slug} for slug in slugs]}


def catalog(codex):
    models = json.loads(codex.run("debug", "models").stdout)["models"]
    return {model["slug"]: model for model in models}


def test_deepseek_with_bare_reasoning_levels_loads(codex, box, provider):
    offer(provider, "deepseek-flash", "deepseek-v4-pro")
    box.env["DEEPSEEK_API_KEY"] = KEY
    codex.configure(
        f"""
        model = "deepseek-flash"
        model_provider = "deepseek"
        model_reasoning_effort = "high"
        [model_providers.deepseek]
        name = "DeepSeek"
        base_url = "{provider.url}/v1"
        env_key = "DEEPSEEK_API_KEY"
        wire_api = "responses"
        """,
        custom_provider=False,
    )
    refined = {"slug": "deepseek-v4-pro", "supported_reasoning_levels": ["low", "high"]}
    codex.files({"models.json": {"models": [refined]}})

    models = catalog(codex)
    assert {slug: model["context_window"] for slug, model in models.items()} == {
        "deepseek-flash": 128_000,
        "deepseek-v4-pro": 1_000_000,
    }
    pro = models["deepseek-v4-pro"]
    assert [level["effort"] for level in pro["supported_reasoning_levels"]] == ["low", "high"]
    assert pro["auto_compact_token_limit"] == 800_000
    turn = codex.turn("--model", "deepseek-v4-pro")
    assert (turn.keys, turn.model) == ([KEY], "deepseek-v4-pro")
    assert turn.body["reasoning"]["effort"] == "high"


def test_sparse_entries_from_the_provider_and_the_user_load(codex, provider):
    provider.models = {"models": [{"slug": "mock-model", "context_window": 5000}]}
    codex.files({"models.json": {"models": [{"slug": "mine"}]}})
    models = catalog(codex)
    assert set(models) == {"mock-model", "mine"}
    assert models["mock-model"]["context_window"] == 5000


@cases(
    "reply",
    plain_list={"data": [{"id": "mock-model"}]},
    empty_instructions={"models": [{"slug": "mock-model", "base_instructions": ""}]},
)
def test_system_prompt_is_never_empty(codex, provider, reply):
    provider.models = reply
    turn = codex.turn()
    assert "Model metadata for" not in turn.done.stderr
    first = next(item for item in turn.body["input"] if item.get("type") == "message")
    assert first["role"] == "developer"
    assert first["content"][0]["text"].startswith("You are")
    assert len(first["content"][0]["text"]) > 1000


@cases(
    ("choice", "reviewer"),
    newest_flash=(None, "glm-5.10-flash"),
    session=("session", "mock-model"),
    slug=("glm-5.3", "glm-5.3"),
)
def test_guardian_model_reviews_an_escalation(codex, provider, choice, reviewer):
    offer(provider, "mock-model", "glm-5.3", "glm-5.10-flash", "glm-5.3-flash")
    if choice:
        codex.profile["guardian_review_model"] = choice
    codex.will_call(cmd="true", justification="A test.", sandbox_permissions="require_escalated")
    codex.turn("--approve-for-me")
    first, *reviews, last = [r["body"]["model"] for r in provider.requests if r["body"]]
    assert (first, set(reviews), last) == ("mock-model", {reviewer}, "mock-model")
