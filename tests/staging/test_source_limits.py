"""Sources that are past a limit, or no files at all, under a cap on memory and time."""

import json
import os
import socket
import sys

import pytest

from tests.support.batch import Batch, each, load
from tests.support.paths import MJ
from tests.support.sandbox import Sandbox, write

MANY = 200_000
MERGES = "a0: &a0 {a: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
KEYED = 'model_provider = "p"\n[model_providers.p]\nname = "p"\nenv_key = "KEY"\n'
KEYED += 'base_url = "http://127.0.0.1:1"'
# Profile -> its kind, the files of its home, and the code with which it is refused.
REFUSED = {
    "dotted-key": ("codex", {"config.toml": "a." * MANY + "a = 1"}, "MJ111"),
    "header": ("kimi", {"config.toml": "[" + '"a" . ' * MANY + "a]"}, "MJ111"),
    "inline-key": ("grok", {"config.toml": "a = {" + "'a'." * MANY + "a = 1}"}, "MJ111"),
    "toml-arrays": ("codex", {"config.toml": "a = " + "[" * MANY}, "MJ111"),
    "json-arrays": ("claude", {".claude.json": "[" * MANY}, "MJ111"),
    "jsonc-arrays": ("opencode", {"opencode.json": "//\n" + "[" * MANY}, "MJ111"),
    "hexadecimal": ("codex", {"config.toml": "a = 0x" + "f" * MANY}, "MJ104"),
    "exponent": ("claude", {"settings.json": '{"a": 1e999}'}, "MJ104"),
    "not-a-number": ("opencode", {"opencode.json": '{"a": NaN}'}, "MJ104"),
    "nul-in-key": ("codex", {"config.toml": KEYED, ".env": "KEY=made\0up"}, "MJ104"),
    "yaml-merges": ("dsh", {".credentials.yaml": MERGES}, "MJ301"),
    "yaml-depth": ("dsh", {".credentials.yaml": "[" * MANY}, "MJ301"),
    "yaml-tag": ("dsh", {".credentials.yaml": "a: !!bool b"}, "MJ301"),
}
TAKEN = {
    "kimi-login": ("kimi", {"config.toml": 'providers.p.oauth.key = "\\u0000"'}),
    "grok-url": ("grok", {"config.toml": "model.m.base_url = 0"}),
    "token-shapes": ("claude", {"settings.json": {"a": "eyJ-" * MANY}}),
    "references": ("opencode", {"opencode.json": {"a": "{file:" * 50_000}}),
    "newer-toml": ("codex", {"config.toml": 'tui = {\n  theme = "\\e",\n}\n'}),
}
TEMPLATES = {
    "doubling": "{% set n = namespace(s='x') %}"
    "{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
    "filter": "{{ range(99999) | map('center', 999999) | list | length }}",
    "surrogate": '{{ "\\ud800" }}',
}
CAPPED = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
os.execv(sys.argv[1], sys.argv[1:])
"""


def listen(path):
    with pytest.MonkeyPatch.context() as patch, socket.socket(socket.AF_UNIX) as server:
        patch.chdir(path.parent)  # A socket's path has to be short.
        server.bind(path.name)


SPECIAL = {
    "pipe": os.mkfifo,
    "socket": listen,
    "device": lambda path: path.symlink_to("/dev/zero"),
    "loop": lambda path: path.symlink_to(path.name),
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(box := Sandbox(tmp_path_factory.mktemp("limits")))
    for name, (kind, home, *_) in (REFUSED | TAKEN).items():
        batch.add(name, kind, home=home)
    for name, text in TEMPLATES.items():
        batch.add(
            name, "codex", f'[instructions.{name}]\npath = "{name}.j2"\nprofiles = ["{name}"]'
        )
        write(box.repo / f"{name}.j2", text)
    for name, make in SPECIAL.items():
        make(batch.add(f"settings-{name}", "claude") / "settings.json")
        make(batch.add(f"instructions-{name}", "claude") / "CLAUDE.md")
    batch.add("skills-loop", "codex", '[skills.a]\npath = "skills"\nprofiles = ["skills-loop"]')
    write(box.repo / "skills/one/SKILL.md", "One.")
    (box.repo / "skills/again").symlink_to(".")
    batch.declare('[policy]\nproviders = ["*"]\nprofiles = ["grok-url"]')

    done = box.run(sys.executable, "-c", CAPPED, MJ, "apply", "--yes", "--json", status=1)
    batch.report = json.loads(done.stdout)
    batch.actions = {row["id"]: row["action"] for row in batch.report["sessions"]}
    return batch


@each(REFUSED)
def test_file_that_cannot_be_used_blocks_its_profile(batch, name):
    batch.blocked(name, REFUSED[name][2])


def test_missing_key_is_traced_to_the_file_that_does_not_parse(batch):
    assert "not valid YAML" in batch.diagnostics("yaml-depth")[0]["cause"]


@each(TAKEN)
def test_odd_file_that_can_be_used_is_staged_as_it_is(batch, name):
    (file,) = TAKEN[name][1]
    assert (batch.staged(name) / file).read_bytes() == (batch.homes[name] / file).read_bytes()


@each(TEMPLATES)
def test_template_is_stopped(batch, name):
    cause = batch.blocked(name, "MJ701")["cause"]
    assert ("surrogate" if name == "surrogate" else "256 MiB") in cause


@each(SPECIAL)
def test_what_is_no_file_is_refused_as_settings_and_skipped_elsewhere(batch, name):
    batch.blocked(f"settings-{name}", "MJ202")
    assert batch.codes(f"instructions-{name}") == ["MJ204"]
    assert not (batch.staged(f"instructions-{name}") / "CLAUDE.md").exists()


def test_loop_among_declared_skills_is_skipped(batch):
    assert batch.codes("skills-loop") == ["MJ204"]
    assert (batch.staged("skills-loop") / "skills/one/SKILL.md").read_text() == "One."


def test_pipe_named_git_does_not_hold_up_a_launch(batch):
    os.mkfifo(batch.box.cwd / ".git")
    batch.box.mj("exec", "instructions-pipe", "--", "true")


def test_thousands_of_tables_and_rules_are_edited_in_place(box):
    def projects(numbers):
        return "".join(f'[projects."/{n}"]\ntrust_level = "trusted" # {n}\n\n' for n in numbers)

    def rules(tool):
        return {"permissions": {"allow": [f"{tool}({n})" for n in range(6000)]}}

    batch, last = Batch(box), projects(range(9, 3000))
    split = projects([0, 1]) + "[tui]\n" + projects([2]) + "[notice]\n" + last
    codex = batch.add("codex", "codex", home={"config.toml": split})
    claude = batch.add("claude", "claude", home={"settings.json": rules("Read")})
    batch.apply(status=0)
    write(codex / "config.toml", "[tui]\n[notice]\n" + last + projects([3]))
    write(claude / "settings.json", rules("Edit"))
    box.run(sys.executable, "-c", CAPPED, MJ, "apply", "--yes")
    assert load(batch.staged("claude") / "settings.json") == rules("Edit")
    assert load(staged := batch.staged("codex") / "config.toml") == load(codex / "config.toml")
    assert last in staged.read_text()
