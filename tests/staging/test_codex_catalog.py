"""The staged models.json: fetched, cached, merged and given its guardian."""

import json
import threading

import pytest

from tests.support.batch import Batch, each, line_at, load
from tests.support.provider import Provider
from tests.support.sandbox import Sandbox, write


def plain(*names):
    return {"object": "list", "data": [{"id": name, "owned_by": "acme"} for name in names]}


def add(batch, provider, name, reply, table="", own=None):
    """A profile whose provider answers with `reply`: a body, or a status and a body."""
    config = f"""
        model_provider = "acme"
        model_catalog_json = "/elsewhere/catalog.json"
        [model_providers.acme]
        base_url = "{provider.url}/{name}/"
        experimental_bearer_token = "made-up-token"
        """
    home = {"config.toml": config} | ({"models.json": json.dumps(own, indent=1)} if own else {})
    batch.add(name, "codex", table, home)
    answer(provider, name, reply)


def answer(provider, name, reply):
    provider.routes[f"/{name}/models"] = lambda _: reply if type(reply) is tuple else (200, reply)


def models(batch, name):
    return {model["slug"]: model for model in load(batch.staged(name) / "models.json")["models"]}


def efforts(model):
    return [level["effort"] for level in model["supported_reasoning_levels"]]


# Profile -> `guardian_review_model`, the provider's models, and the one that reviews.
GUARDIANS = {
    "numeric": (
        "",
        ["glm-5.3-flash", "glm-5.10-flash", "glm-5.9-flash", "glm-6"],
        "glm-5.10-flash",
    ),
    "unnumbered": ("newest-flash", ["a-v4-Flash", "a-flash"], "a-v4-Flash"),
    "dated": ("", ["a-v4.2-flash", "a-v4.1-flash-1017"], "a-v4.2-flash"),
    "tie": ("", ["b-1-flash", "a-1-flash"], "a-1-flash"),
    "no-flash": ("", ["a"], None),
    "session": ("session", ["a-flash"], None),
    "slug": ("b", ["a-flash", "b"], "b"),
}
# Profile -> the provider's reply, and a part of what mj says.
FAILURES = {
    "refused": ((401, "made-up-token is wrong"), "Check the provider's key"),
    "down": ((503, ""), "HTTP 503"),
    "redirected": ((307, "", {"Location": "/moved/models"}), "HTTP 307"),
    "html": ("<html>", "not JSON"),
    "empty": ({"data": []}, "not a list of models"),
    "nameless": ({"data": [{"id": 1}]}, "not a list of models"),
    "strings": ({"models": ["a"]}, "not a list of models"),
    "huge": (b" " * (17 << 20), "16 MiB"),
    "unlisted": ((404, ""), "models.json"),
}
# Profile -> the user's models.json, the code, and the line at fault.
BAD_OWN = {
    "own-empty": ({"models": []}, "MJ104", '"models": []'),
    "own-string": ({"models": ["a"]}, "MJ104", '"a"'),
    "own-enum": ({"models": [{"slug": "a", "visibility": "on"}]}, "MJ206", '"visibility": "on"'),
    "own-type": ({"models": [{"slug": "a", "priority": "1"}]}, "MJ206", '"priority": "1"'),
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(Sandbox(tmp_path_factory.mktemp("catalog")))
    with Provider() as provider:
        for name, (choice, names, _) in GUARDIANS.items():
            add(
                batch, provider, name, plain(*names), choice and f"guardian_review_model='{choice}'"
            )
        for name, (reply, _) in FAILURES.items():
            add(batch, provider, name, reply)
        for name, (own, *_) in BAD_OWN.items():
            add(batch, provider, name, plain("a"), own=own)
        add(batch, provider, "plain", plain("small", "deepseek-v4-pro"))
        full = [
            {"slug": "a", "context_window": 9000, "base_instructions": "Be brief.", "future": [1]},
            {"slug": "b", "base_instructions": ""},
        ]
        add(batch, provider, "full", {"models": full} | plain("ignored"))
        add(batch, provider, "point", {"models": [{"slug": "a", "context_window": 9000.0}]})
        add(batch, provider, "odd", {"models": [{"slug": s, "visibility": "on"} for s in "ab"]})
        own = [{"slug": "a", "supported_reasoning_levels": ["low", "high"]}, {"slug": "own-flash"}]
        add(batch, provider, "merged", {"models": full}, own={"models": own})
        add(batch, provider, "own-only", (404, ""), own={"models": [{"slug": "a"}]})
        add(batch, provider, "unknown", plain("a", "b"), 'guardian_review_model = "c"')
        batch.requests = provider.requests
        return batch.apply(status=1)


def test_plain_list_gets_cautious_entries(batch):
    small, large = models(batch, "plain").values()
    assert (small["slug"], small["context_window"], efforts(small)) == ("small", 128_000, [])
    assert (small["description"], small["shell_type"]) == ("small (acme)", "shell_command")
    assert "auto_compact_token_limit" not in small
    assert (large["context_window"], large["auto_compact_token_limit"]) == (1_000_000, 800_000)


def test_full_catalog_passes_through_with_required_fields_filled(batch):
    first, second = models(batch, "full").values()
    assert (first["future"], first["base_instructions"]) == ([1], "Be brief.")
    assert second["base_instructions"].strip()
    assert second["truncation_policy"] == {"mode": "bytes", "limit": 10_000}


def test_whole_number_is_staged_without_a_point(batch):
    assert repr(models(batch, "point")["a"]["context_window"]) == "9000"


def test_staged_config_points_at_the_staged_catalog(batch):
    assert load(batch.staged("plain") / "config.toml")["model_catalog_json"] == "models.json"
    assert not (batch.homes["plain"] / "models.json").exists()


def test_own_entries_refine_and_extend_the_catalog(batch):
    merged = models(batch, "merged")
    assert list(merged) == ["a", "b", "own-flash"]
    assert (efforts(merged["a"]), merged["a"]["context_window"]) == (["low", "high"], 9000)
    assert merged["b"]["auto_review_model_override"] == "own-flash"
    assert list(models(batch, "own-only")) == ["a"]


@each(BAD_OWN)
def test_bad_own_entry_is_an_error_at_its_line(batch, name):
    _, code, line = BAD_OWN[name]
    assert line_at(batch.blocked(name, code)) == line


def test_bad_field_of_the_provider_is_replaced_with_a_warning(batch):
    assert (batch.codes("odd"), models(batch, "odd")["a"]["visibility"]) == (["MJ207"], "list")
    assert "`a` and of 1 more" in batch.diagnostics("odd")[0]["cause"]


@each(GUARDIANS)
def test_guardian_is_stamped_on_every_entry(batch, name):
    stamped = {model.get("auto_review_model_override") for model in models(batch, name).values()}
    assert stamped == {GUARDIANS[name][2]}


def test_unknown_guardian_lists_the_known_models(batch):
    found = batch.blocked("unknown", "MJ403")
    assert line_at(found) == 'guardian_review_model = "c"'
    assert found["remedy"].endswith("one of: a, b.")


@each(FAILURES)
def test_failed_first_fetch_blocks_its_profile(batch, name):
    found = batch.blocked(name, "MJ401")
    assert line_at(found).startswith("base_url")
    assert FAILURES[name][1] in found["cause"] + found["remedy"]
    assert "made-up-token" not in batch.output


def test_key_does_not_follow_a_redirect(batch):
    assert "/moved/models" not in [request["path"] for request in batch.requests]


def age_cache(box, minutes):
    for path in box.data.glob("default/cache/catalog-*"):
        entry = load(path)
        write(path, entry | {"fetched_at": entry["fetched_at"] - minutes * 60})


def test_catalog_is_reused_for_ten_minutes_unless_refreshed(box, provider):
    add(batch := Batch(box), provider, "work", plain("first"))
    batch.apply("--offline", status=1).blocked("work", "MJ401")
    batch.apply(status=0)
    answer(provider, "work", plain("second"))
    age_cache(box, 8)
    assert list(models(batch.apply(), "work")) == ["first"]
    age_cache(box, 2)
    assert list(models(batch.apply("--offline"), "work")) == ["first"]
    assert list(models(batch.apply(), "work")) == ["second"]
    answer(provider, "work", plain("third"))
    assert list(models(batch.apply("--refresh"), "work")) == ["third"]
    assert len(provider.requests) == 3


def test_last_good_catalog_of_any_age_stands_in_for_a_failure(box, provider):
    batch, failures = Batch(box), {"down": (500, ""), "garbled": {"data": []}, "silent": None}
    for name in failures:
        add(batch, provider, name, plain("good"))
    batch.apply(status=0)
    age_cache(box, 1_000_000)
    for name, reply in failures.items():
        answer(provider, name, reply)
    over = threading.Event()
    provider.routes["/silent/models"] = lambda _: (200, {"late": over.wait(60)})
    batch.apply()
    over.set()
    assert [batch.codes(name) for name in failures] == [["MJ402"]] * 3
    assert batch.actions == dict.fromkeys(failures, "none")
    assert batch.apply("--offline", status=0).actions == dict.fromkeys(failures, "none")


def test_providers_are_asked_side_by_side(box, provider):
    batch, together = Batch(box), threading.Barrier(3, timeout=30)
    provider.routes["/models"] = lambda _: (200, plain(f"model-{together.wait()}"))
    for name in "abc":
        add(batch, provider, name, plain("m"))
    assert batch.apply().actions == dict.fromkeys("abc", "create")


def test_unreachable_provider_blocks_only_its_profile(box):
    batch = Batch(box)
    with Provider() as stopped:
        add(batch, stopped, "work", plain("m"))
    batch.add("other", "codex")
    assert "no connection" in batch.apply(status=1).blocked("work", "MJ401")["cause"]
    assert batch.actions["other"] == "create"
