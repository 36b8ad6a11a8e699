"""Builds the staged models.json from the provider's list and the user's own entries."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

lazy from jsonschema import Draft202012Validator, validators

from mj.renderers.draft import Draft
from mj.renderers.shapes import Misfit, misfits
from mj.schema.diagnostics import Place, Rule, not_checked
from mj.schema.documents import Source
from mj.schema.facts import CATALOG_FILE, Facts
from mj.schema.values import Table, lookup, whole_numbers

_HERE = Path(__file__).parent
_DEFAULT_EFFORTS = {"deepseek": "high", "glm": "max"}
# mj fills these in for the releases of Codex that require them.
_OPTIONAL = ("supports_reasoning_summaries", "supports_parallel_tool_calls")
_MOST_LISTED = 25

# By slug and field, where the user has written it.
_Written = dict[tuple[str, str], Callable[[], Place]]


def render(draft: Draft, facts: Facts) -> bytes:
    assert draft.needs.catalog
    prompt = facts.codex_prompt or (_HERE / "prompt.md").read_text(encoding="utf-8")
    models = merge(draft, facts.catalog or {}, prompt)
    draft.models = [model["slug"] for model in models]
    if not models and not draft.around.repository and not draft.partial:
        cause = "the provider serves no list of models"
        remedy = "Check `base_url`, or list the models in a models.json in the home or in `files`."
        draft.report(Rule.NO_CATALOG, cause, remedy, draft.needs.catalog.place())
    if reviewer := _reviewer(draft, draft.models):
        models = [model | {"auto_review_model_override": reviewer} for model in models]
    return json.dumps({"models": models}, indent=2, sort_keys=True).encode()


def merge(draft: Draft, reply: Table, prompt: str) -> list[Table]:
    """The provider's entries with the user's laid over them. Faults go to the draft."""
    entries = {entry["slug"]: _with_efforts(entry) for entry in _fetched(reply)}
    written: _Written = {}
    for source in draft.layers(CATALOG_FILE, "json"):
        for index, entry in _own_entries(draft, source):
            slug = entry["slug"]
            entries[slug] = (entries.get(slug) or _plain(slug, len(entries))) | entry
            written |= {(slug, key): partial(source.place, "models", index, key) for key in entry}
    merged = whole_numbers(list(entries.values()))
    models = [_complete(entry, index, prompt) for index, entry in enumerate(merged)]
    return _checked(draft, models, written, prompt)


def _fetched(reply: Table) -> list[Table]:
    if isinstance(models := reply.get("models"), list) and models:
        return models
    return [
        _plain(item["id"], index, item.get("owned_by"))
        for index, item in enumerate(reply.get("data", []))
    ]


def _own_entries(draft: Draft, source: Source) -> Iterator[tuple[int, Table]]:
    models = source.value.get("models")
    if not isinstance(models, list) or not models:
        cause, remedy = "models.json has no `models`", 'Write {"models": [{"slug": "NAME", ...}]}.'
        draft.report(Rule.INVALID_VALUE, cause, remedy, source.place("models"))
        return
    for index, entry in enumerate(models):
        if not isinstance(entry, dict) or not isinstance(entry.get("slug", ""), str):
            cause = f"`models[{index}]` is not an object with a string `slug`"
            remedy = 'Write it as {"slug": "NAME", ...}.'
            draft.report(Rule.INVALID_VALUE, cause, remedy, source.place("models", index))
        elif entry.get("slug"):
            yield index, entry


def _required(slug: str, priority: int) -> Table:
    return {
        "slug": slug,
        "display_name": slug,
        "supported_reasoning_levels": [],
        "shell_type": "shell_command",
        "visibility": "list",
        "supported_in_api": True,
        "priority": priority,
        "support_verbosity": False,
        "truncation_policy": {"mode": "bytes", "limit": 10_000},
        "experimental_supported_tools": [],
        "supports_reasoning_summaries": False,
        "supports_parallel_tool_calls": True,
    }


def _plain(slug: str, priority: int, owner: Any = None) -> Table:
    """A cautious entry for a model of which only the id is known."""
    large = slug.startswith("deepseek-v4-")
    window = 1_000_000 if large else 128_000
    return _required(slug, priority) | {
        "description": f"{slug} ({owner})" if owner else slug,
        "default_reasoning_summary": "none",
        "apply_patch_tool_type": "freeform",
        "context_window": window,
        "max_context_window": window,
        "effective_context_window_percent": 95,
        "input_modalities": ["text"],
        **({"auto_compact_token_limit": 800_000} if large else {}),
    }


def _with_efforts(entry: Table) -> Table:
    for family, default in _DEFAULT_EFFORTS.items():
        if entry["slug"].startswith(family) and not entry.get("supported_reasoning_levels"):
            levels = {"supported_reasoning_levels": ["low", "high", "max"]}
            return {"default_reasoning_level": default} | entry | levels
    return entry


def _complete(entry: Table, priority: int, prompt: str) -> Table:
    """Codex refuses the whole file if one entry lacks a required field."""
    entry = _required(entry["slug"], priority) | {k: v for k, v in entry.items() if v is not None}
    if isinstance(levels := entry["supported_reasoning_levels"], list):
        levels = [{"effort": level} if isinstance(level, str) else level for level in levels]
        levels = [{"description": ""} | lv if isinstance(lv, dict) else lv for lv in levels]
        entry["supported_reasoning_levels"] = levels
        efforts = [lookup(level, "effort") for level in levels]
        if entry.get("default_reasoning_level", None) not in (None, *efforts):
            del entry["default_reasoning_level"]
    # This is the whole system prompt, and Codex would send an empty one without complaint.
    if not str(entry.get("base_instructions", "")).strip():
        template = lookup(entry, "model_messages", "instructions_template")
        entry["base_instructions"] = template if template and isinstance(template, str) else prompt
    return entry


def _checked(draft: Draft, models: list[Table], written: _Written, prompt: str) -> list[Table]:
    """A bad field of the user's is an error. One of the provider's is left out, with a warning."""
    left_out: dict[tuple[str, str], list[str]] = {}
    for index, model in enumerate(models):
        slug = model["slug"]
        for name, wanted in _bad_fields(model).items():
            if place := written.get((slug, name)):
                cause = f"Codex would reject `{name}` of the model `{slug}`"
                draft.report(Rule.HARNESS_REJECTS, cause, f"Make it {wanted}.", place())
            else:
                left_out.setdefault((name, wanted), []).append(slug)
                models[index] = _complete(models[index] | {name: None}, index, prompt)
    for (name, wanted), (slug, *others) in left_out.items():
        assert draft.needs.catalog
        cause = f"Codex would reject `{name}` of the model `{slug}`"
        cause += f" and of {len(others):,} more" if others else ""
        remedy = f"mj left the provider's value out. In models.json you can set it to {wanted}."
        draft.report(Rule.HARNESS_DROPS, cause, remedy, draft.needs.catalog.place())
    return models


def rejected(catalog: Table) -> Iterator[Misfit]:
    """The faults of a catalog that Codex reads as it is, with nothing filled in by mj."""
    if not isinstance(models := catalog.get("models"), list) or not models:
        yield Misfit(("models",), "lists no model", 'Write {"models": [{"slug": "NAME", ...}]}.')
        return
    yield from misfits(models, [{}], ("models",))
    for index, entry in enumerate(models):
        if not isinstance(entry, dict):
            continue
        absent = {k: v for k, v in _required("NAME", 1).items() if k not in (*entry, *_OPTIONAL)}
        template = lookup(entry, "model_messages", "instructions_template")
        if entry.get("base_instructions") is None and template is None:
            absent["base_instructions"] = "THE SYSTEM PROMPT"
        if absent:
            remedy = f"Add {json.dumps(absent)[1:-1]}."
            yield Misfit(("models", index), "lacks required fields", remedy)
        for name, wanted in _bad_fields(entry).items():
            if name == "supported_reasoning_levels":
                wanted = 'an array such as [{"effort": "low", "description": ""}]'
            problem = "has a value that is not allowed"
            yield Misfit(("models", index, name), problem, f"Make it {wanted}.")


def _bad_fields(entry: Table) -> dict[str, str]:
    """Each field that Codex would reject, with what it takes there."""
    known_good = _plain("", 0)
    doubtful = sorted(k for k, v in entry.items() if not _is_sound(k, v, known_good))
    found = {name: _wanted_instead(name, json.dumps(entry[name])) for name in doubtful}
    return {name: wanted for name, wanted in found.items() if wanted}


@lru_cache(maxsize=1024)
def _wanted_instead(name: str, written: str) -> str | None:
    """Most models of a catalog share most of their values."""
    validator = _validator()
    if validator.is_valid({name: json.loads(written)}):
        return None
    return str(validator.schema["properties"][name]["description"])


@cache
def _validator() -> Any:
    # JSON Schema counts 1.0 as an integer, and Codex does not.
    types = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, v: type(v) is int)
    strict = validators.extend(Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    return strict(json.loads((_HERE / "model.schema.json").read_bytes()))


def _is_sound(name: str, value: Any, known_good: Table) -> bool:
    """Spares jsonschema's import for the fields that mj wrote itself."""
    if name in (
        "slug",
        "display_name",
        "description",
        "base_instructions",
        "default_reasoning_level",
    ):
        return isinstance(value, str)
    if name in ("priority", "context_window", "max_context_window", "auto_compact_token_limit"):
        return type(value) is int and abs(value) < 2**31
    if name == "supported_reasoning_levels" and isinstance(value, list):
        texts = (lookup(level, key) for level in value for key in ("effort", "description"))
        return all(isinstance(text, str) for text in texts) and all(v["effort"] for v in value)
    return name in known_good and repr(value) == repr(known_good[name])


def _reviewer(draft: Draft, slugs: list[str]) -> str | None:
    choice = draft.profile.guardian_review_model or "newest-flash"
    if choice == "session":
        return None
    if choice == "newest-flash":
        # Reversed, so that a tie goes to the last in the catalog.
        flash = [slug for slug in reversed(slugs) if "flash" in slug.lower()]
        return max(flash, key=_version, default=None)
    if choice not in slugs and (draft.around.repository or draft.partial):
        place = draft.place("guardian_review_model")
        draft.diagnostics.append(not_checked(f"whether the provider has `{choice}`", place))
    elif choice not in slugs:
        cause = f"`guardian_review_model` is `{choice}`, which the catalog does not list"
        listed = ", ".join(slugs[:_MOST_LISTED] + ["..."] * (len(slugs) > _MOST_LISTED))
        remedy = f"Use `newest-flash`, `session`, or one of: {listed}."
        draft.report(Rule.UNKNOWN_MODEL, cause, remedy, draft.place("guardian_review_model"))
    return choice


def _version(slug: str) -> list[int]:
    found = re.search(r"[0-9]{1,18}(\.[0-9]{1,18})*", slug)
    return [int(part) for part in found[0].split(".")] if found else []
