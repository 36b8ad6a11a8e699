"""Questions put to the installed Codex."""

from mj.providers.versions import printed_by
from mj.schema import strict_json
from mj.schema.values import tables


def bundled_prompt(program: str, search_path: str) -> str | None:
    """The system prompt of Codex's own that suits an outside model best."""
    printed = printed_by([program, "debug", "models", "--bundled"], search_path, 15, "CODEX_HOME")
    prompts = [
        (text, bool(model.get("tool_mode")))
        for model in tables(strict_json.decode(printed), "models")
        if isinstance(text := model.get("base_instructions"), str) and text
    ]
    # Some prompts are templates, or describe tools that only OpenAI's newest models get.
    return min(prompts, key=lambda one: ("{{" in one[0], one[1]))[0] if prompts else None
