"""The three-way merge of a settings file: last applied, live and wanted in, edits out."""

import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from mj.reconciler import keys
from mj.schema.desired import Document, KeyRules, Policy
from mj.schema.values import ABSENT
from tests.support.batch import cases
from tests.support.mutations import quick

SECRET = b"made-up"
RULES = KeyRules(
    policies={("model",): Policy.FOLLOW, ("tips",): Policy.ONCE, ("tips", "on"): Policy.ENFORCE},
    sets=(("deny",),),
    units=(("servers", "*"), ("mcp", "*"), ("mcp", "servers", "*")),
    ordered=(("routes",),),
    bookkeeping=(("projects",),),
)


def record(value):
    """What the state holds after `value` has been applied."""
    owned = keys.owned_keys(Document("json", value, RULES), SECRET)
    return {name: own.digest for name, own in owned.items()}


def merge(applied, live, wanted, pinned=None):
    document = Document("json", wanted, RULES, pinned=pinned or {})
    records = [record(value) for value in applied]
    return keys.merge(document, keys.owned_keys(document, SECRET), live, records, SECRET)


def describe(change):
    """Such as `a.b: 1 -> 2 drift`. `-` is no value, and `[]` marks an element of a set."""
    before, after = ("-" if v is ABSENT else json.dumps(v) for v in (change.before, change.after))
    flags = [flag for flag in ("drift", "displaces") if getattr(change, flag)]
    name = ".".join(change.key) + ("[]" if change.is_element else "")
    return " ".join([f"{name}: {before} -> {after}", *flags])


def check(applied, live, wanted, result, changes):
    untouched = copy.deepcopy(live)
    merged = merge(applied, live, wanted)
    assert (merged.value, [describe(change) for change in merged.changes]) == (result, changes)
    assert live == untouched
    assert merge([wanted], merged.value, wanted).changes == []


COLUMNS = ("applied", "live", "wanted", "result", "changes")


@cases(
    COLUMNS,
    first_apply=([], {}, {"a": 1}, {"a": 1}, ["a: - -> 1"]),
    in_sync=([{"a": 1}], {"a": 1}, {"a": 1}, {"a": 1}, []),
    source_changed=([{"a": 1}], {"a": 1}, {"a": 2}, {"a": 2}, ["a: 1 -> 2"]),
    session_changed=([{"a": 1}], {"a": 5}, {"a": 1}, {"a": 1}, ["a: 5 -> 1 drift displaces"]),
    session_removed=([{"a": 1}], {}, {"a": 1}, {"a": 1}, ["a: - -> 1 drift"]),
    both_changed=([{"a": 1}], {"a": 5}, {"a": 2}, {"a": 2}, ["a: 5 -> 2 displaces"]),
    both_changed_alike=([{"a": 1}], {"a": 2}, {"a": 2}, {"a": 2}, []),
    session_had_it_first=([{}], {"a": 5}, {"a": 1}, {"a": 1}, ["a: 5 -> 1 displaces"]),
    session_added=([{"a": 1}], {"a": 1, "b": 5}, {"a": 1}, {"a": 1, "b": 5}, []),
    source_removed=([{"a": 1}], {"a": 1, "b": 5}, {}, {"b": 5}, ["a: 1 -> -"]),
    removed_after_an_edit=([{"a": 1}], {"a": 5}, {}, {}, ["a: 5 -> - displaces"]),
    both_removed=([{"a": 1}], {}, {}, {}, []),
    true_is_not_one=([{"a": 1}], {"a": True}, {"a": 1}, {"a": 1}, ["a: true -> 1 drift displaces"]),
    array_is_one_value=([{"a": [1]}], {"a": [1]}, {"a": [2]}, {"a": [2]}, ["a: [1] -> [2]"]),
)
def test_an_enforced_key(applied, live, wanted, result, changes):
    check(applied, live, wanted, result, changes)


@cases(
    COLUMNS,
    session_changed=([{"model": 1}], {"model": 5}, {"model": 1}, {"model": 5}, []),
    session_removed=([{"model": 1}], {}, {"model": 1}, {}, []),
    source_changed=([{"model": 1}], {"model": 1}, {"model": 2}, {"model": 2}, ["model: 1 -> 2"]),
    both_changed=(
        *([{"model": 1}], {"model": 5}, {"model": 2}),
        *({"model": 2}, ["model: 5 -> 2 displaces"]),
    ),
    source_removed=([{"model": 1}], {"model": 1}, {}, {}, ["model: 1 -> -"]),
)
def test_a_key_that_follows_its_source(applied, live, wanted, result, changes):
    check(applied, live, wanted, result, changes)


@cases(
    COLUMNS,
    source_changed=([{"tips": 1}], {"tips": 1}, {"tips": 2}, {"tips": 1}, []),
    source_removed=([{"tips": 1}], {"tips": 1}, {}, {"tips": 1}, []),
    longer_rule_wins=(
        *([{"tips": {"on": 1, "seen": 1}}], {"tips": {"on": 5, "seen": 5}}),
        {"tips": {"on": 1, "seen": 1}},
        *({"tips": {"on": 1, "seen": 5}}, ["tips.on: 5 -> 1 drift displaces"]),
    ),
)
def test_a_key_that_is_written_once(applied, live, wanted, result, changes):
    check(applied, live, wanted, result, changes)


@cases("key", follow="model", once="tips")
def test_the_profiles_own_settings_are_enforced_whatever_the_policy(key):
    assert merge([{key: 1}], {key: 5}, {key: 1}, pinned={key: 1}).value == {key: 1}


@cases(
    COLUMNS,
    reordered=([[1, 2]], [2, 1], [1, 2], [2, 1], []),
    session_added=([[1]], [1, 5], [1], [1, 5], []),
    session_removed=([[1, 2]], [2], [1, 2], [1, 2], ["deny[]: - -> 1 drift"]),
    source_added_goes_first=([[1]], [5, 1], [1, 2], [1, 2, 5], ["deny[]: - -> 2"]),
    source_removed=([[1, 2]], [1, 2, 5], [1], [1, 5], ["deny[]: 2 -> -"]),
    source_emptied=([[1]], [1, 5], [], [5], ["deny[]: 1 -> -"]),
    no_longer_an_array=([[1]], "all", [1], [1], ["deny[]: - -> 1 drift displaces"]),
)
def test_a_set_is_owned_by_element(applied, live, wanted, result, changes):
    sets = [{"deny": elements} for elements in (*applied, live, wanted, result)]
    check(sets[:1], *sets[1:], changes)


SERVER = {"servers": {"db": {"url": 1}}}


@cases(
    COLUMNS,
    sibling_stays=(
        *([{"t": {"a": 1}}], {"t": {"a": 1, "b": 5}}, {}),
        *({"t": {"b": 5}}, ["t.a: 1 -> -"]),
    ),
    emptied_table_goes=([{"t": {"a": 1}}], {"t": {"a": 1}}, {}, {}, ["t.a: 1 -> -"]),
    empty_table_takes_keys=([{"t": {}}], {"t": {"b": 5}}, {"t": {}}, {"t": {"b": 5}}, []),
    and_keeps_them=([{"t": {}}], {"t": {"b": 5}}, {}, {"t": {"b": 5}}, []),
    value_in_the_way=([{}], {"t": 5}, {"t": {"a": 1}}, {"t": {"a": 1}}, ["t.a: - -> 1 displaces"]),
    server_goes_whole=([SERVER], SERVER, {}, {}, ['servers.db: {"url": 1} -> -']),
    with_what_the_session_gave_it=(
        *([SERVER], {"servers": {"db": {"url": 1, "key": 5}, "own": {"url": 5}}}, {}),
        {"servers": {"own": {"url": 5}}},
        ['servers.db: {"url": 1, "key": 5} -> - displaces'],
    ),
    server_that_stays_loses_only_the_key=(
        [{"servers": {"db": {"url": 1, "old": 1}}}],
        {"servers": {"db": {"url": 1, "old": 1, "own": 5}}},
        *(SERVER, {"servers": {"db": {"url": 1, "own": 5}}}, ["servers.db.old: 1 -> -"]),
    ),
    emptied_table_that_is_wanted_stays=(
        *([{"t": {"a": 1}}], {"t": {"a": 1}}, {"t": {}}),
        *({"t": {}}, ["t.a: 1 -> -"]),
    ),
    servers_below_a_unit_go_one_by_one=(
        *([{"mcp": SERVER}], {"mcp": {"servers": {"db": {"url": 1}, "own": 5}}}, {}),
        *({"mcp": {"servers": {"own": 5}}}, ['mcp.servers.db: {"url": 1} -> -']),
    ),
    order_is_no_drift=(
        *([{"t": {"a": 1, "b": 2}}], {"t": {"b": 2, "a": 1}}, {"t": {"a": 1, "b": 2}}),
        *({"t": {"b": 2, "a": 1}}, []),
    ),
    unless_it_has_meaning=(
        *([{"routes": {"a": 1, "b": 2}}], {"routes": {"b": 2, "a": 1}}),
        *({"routes": {"a": 1, "b": 2}}, {"routes": {"a": 1, "b": 2}}),
        ['routes: {"b": 2, "a": 1} -> {"a": 1, "b": 2} drift displaces'],
    ),
)
def test_tables(applied, live, wanted, result, changes):
    check(applied, live, wanted, result, changes)


@cases(
    COLUMNS,
    old_value_is_ours=([{"a": 1}, {"a": 2}], {"a": 1}, {"a": 2}, {"a": 2}, ["a: 1 -> 2"]),
    new_value_is_ours=([{"a": 1}, {"a": 2}], {"a": 2}, {"a": 1}, {"a": 1}, ["a: 2 -> 1"]),
    keys_of_both_go=([{"a": 1}, {"b": 1}], {"a": 1, "b": 1}, {}, {}, ["a: 1 -> -", "b: 1 -> -"]),
    followed_key_is_finished=(
        *([{"model": 1}, {"model": 2}], {"model": 1}, {"model": 2}),
        *({"model": 2}, ["model: 1 -> 2"]),
    ),
)
def test_after_an_apply_that_was_cut_short(applied, live, wanted, result, changes):
    check(applied, live, wanted, result, changes)


@cases(
    ("live", "added"),
    nothing=({"a": 5, "deny": [1]}, []),
    key=({"a": 1, "b": 5}, [("b",)]),
    server=({"servers": {"own": {"url": 5}}}, [("servers", "own")]),
    element=({"deny": [1, 5]}, [("deny",)]),
    the_harness_own_books=({"projects": {"/src": 5}, "tips": {"seen": 5}}, []),
)
def test_additions_are_what_a_person_put_there(live, added):
    document = Document("json", {"a": 1, "deny": [1]}, RULES)
    assert list(keys.additions(document, live)) == added


NAMES = st.sampled_from(["a", "b", "model", "tips", "deny", "servers", "routes"])
VALUES = st.recursive(
    st.integers(0, 2) | st.lists(st.integers(0, 2), max_size=2),
    lambda inner: st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
TABLES = st.dictionaries(NAMES, VALUES, max_size=4)


@quick(300)
@given(applied=TABLES, live=TABLES, wanted=TABLES)
def test_any_merge_settles_and_keeps_a_key_that_mj_never_had(applied, live, wanted):
    merged = merge([applied], live | {"mine": 5}, wanted)
    assert merged.value["mine"] == 5
    assert merge([wanted], merged.value, wanted).changes == []
