import pytest

from tests.declared.support import (
    SECRET,
    Repo,
    holders,
    home,
    only_error,
    profiles,
    secrets,
    settings,
    skill,
)
from tests.support.batch import each, fill, tree
from tests.support.sandbox import write

TEAM = """
vars = { team = "acme", tone = "formal" }
instructions.house.path = "house.md.j2"
skills.team.path = "skills"
[mcp_servers.tracker]
url = "https://mcp.example.test"
bearer_token = { from_secret = "TRACKER" }
"""
PASSED = 'secrets = { TRACKER = { from_secret = "ACME" } }\n'


@pytest.fixture
def team(box):
    repo = Repo(box, "team")
    files = {
        "house.md.j2": "{{ vars.team }} {{ vars.tone }}",
        "skills/review/SKILL.md": skill("review"),
    }
    repo.commit(files | {"config.toml": TEAM})
    secrets(box, ACME=SECRET, TRACKER="made-up-personal-tracker")
    return repo


def include(box, team, more=PASSED):
    table = f'[include.acme]\ngit = "{team.path.as_uri()}"\nprofiles = ["claude"]\n{more}'
    box.config(profiles("codex", "claude") + table)
    return box.mj("lock", "--update", status=None)


@pytest.mark.parametrize("form", ["from_secret", "from_env"])
def test_team_config_and_token_reach_only_the_profiles_named(box, team, form):
    box.env |= {"ACME": SECRET} if form == "from_env" else {}
    write(box.repo / "mine.md", "Mine.")
    mine = '[vars]\ntone = "brief"\n[instructions.mine]\npath = "mine.md"'
    include(box, team, PASSED.replace("from_secret", form) + mine)
    box.apply()
    assert (home(box, "claude") / "CLAUDE.md").read_text() == "acme brief\n\nMine.\n"
    assert (home(box, "claude") / "skills/review/SKILL.md").exists()
    assert sorted(tree(home(box, "codex"))) == ["AGENTS.md"]
    named, other = (box.mj("exec", name, "--", "env").stdout for name in ("claude", "codex"))
    assert SECRET in named
    assert "made-up-personal" not in named
    assert SECRET not in other
    assert holders(box.data, SECRET) == []


def test_include_gets_no_secret_that_is_not_passed_to_it(box, team):
    include(box, team, "")
    found = only_error(box, "MJ301")
    assert (found["profile"], found["line"]) == ("claude", 5)
    include(box, team, 'secrets = ["TRACKER"]')
    assert "made-up-personal" in box.mj("exec", "claude", "--", "env").stdout


def test_own_server_replaces_the_teams_and_two_teams_clash(box, team):
    second = f'[include.other]\npath = "../team"\nprofiles = ["claude"]\n{PASSED}'
    team.commit({"config.toml": TEAM.replace('skills.team.path = "skills"', "")})
    include(box, team, PASSED + second)
    assert "`include.other`" in only_error(box, "MJ704")["cause"]
    include(box, team, PASSED + second + '[mcp_servers.tracker]\ncommand = "mine"')
    box.apply()
    assert settings(box, "claude", ".claude.json")["mcpServers"]["tracker"] == {
        "type": "stdio",
        "command": "mine",
    }


OVERREACH = {
    "profile": '[profiles.x]\nkind = "codex"',
    "target": '[targets.x]\nkind = "bare"',
    "include": '[include.x]\npath = "."\nprofiles = []',
    "names profiles": '[skills.x]\npath = "skills"\nprofiles = ["codex"]',
    "home file": '[instructions.x]\npath = "~/notes.md"',
    "parent": '[skills.x]\npath = "../../../../home"',
    "linked file": '[instructions.x]\npath = "linked.md"',
    "template": '[instructions.x]\npath = "reach.j2"',
    "expansion": '[mcp_servers.x]\ncommand = "x"\nargs = ["${ANTHROPIC_API_KEY}"]',
    "extras": '[mcp_servers.x]\nurl = "https://x.test"\nclaude.headers.A = "${HOME}"',
    "environment": '[mcp_servers.x]\nurl = "https://x.test"\nbearer_token.from_env = "HOME"',
    "newer mj": 'requires_mj = ">=99"',
    "syntax": "[oops",
}


@each(OVERREACH)
def test_include_cannot_reach_beyond_itself(box, team, name):
    notes = write(box.home / "notes.md", "private notes")
    (team.path / "linked.md").symlink_to(notes)
    team.commit({"reach.j2": f'{{% include "{notes}" %}}', "config.toml": OVERREACH[name]})
    loads = name not in ("profile", "target", "include", "newer mj", "syntax")
    assert include(box, team).returncode == (0 if loads else 1)
    assert (box.repo / "mj.lock").exists() == loads
    report = box.json("apply", "--yes", status=1)
    assert {s["id"]: s["action"] for s in report["sessions"]} == {
        "codex": "create",
        "claude": "blocked",
    }
    assert {found["file"] for found in report["diagnostics"]} == {str(box.repo / "config.toml")}
    assert holders(box.data / "default", "private notes") == []


def test_teams_own_pins_win_and_the_others_are_pinned_here(box, team):
    (upstream := Repo(box, "upstream")).commit({"pdf/SKILL.md": skill("pdf", "First.")})
    team.commit({"config.toml": f'[skills.docs]\ngit = "{upstream.path.as_uri()}"'})
    assert "skills.acme/docs" in include(box, team).stdout
    box.mj("lock", "-c", team.path)
    team.commit()
    upstream.commit({"pdf/SKILL.md": skill("pdf", "Second.")})
    assert "- skills.acme/docs" in include(box, team).stdout
    box.apply()
    assert "First." in (home(box, "claude") / "skills/pdf/SKILL.md").read_text()


def test_local_file_may_change_only_an_includes_secrets(box, team):
    include(box, team)
    local = write(box.repo / "config.local.toml", 'include.acme.secrets.TRACKER.from_env = "HOME"')
    box.mj("plan")
    local.write_text("include.acme.profiles = []")
    assert only_error(box, "MJ104")["file"] == str(local)


def test_team_repository_is_linted_and_diffed_by_itself(box, team):
    box.mj("doctor", "--ci", "--strict", "-c", team.path)
    write(team.path / "house.md.j2", "Changed.")
    assert "+ Changed." in box.mj("diff", "HEAD", "-c", team.path).stdout
    fill(team.path, {"house.md.j2": "{{ nope }}", "skills/review/SKILL.md": "No front matter."})
    found = box.json("doctor", "--ci", "-c", team.path, status=1)
    assert {check["code"] for check in found if check["status"] == "fixable"} == {"MJ701", "MJ208"}
    only_error(box, "MJ108", "plan", "-c", team.path)
