"""A planted secret is in no output, plan file, state or argv."""

import json

import pytest

from tests.promises.homes import applied, fill, profile, tree
from tests.support.sandbox import write

# It has no known token's shape, so only its place can give it away.
CANARY = "canary7Zq"


def server(**fields):
    return {".claude.json": {"mcpServers": {"db": fields}}}


def hook(command):
    return {"settings.json": {"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}}


INLINE = {
    "env": {"settings.json": {"env": {"PLAIN": "@@"}}},
    "env as a list": server(env=["PLAIN=@@"]),
    "header": server(headers={"X-Team": "@@"}),
    "credential name": server(oauth={"clientSecret": "@@"}),
    "table of secrets": server(secrets={"db": "@@"}, tokens=["@@"], credentials={"value": "@@"}),
    "url": server(url="https://me:@@@example.test/mcp?k=@@"),
    "arguments": server(args=["--api-key", "@@", "--token=@@", "-e", "A=@@", "--env=A=@@"]),
    "hook": hook("curl -H 'Authorization: Bearer @@' -H 'X-Team: @@' -u me:@@ example.test"),
    "hook variable": hook("DB_PASS=@@ notify --password @@"),
    "token shape": {"CLAUDE.md": "Use sk-ant-@@ here.\n"},
    "script": {"skills/a/run.sh": "export PLAIN=@@\nDB_HOST=@@\npassword='@@'\n"},
    "front matter": {"agents/a.md": "---\napi_key: @@\n---\n"},
    "json file": {"skills/a/data.json": {"env": {"PLAIN": "@@"}}},
    "other file": {"skills/a/.env": "plain=@@\n"},
}


def planted(files, secret):
    return {
        name: (content if isinstance(content, str) else json.dumps(content)).replace("@@", secret)
        for name, content in files.items()
    }


def exposed(box, *commands, status=0, env=None):
    """All that the commands print, and all that mj keeps outside the homes."""
    said = [box.mj(*command, status=status, env=env) for command in commands]
    kept = tree(box.data) | tree(box.cwd) | tree(box.root / "tmp")
    homes = f"{box.folder.relative_to(box.data)}/homes/"
    outside = [v for path, v in kept.items() if not path.startswith(homes)]
    return "\n".join([*(done.stdout + done.stderr for done in said), *outside])


ROUND = (("plan",), ("plan", "--json", "--out", "plan.json"), ("apply", "--plan", "plan.json"))


@pytest.mark.parametrize("files", INLINE.values(), ids=INLINE)
def test_an_inline_secret_is_hidden_as_it_comes_changes_and_goes(box, files):
    source, home = profile(box, "claude", {})
    for version in ("one", "two"):
        fill(source, planted(files, CANARY + version))
        shown = exposed(box, *ROUND[1:])
        assert CANARY not in shown
        assert f'"path": "{next(iter(files))}"' in shown
        assert CANARY + version in str(tree(home))
    fill(source, dict.fromkeys(files, "{}"))
    assert CANARY not in exposed(box, *ROUND)


@pytest.mark.parametrize("reference", ["from_env", "from_secret"])
def test_a_referenced_secret_reaches_only_its_profiles_environment(box, reference):
    config = (
        f'environment.PLAIN = {{ {reference} = "PLANTED_KEY" }}\n[profiles.other]\nkind = "codex"'
    )
    profile(box, "codex", {}, config)
    write(box.repo / "secrets.toml", f'PLANTED_KEY = "{CANARY}"', 0o600)
    env = {"PLANTED_KEY": CANARY} if reference == "from_env" else {}
    write(box.bin / "codex", f'#!/bin/sh\necho "argv: $*"; echo "$PLAIN" > {box.home}/got', 0o755)
    commands = (*ROUND, ("run", "work"), ("status", "--json"), ("history", "--json"), ("doctor",))
    shown = exposed(box, *commands, ("exec", "other", "--", "env"), env=env)
    assert "argv:" in shown
    assert CANARY not in shown + str(tree(box.data))
    assert (box.home / "got").read_text() == f"{CANARY}\n"


def test_a_changed_secret_shows_as_changed_and_hides_nothing_beside_it(box):
    first = server(url="https://one.example.test", headers={"X-Team": CANARY})
    source, _ = applied(box, "claude", first)
    fill(source, server(url="https://two.example.test", headers={"X-Team": CANARY + "2"}))
    shown = box.mj("plan").stdout
    assert "X-Team = (sensitive) -> (sensitive)" in shown
    assert '"https://one.example.test" -> "https://two.example.test"' in shown


def test_a_secret_that_the_harness_wrote_in_place_of_a_reference_is_hidden(box):
    config = {"opencode.json": {"provider": {"acme": {"options": {"apiKey": "@@"}}}}}
    _, home = applied(box, "opencode", planted(config, "{env:ACME_KEY}"))
    fill(home, planted(config, CANARY))
    assert CANARY not in exposed(box, *ROUND[:2]) + box.apply().stdout


@pytest.mark.parametrize(
    ("kind", "path", "text"),
    [
        ("codex", "repo/config.toml", "plain = @@"),
        ("codex", "repo/config.local.toml", 'plain = "@@'),
        ("codex", "repo/config.local.toml", '[profiles.work]\nenvironment = ["@@"]'),
        ("codex", "repo/secrets.toml", "PLANTED_KEY = @@"),
        ("codex", "repo/secrets.toml", 'PLANTED_KEY = ["@@"]'),
        ("codex", "home/work/config.toml", 'plain = "@@" x'),
        ("codex", "home/work/config.toml", '"@@" = {}\n["@@"]'),
        ("claude", "home/work/settings.json", '{"plain": @@}'),
        ("opencode", "home/opencode/opencode.jsonc", '{"plain": "@@" "@@"}'),
    ],
)
def test_a_file_that_does_not_parse_is_never_quoted(box, kind, path, text):
    profile(box, kind, {}, 'environment.PLAIN = { from_secret = "PLANTED_KEY" }')
    write(box.repo / "secrets.toml", 'PLANTED_KEY = "fine"', 0o600)
    write(box.root / path, text.replace("@@", CANARY))
    shown = exposed(box, ROUND[1], ("apply", "--yes"), ("doctor", "--json"), status=1)
    assert CANARY not in shown
    assert path in shown
