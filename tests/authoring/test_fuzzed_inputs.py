"""Seeded damage to what `apply --plan`, `lock`, `adopt`, `import` and `doctor` read."""

import copy
import json
import random
import tomllib
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from mj.schema.diagnostics import Diagnostic, Fault, Place, Rule
from mj.schema.documents import parse
from mj.schema.values import with_value
from mj.workflows.authoring.editing import edited
from mj.workflows.doctor.excerpts import excerpt
from tests.declared.support import Repo, home, skill
from tests.support.batch import load
from tests.support.mutations import ODD_TOML, places

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
ODD_JSON = [*ODD_TOML, None, "\ud800", {"\ud800": "\udfff"}, 10**40, [None], "${A}b"]


def mutated(value, chance, odd=ODD_JSON):
    value = copy.deepcopy(value)
    holder, key = chance.choice(list(places(value)))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(chance.choice(odd))
    return value


def test_a_saved_plan_that_is_changed_anywhere_is_refused(box):
    box.config('[profiles.a]\nkind = "codex"\nsettings.x = 1\n[profiles.b]\nkind = "claude"')
    box.mj("plan", "--out", file := box.root / "plan.json")
    text, chance = file.read_text(), random.Random(0)
    plan = json.loads(text)
    damaged = [json.dumps(mutated(plan, chance)) for _ in range(25)]
    damaged += [json.dumps(plan | {"sessions": plan["sessions"][:1]}), text[:-1], '{"a":' * 10**5]
    for content in set(damaged) - {text}:
        file.write_text(content)
        assert "mj plan --out" in box.mj("apply", "--plan", file, status=1).stderr
    assert not (box.data / "default/homes").exists()
    file.write_text(json.dumps(plan, indent=2, sort_keys=True))
    assert "2 created" in box.mj("apply", "--plan", file).stdout


def test_lock_mends_a_damaged_pin_or_says_why_not(box):
    (team := Repo(box, "team")).commit({"skills/a/SKILL.md": skill("a")})
    box.config(f'[profiles.a]\nkind = "codex"\n[skills.t]\ngit = "{team.path}"\nrev = "main"')
    box.mj("lock")
    good, chance = tomllib.loads((file := box.repo / "mj.lock").read_text()), random.Random(0)
    damaged = [mutated(good, chance, ODD_TOML) for _ in range(6)]
    for value in (*damaged, good | {"skills": {"t": 1}}, good | {"include": {"x": [1]}}):
        file.write_text(text := tomlkit.dumps(value))
        assert box.mj("doctor", "--ci", status=None).returncode in (0, 1)
        if box.mj("lock", status=None).returncode:
            assert file.read_text() == text
        else:
            assert tomllib.loads(file.read_text())["skills"] == good["skills"]


STDIO = {"command": "x", "args": ["a"], "env": {"A": "b", "A_TOKEN": "made-up"}}
HEADERS = {"Authorization": "Bearer made-up", "X": "y"}
CODEX_HTTP = {"url": "http://b", "env_http_headers": {"X": "Y"}, "bearer_token_env_var": "Y"}
ADDED = {
    "claude": (
        ".claude.json",
        "mcpServers",
        [STDIO, {"type": "http", "url": "http://b", "headers": HEADERS}],
    ),
    "codex": ("config.toml", "mcp_servers", [STDIO | {"env_vars": ["Y"], "cwd": "/"}, CODEX_HTTP]),
    "opencode": (
        "opencode.json",
        "mcp",
        [{"type": "local", "command": ["x", "a"], "environment": {"A": "b"}}],
    ),
}


def adopt_and_plan(box, kind, name, added):
    """Returns how many things were adopted."""
    box.config(f'[profiles.{kind}]\nkind = "{kind}"\n')
    box.apply()
    before = load(file) if (file := home(box, kind) / name).exists() else {}
    file.write_text((tomlkit if name.endswith(".toml") else json).dumps(before | added))
    adopted = box.json("adopt", kind, "--yes")["adopted"]
    found = box.json("plan", "--offline", status=None)["diagnostics"]
    assert [one for one in found if one["severity"] == "error" and one["code"] != "MJ301"] == []
    return len(adopted)


@pytest.mark.parametrize("kind", ADDED)
def test_adopting_servers_of_any_shape_leaves_a_valid_config(box, kind):
    (name, table, samples), chance = ADDED[kind], random.Random(0)
    odd = ODD_TOML if name.endswith(".toml") else ODD_JSON
    servers = {f"s{n}": mutated(chance.choice(samples), chance, odd) for n in range(100)}
    assert adopt_and_plan(box, kind, name, {table: servers}) > 10


def test_adopting_settings_of_any_shape_leaves_a_valid_config(box):
    values = {f"X{number}": value for number, value in enumerate(ODD_JSON)}
    names = {name: "a" for name in ODD_JSON if isinstance(name, str)}
    added = values | names | {"env": values | names | {"CLAUDE_CONFIG_DIR": "a"}}
    assert adopt_and_plan(box, "claude", "settings.json", added) > 10


KEYS = st.lists(st.sampled_from(["a", "b", "c d"]), min_size=2, max_size=4).map(tuple)
VALUES = st.sampled_from([1, "x\n\x1b", [1, {"a": 2}], {"a": {"b": 1}}, {}])
LINES = ["[a]", "[a.b]", "[b.a.a]", "[[b]]", "a.a = 1", "b = { a = 1 }", "b.b.a = 2", "a = []", ""]


@seeded
@given(st.lists(st.sampled_from(LINES), max_size=5), st.dictionaries(KEYS, VALUES, max_size=4))
def test_an_edit_sets_exactly_its_keys_or_is_refused(lines, values):
    text = "".join(f"{line} # note\n" for line in lines)
    try:
        source = parse(text.encode(), "toml", Path("/nowhere/config.toml"))
        new = edited(source, values).decode()
    except Fault:
        return
    wanted = source.value
    for key, value in values.items():
        wanted = with_value(wanted, key, value)
    assert tomllib.loads(new) == wanted


PIECES = ["key", "name", " = ", ": ", '"', "'", "[", "]", "{", ",", " # ", ".", "a" * 70, "\t"]


@seeded
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).map("".join),
    st.sampled_from([Rule.SYNTAX, Rule.TRACKED_SECRET, Rule.PLAIN_SECRET, Rule.INVALID_VALUE]),
    st.integers(1, 200),
)
def test_an_excerpt_of_any_line_underlines_a_place_in_it(line, rule, column):
    shown = excerpt(Diagnostic(rule, "", "", Place(Path("config.toml"), 1, column)), line)
    assert 0 <= shown.start <= len(shown.text)
    assert shown.length > 0
