import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.agents import KEY, only_staged, skill, windows
from tests.support.batch import cases
from tests.support.sandbox import write

pytestmark = pytest.mark.harnesses

SERVER = {"mcpServers": {"tracker": {"type": "stdio", "command": "true"}}}
STYLE = "---\nname: terse\ndescription: Terse.\n---\nmark-style\n"


@cases("login", subscription=True, api_key=False)
def test_turn_has_the_key_model_instructions_and_skills(claude, box, login):
    claude.configure(model="mock-model")
    claude.files({"CLAUDE.md": "mark-house", "skills/mark-skill/SKILL.md": skill("skill")})
    if not login:
        (claude.home / ".credentials.json").unlink()
        box.env["ANTHROPIC_API_KEY"] = KEY
    turn = claude.turn()
    assert (turn.keys, turn.model, turn.marks) == ([KEY], "mock-model", {"house", "skill"})


@cases(
    "variable",
    key="ANTHROPIC_API_KEY",
    token="CLAUDE_CODE_OAUTH_TOKEN",
    bearer="ANTHROPIC_AUTH_TOKEN",
)
def test_exported_key_beats_the_login_only_outside_mj(claude, box, staged, variable):
    box.env[variable] = "made-up-exported"
    assert claude.turn().keys == [KEY if staged else "made-up-exported"]


def test_exported_key_is_used_when_the_profile_asks_for_it(claude, box):
    claude.profile["auth"] = "api-key"
    box.env["ANTHROPIC_API_KEY"] = "made-up-exported"
    assert claude.turn().keys == ["made-up-exported"]


@cases(
    ("files", "marks"),
    agent=({"agents/a.md": skill("agent")}, {"agent"}),
    command=({"commands/mark-command.md": skill("command")}, {"command"}),
    rule=({"rules/team/a.md": "mark-rule"}, {"rule"}),
    style=({"output-styles/terse.md": STYLE, "settings.json": {"outputStyle": "terse"}}, {"style"}),
    imports=({"CLAUDE.md": "@a.md", "a.md": "mark-a @d/b.md", "d/b.md": "mark-b"}, {"a", "b"}),
    import_from_rule=({"rules/a.md": "@../notes/b.md", "notes/b.md": "mark-b"}, {"b"}),
    import_by_tilde=({"CLAUDE.md": "@~/a.md", "~/a.md": "mark-a"}, {"a"}),
    import_beside_home=({"CLAUDE.md": "@../a.md", "~/a.md": "mark-a"}, {"a"}),
    agents_md=({"AGENTS.md": "mark-agents"}, set()),
    nested_skill=({"skills/x/mark-y/SKILL.md": skill("y")}, set()),
    shared_skill=({"~/.agents/skills/mark-a/SKILL.md": skill("a")}, set()),
    windows_skill=({"skills/mark-a/SKILL.md": windows(skill("a"))}, {"a"}),
    bare_skill=({"skills/mark-a/SKILL.md": "No front matter."}, {"a"}),
)
def test_loads(claude, files, marks):
    claude.files(files)
    assert claude.turn().marks == marks


@cases(("link", "target"), one_skill=("skills/mark-a", "mark-a"), all_skills=("skills", ""))
def test_linked_skill_folder_loads(claude, box, link, target):
    write(box.root / "dotfiles/mark-a/SKILL.md", skill("a"))
    claude.link(link, box.root / "dotfiles" / target)
    assert claude.turn().marks == {"a"}


def test_settings_with_bom_and_crlf_load(claude):
    claude.files({"settings.json": windows('{\n"model": "mock-model"\n}\n')})
    assert claude.turn().model == "mock-model"


def test_project_memory_loads(claude, box):
    project = re.sub(r"[^A-Za-z0-9]", "-", str(box.cwd))
    claude.files({f"projects/{project}/memory/MEMORY.md": "mark-memory"})
    assert claude.turn().marks == {"memory"}


def test_hook_runs_a_script_of_the_home(claude, box):
    write(claude.home / "hooks/start", f"#!/bin/sh\ntouch {box.root}/ran\n", 0o755)
    hook = {"type": "command", "command": '"${CLAUDE_CONFIG_DIR:-$HOME/.claude}/hooks/start"'}
    claude.configure(hooks={"SessionStart": [{"hooks": [hook]}]})
    claude.turn()
    assert (box.root / "ran").exists()


def test_default_home_has_the_servers_of_the_file_beside_it(claude):
    claude.files({"~/.claude.json": SERVER})
    assert [server["name"] for server in claude.loaded()["mcp_servers"]] == ["tracker"]


def test_other_home_gets_nothing_of_the_default_one(claude, box, staged):
    claude.files({"CLAUDE.md": "mark-default", "skills/mark-a/SKILL.md": skill("a")})
    claude.files({"~/.claude.json": {"mcpServers": {"private": {"command": "true"}}}})
    claude.home = box.home / ".claude-work"
    claude.profile["home"] = str(claude.home)
    if not staged:
        box.env["CLAUDE_CONFIG_DIR"] = str(claude.home)
    claude.configure()
    claude.files({".claude.json": SERVER, "CLAUDE.md": "mark-work"})
    assert claude.turn().marks == {"work"}
    assert [server["name"] for server in claude.loaded()["mcp_servers"]] == ["tracker"]


@cases("source", directory="directory", git="git")
def test_installed_plugin_loads(claude, box, provider, staged, source):
    market = box.root / "market"
    listing = {"name": "m", "owner": {"name": "o"}, "plugins": [{"name": "p", "source": "./p"}]}
    write(market / ".claude-plugin/marketplace.json", listing)
    write(market / "p/.claude-plugin/plugin.json", {"name": "p", "version": "1.0.0"})
    write(market / "p/skills/mark-a/SKILL.md", skill("a"))
    address = market
    if source == "git":
        address = f"{provider.url}/m.git"
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        claude.files({"~/.gitconfig": f'{identity}[url "{market}"]\ninsteadOf = {address}\n'})
        for command in (["init"], ["add", "."], ["commit", "-m", "Add a plugin"]):
            box.run("git", *command, cwd=market)
    claude.direct("plugin", "marketplace", "add", address)
    claude.direct("plugin", "install", "p@m")
    if source == "git":
        shutil.rmtree(market)

    assert "p:mark-a" in claude.loaded()["skills"]
    listed = json.loads(claude.run("plugin", "list", "--json").stdout)
    [plugin] = [plugin for plugin in listed if plugin["id"] == "p@m"]
    assert Path(plugin["installPath"]).is_relative_to(box.staged("work") if staged else claude.home)


@only_staged
def test_settings_that_claude_migrates_are_no_drift(claude, box):
    claude.configure(model="claude-opus-4-1-20250805")
    claude.files({"~/.claude.json": {"autoUpdates": False}})
    claude.turn()
    assert json.loads((box.staged("work") / "settings.json").read_text())["model"] == "opus"
