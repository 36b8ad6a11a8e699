"""Seeded mutations of a harness's own files. Each must give a result or a diagnostic."""

import json
import random
import tomllib
from pathlib import Path

import pytest

from mj.schema import documents
from mj.schema.diagnostics import Fault
from mj.schema.values import canonical, scalars_in
from tests.staging.harness_homes import DECLARED, HOMES, TEXTS, spoilt, text_of
from tests.support.batch import Batch, each
from tests.support.sandbox import Sandbox, write

BITS = ["", "\0", "\n", "\r", "\t", "\\", "\\ud800", "é", "!!bool ", "<<: ", "*a", "---\n", "${"]
BITS += "\"'[]{},.=:#/@"


def garbled(text, chance):
    for _ in range(chance.randint(1, 3)):
        cut = chance.randrange(len(text) + 1)
        text = text[:cut] + chance.choice(BITS) + text[cut + chance.choice([0, 1, 3]) :]
    return text


@each(HOMES)
def test_spoilt_file_blocks_at_most_its_own_profile(tmp_path, name):
    batch, chance = Batch(box := Sandbox(tmp_path)), random.Random(name)
    kind, values = HOMES[name]
    sound = TEXTS | {file: text_of(file, value) for file, value in values.items()}
    cases = [(file, case) for file, value in values.items() for case in spoilt(file, value)]
    changes = [{file: text_of(file, values[file], *case)} for file, case in chance.sample(cases, 8)]
    changes += [{file: garbled(sound[file], chance)} for file in chance.sample(list(sound), 4)]
    for number, change in enumerate([{}, *changes]):
        home = batch.add(f"p{number}", kind, 'codex_profile = "upper"' * (name == "codex"))
        for file, text in (sound | change).items():
            write(home / file, text.replace("HOME", str(home)).encode(), 0o600)
    batch.declare(DECLARED)
    plan = box.json("plan", "--offline", status=None)
    faults = {found["code"] for found in plan["diagnostics"] if found["profile"] == "p0"}
    # With no network, a custom provider has no catalog.
    assert plan["sessions"][0]["action"] == "create" or faults == {"MJ401"}, faults
    assert len(plan["sessions"]) == len(changes) + 1
    assert box.mj("doctor", "--offline", status=None).returncode in (0, 1)


SAMPLES = {
    "toml": 'a = {b = [1, "x"],\n c = 07:32,}\n[x."y"]\nz = "\\e" # c\n[[q]]\nr.s = 1\n[q.t]\n',
    "json": '{"a": [1.5, {"b": null}],\n "c": "\\n"}',
    "jsonc": '// c\n{"a": [1, {"b": null},], /* d */ "c": "\\n"}',
}


@pytest.mark.parametrize("syntax", SAMPLES)
def test_garbled_text_is_refused_at_a_line_or_can_be_edited(syntax):
    chance = random.Random(syntax)
    for text in (garbled(SAMPLES[syntax], chance) for _ in range(300)):
        try:
            source = documents.parse(text.encode(), syntax, Path("file"))
        except Fault as failure:
            places = [found.place for found in failure.diagnostics]
        else:
            places = [source.place(*key) for key, _ in scalars_in(source.value)]
            raw = documents.dump(value := source.value | {"new": 1}, syntax, source)
            assert documents.parse(raw, syntax, Path("file")).value == value
        assert all(1 <= place.line <= text.count("\n") + 1 for place in places), text


LINES = ["[KEY]", "[[KEY]]", "KEY = 1", "KEY = {a = 1, b.a = 2}", "KEY = {}", "# note", ""]
LINES += ['[projects."/1"]', '[projects."/2"]', 'KEY = """\n[projects."/1"]\n"""']
NAMES = ["a", "b", "projects", "/1"]


def changed(table, chance):
    new = {
        name: changed(value, chance) if isinstance(value, dict) else value
        for name, value in table.items()
        if chance.random() > 0.2
    }
    odd = chance.choice([True, "\x1b\n", [], {}, [{"a": {}}], {"a": {"b": 1}}])
    return new | ({chance.choice(NAMES): odd} if chance.random() < 0.3 else {})


def test_edited_toml_holds_the_new_value_whatever_its_layout():
    chance = random.Random(0)
    for _ in range(600):
        keys = (".".join(map(json.dumps, chance.choices(NAMES, k=n))) for n in (1, 2, 3, 2, 1, 3))
        text = "".join(chance.choice(LINES).replace("KEY", key) + "\n" for key in keys)
        try:
            source = documents.parse(text.encode(), "toml", Path("file"))
        except Fault:
            continue
        value = changed(source.value, chance)
        written = documents.dump(value, "toml", source).decode()
        assert canonical(tomllib.loads(written)) == canonical(value), text
