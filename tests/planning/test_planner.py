"""The planner: a home as last applied, as found and as wanted in, and its changes out.

A home is written as path -> text. Its harness is Claude Code, which mirrors `skills/`.
"""

import json
from pathlib import Path

from mj.reconciler.compiled import Compiled
from mj.reconciler.host.fingerprints import digest, with_mode
from mj.reconciler.host.scan import FOREIGN
from mj.reconciler.planner import Planner
from mj.schema.desired import STAGED_HOME, Desired, Document, File, KeyRules, Policy
from tests.support.batch import cases

KEY = b"made-up"
HOME = "/staged/work"
SETTINGS = "settings.json"
POLICIES = {"followed": Policy.FOLLOW, "once": Policy.ONCE}
# The parts of a desired state that are for the launch, and not for the planner.
UNREAD = (
    *("logins", "auth", "variables", "deferred", "dispensable", "removed", "key_variables"),
    *("secrets", "policies", "sources"),
)


def fingerprint(text):
    """A text that starts with `#!` is executable."""
    mode = 0o755 if text.startswith("#!") else 0o644
    return FOREIGN if text == FOREIGN else with_mode(digest(KEY, text), mode)


def planner_for(wanted, environment=None, *, is_provisional=False):
    files = {path: text for path, text in wanted.items() if path != SETTINGS}
    settings = wanted.get(SETTINGS, "{}").replace("$STAGED", json.dumps(STAGED_HOME)[1:-1])
    names_home = "$STAGED" in wanted.get(SETTINGS, "")
    desired = Desired(
        profile="work",
        kind="claude",
        home=Path("/source"),
        home_exists=True,
        is_provisional=is_provisional,
        files={
            path: File(text.encode(), policy=POLICIES.get(path, Policy.ENFORCE))
            for path, text in files.items()
        },
        documents={
            SETTINGS: Document(
                "jsonc", json.loads(settings), KeyRules(), names_staged_home=names_home
            )
        },
        declared=environment or {},
        **dict.fromkeys(UNREAD),
    )
    fingerprints = {path: fingerprint(text) for path, text in files.items()}
    return Planner(Compiled(desired, fingerprints), KEY, KEY)


def scanned(live):
    """None for a home that does not exist."""
    texts = live or {}
    return {
        "exists": live is not None,
        "running": False,
        "interrupted": False,
        "entries": {path: fingerprint(text) for path, text in texts.items()},
        "documents": {path: text.encode() for path, text in texts.items() if path == SETTINGS},
    }


def record(wanted, environment=None):
    """What the state holds once `wanted` has been applied."""
    return planner_for(wanted, environment).plan(HOME, scanned(None), [], spare=False).applied


def plan(applied, live, wanted, *, spare=False):
    records = [record(home) for home in applied]
    return planner_for(wanted).plan(HOME, scanned(live), records, spare=spare)


def actions(planned):
    """Such as `update a drift`."""
    return [
        " ".join([c.action, c.path, *(f for f in ("drift", "displaces") if getattr(c, f))])
        for c in planned.changes
    ]


def home(path, text):
    return {} if text is None else {path: text}


@cases(
    ("applied", "live", "wanted", "enforced", "followed", "once"),
    in_sync=("1", "1", "1", None, None, None),
    source_added=(None, None, "1", "create", "create", None),
    source_changed=("1", "1", "2", "update", "update", None),
    source_made_executable=("1", "1", "#!", "update", "update", None),
    source_removed=("1", "1", None, "delete", "delete", None),
    session_added=(None, FOREIGN, None, None, None, None),
    session_changed=("1", "5", "1", "update drift displaces", None, None),
    session_removed=("1", None, "1", "create drift", None, None),
    session_put_a_link=("1", FOREIGN, "1", "update drift displaces", None, None),
    session_had_it_first=(None, "5", "1", "update displaces", "update displaces", None),
    both_changed=("1", "5", "2", "update displaces", "update displaces", None),
    both_changed_alike=("1", "2", "2", None, None, None),
    removed_after_an_edit=("1", "5", None, "delete displaces", "delete displaces", None),
    both_removed=("1", None, None, None, None, None),
)
def test_a_file_under_each_policy(applied, live, wanted, enforced, followed, once):
    for path, expected in {"enforced": enforced, "followed": followed, "once": once}.items():
        planned = plan([home(path, applied)], home(path, live), home(path, wanted))
        found = [action.replace(f" {path}", "") for action in actions(planned)]
        assert found == ([expected] if expected else []), path
        assert bool(planned.fingerprint) == bool(expected)


@cases("applied", never_applied=[], vanished=[{"a": "1", "old": "1"}])
def test_a_home_that_does_not_exist_gets_everything_and_none_of_it_is_drift(applied):
    planned = plan(applied, None, {"a": "1", "followed": "1", "once": "1", SETTINGS: '{"k": 1}'})
    assert actions(planned) == [f"create {path}" for path in ("a", "followed", "once", SETTINGS)]
    assert planned.applied.files.keys() == {"a", "followed"}


@cases(
    ("live", "wanted", "expected"),
    old_text_is_ours=({"a": "1"}, {"a": "2"}, ["update a"]),
    new_text_is_ours=({"a": "2"}, {"a": "1"}, ["update a"]),
    it_had_finished=({"a": "2"}, {"a": "2"}, []),
    neither_is_kept=({"a": "2"}, {}, ["delete a"]),
    a_third_text_is_set_aside=({"a": "5"}, {"a": "2"}, ["update a displaces"]),
)
def test_after_an_apply_that_was_cut_short(live, wanted, expected):
    assert actions(plan([{"a": "1"}, {"a": "2"}], live, wanted)) == expected


@cases(
    ("path", "spare", "expected"),
    skill=("skills/mine", False, ["delete skills/mine drift displaces"]),
    skill_of_a_running_session=("skills/mine", True, []),
    agent=("agents/mine.md", False, []),
    in_place_of_a_folder=("agents", True, ["delete agents drift displaces"]),
)
def test_what_a_session_made_beside_mjs_files(path, spare, expected):
    ours = {"skills/a/SKILL.md": "1", "agents/a.md": "1"}
    assert actions(plan([ours], ours | {path: FOREIGN}, ours, spare=spare)) == expected


@cases(
    ("applied", "live", "wanted", "expected", "value"),
    reformatted=('{"a": 1}', '{ "a" : 1 }\n', '{"a": 1}', None, None),
    session_added=('{"a": 1}', '{"a": 1, "b": 5}', '{"a": 1}', None, None),
    source_changed=('{"a": 1}', '{"a": 1, "b": 5}', '{"a": 2}', "update", {"a": 2, "b": 5}),
    session_changed=('{"a": 1}', '{"a": 5}', '{"a": 1}', "update drift displaces", {"a": 1}),
    session_removed_the_file=('{"a": 1}', None, '{"a": 1}', "create drift", {"a": 1}),
    session_broke_it=('{"a": 1}', "{", '{"a": 1}', "update drift displaces", {"a": 1}),
    comment_would_be_lost=('{"a": 1}', '{"a": 1} // why', '{"a": 2}', "update displaces", {"a": 2}),
    both_changed_a_key=(
        *('{"a": 1, "b": 1}', '{"a": 5, "b": 1}', '{"a": 1, "b": 2}'),
        *("update displaces", {"a": 1, "b": 2}),
    ),
    last_key_goes=('{"a": 1}', '{"a": 1}', None, "delete", None),
    but_not_the_sessions=('{"a": 1}', '{"a": 1, "b": 5}', None, "update", {"b": 5}),
    broken_and_none_of_mjs=(None, "{", None, None, None),
    staged_home_is_filled_in=(None, None, '{"a": "$STAGED/x"}', "create", {"a": f"{HOME}/x"}),
)
def test_a_settings_file(applied, live, wanted, expected, value):
    planned = plan([home(SETTINGS, applied)], home(SETTINGS, live), home(SETTINGS, wanted))
    found = [action.replace(f" {SETTINGS}", "") for action in actions(planned)]
    values = [change.value for change in planned.changes]
    assert (found, values) == (([expected], [value]) if expected else ([], []))


@cases(
    ("applied", "wanted", "verbs", "risks"),
    same=({"A": "1"}, {"A": "1"}, {}, []),
    added=({}, {"A": "1"}, {"A": "create"}, []),
    changed=({"A": "1"}, {"A": "2"}, {"A": "update"}, []),
    removed=({"API_URL": "1"}, {}, {"API_URL": "delete"}, []),
    names_an_address=({}, {"API_URL": "1"}, {"API_URL": "create"}, ["$API_URL"]),
    holds_an_address=({"A": "1"}, {"A": "https://a.test"}, {"A": "update"}, ["$A"]),
)
def test_a_variable(applied, wanted, verbs, risks):
    planned = planner_for({}, wanted).plan(HOME, scanned({}), [record({}, applied)], spare=False)
    assert (planned.environment, planned.risks) == (verbs, risks)
    assert bool(planned.fingerprint) == bool(verbs)


HOOK = {SETTINGS: '{"hooks": {"Stop": "run"}}'}


@cases(
    ("applied", "live", "wanted", "risks"),
    instructions=({}, {}, {"CLAUDE.md": "1"}, []),
    hook=({}, {}, HOOK, [f"{SETTINGS}: hooks.Stop"]),
    hook_that_is_put_back=(HOOK, {SETTINGS: "{}"}, HOOK, []),
    hook_that_goes=(HOOK, HOOK, {}, []),
    hook_of_a_new_home=({}, None, HOOK, []),
    program=({}, {}, {"bin/run": "#!"}, ["bin/run"]),
    program_of_a_skill=({}, {}, {"skills/a/run": "#!"}, []),
    no_guard=({}, {}, {SETTINGS: '{"mode": "bypassPermissions"}'}, [f"{SETTINGS}: mode"]),
)
def test_risks_are_what_a_home_would_newly_run(applied, live, wanted, risks):
    assert plan([applied], live, wanted).risks == risks


def test_a_provider_that_nobody_approved_is_a_risk_even_in_a_new_home():
    planned = planner_for({}, is_provisional=True).plan(HOME, scanned(None), [], spare=False)
    assert planned.risks == ["the provider's URL"]


@cases(
    ("live", "wanted", "is_same"),
    the_harness_wrote_another_key=({SETTINGS: '{"k": 1, "own": 5}'}, {}, True),
    a_planned_key_changed=({SETTINGS: '{"k": 5}'}, {}, False),
    a_planned_file_changed=({"a": "5"}, {}, False),
    the_source_changed_again=({}, {"a": "3"}, False),
)
def test_the_fingerprint_is_the_same_for_the_same_work(live, wanted, is_same):
    old, new = {"a": "1", SETTINGS: '{"k": 1}'}, {"a": "2", SETTINGS: '{"k": 2}'}
    first, second = plan([old], old, new), plan([old], old | live, new | wanted)
    assert (first.fingerprint == second.fingerprint) == is_same


def test_one_planner_gives_each_home_its_own_plan():
    planner = planner_for({SETTINGS: '{"a": "$STAGED"}'})
    for path in ("/one", "/two"):
        (change,) = planner.plan(path, scanned(None), [], spare=False).changes
        assert change.value == {"a": path}
    in_sync = scanned({SETTINGS: '{"a": "/two"}'})
    assert planner.plan("/two", in_sync, [], spare=False).changes == []


@cases(
    ("applied", "live", "spare", "expected"),
    found_otherwise=({"a": "1"}, {"a": "5"}, True, ["update a drift displaces"]),
    applied_otherwise=({"a": "1", "skills/mine": "5"}, {}, True, ["delete skills/mine"]),
    not_spared=({"a": "1"}, {}, False, ["delete skills/mine drift displaces"]),
)
def test_a_plan_is_not_reused_for_a_home_that_differs(applied, live, spare, expected):
    planner, first = planner_for({"a": "1"}), {"a": "1", "skills/mine": "5"}
    assert planner.plan(HOME, scanned(first), [record({"a": "1"})], spare=True).changes == []
    planned = planner.plan(HOME, scanned(first | live), [record(applied)], spare=spare)
    assert actions(planned) == expected


def test_the_fingerprint_tells_the_values_of_a_variable_apart():
    first, second = (
        planner_for({}, {"A": value}).plan(HOME, scanned({}), [record({})], spare=False)
        for value in ("1", "2")
    )
    assert first.fingerprint != second.fingerprint
