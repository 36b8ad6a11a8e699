import json
import tomllib

import pytest

from tests.declared.support import SECRET, Repo, holders, home, only_error, settings, skill
from tests.doctor.support import TOKEN
from tests.support.batch import fill, tree, variables
from tests.support.sandbox import write
from tests.support.terminal import on_terminal

CONFIG = """\
# My agents.
[profiles.codex]
kind = "codex"  # at work
[profiles.codex.settings]
model = "a"  # the cheap one

# The other.
[profiles.claude]
kind = "claude"
"""
ADDED = f"""
personality = "friendly"
[mcp_servers.db]
command = "db-mcp"
args = ["--read-only"]
startup_timeout_sec = 5
env = {{ LEVEL = "eu-west-1", DB_PW = "{SECRET}" }}
[projects."/src/app"]
trust_level = "trusted"
"""


@pytest.fixture
def box(box):
    box.config(CONFIG)
    Repo(box, "repo").commit()
    box.apply()
    return box


def add_to_codex(box, text=ADDED):
    staged = home(box, "codex") / "config.toml"
    staged.write_text(staged.read_text() + text)


def loaded(box):
    return tomllib.loads((box.repo / "config.toml").read_text(encoding="utf-8-sig"))


def test_server_setting_and_skill_go_into_the_config_and_the_secret_does_not(box):
    add_to_codex(box)
    write(home(box, "codex") / "skills/notes/SKILL.md", skill("notes"))
    write(home(box, "codex") / "skills/notes/bin/run", "#!/bin/sh\n", 0o755)
    report = box.json("adopt", "codex", "--yes")
    assert [row["name"] for row in report["adopted"]] == ["db", "personality", "notes"]
    assert [found["code"] for found in report["diagnostics"]] == ["MJ710"]
    assert loaded(box)["mcp_servers"]["db"] == {
        "profiles": ["codex"],
        "command": "db-mcp",
        "args": ["--read-only"],
        "environment": {"LEVEL": "eu-west-1", "DB_PW": {"from_secret": "DB_DB_PW"}},
        "codex": {"startup_timeout_sec": 5},
    }
    assert loaded(box)["profiles"]["codex"]["settings"] == {"model": "a", "personality": "friendly"}
    assert set(CONFIG.splitlines()) <= set((box.repo / "config.toml").read_text().splitlines())
    assert sorted(tree(box.repo / "skills")) == ["notes/SKILL.md", "notes/bin/run"]
    assert holders(box.repo, SECRET) == [box.repo / "secrets.toml"]
    assert (box.repo / "secrets.toml").stat().st_mode & 0o777 == 0o600
    box.mj("doctor", "--ci", "--strict")

    box.apply()
    assert holders(home(box, "codex"), SECRET) == []
    assert settings(box, "codex", "config.toml")["projects"] == {
        "/src/app": {"trust_level": "trusted"}
    }
    box.mj("plan", "--check")
    assert box.json("adopt", "codex", "--yes")["adopted"] == []
    box.mj("new", "fresh", "--profile", "codex")
    assert (home(box, "fresh", "codex") / "skills/notes/bin/run").stat().st_mode & 0o100
    assert not (home(box, "claude") / "skills/notes").exists()


def test_claudes_project_server_rules_and_variables(box):
    server = {
        "type": "http",
        "url": "https://x.test",
        "headers": {"Authorization": f"Bearer {SECRET}"},
    }
    state = {"numStartups": 3, "projects": {"/src": {"mcpServers": {"web": server}}}}
    added = {"permissions": {"allow": ["Bash(ls)"]}, "env": {"TRACKER_TOKEN": f"{SECRET}-2"}}
    fill(home(box, "claude"), {".claude.json": state, "settings.json": added})
    box.mj("adopt", "claude", "--yes")
    assert loaded(box)["mcp_servers"]["web"]["bearer_token"] == {"from_secret": "WEB_TOKEN"}
    assert loaded(box)["profiles"]["claude"]["settings"] == {"permissions": {"allow": ["Bash(ls)"]}}
    box.apply()
    assert holders(home(box, "claude"), SECRET) == []
    assert variables(box.mj("exec", "claude", "--", "env").stdout)["TRACKER_TOKEN"] == f"{SECRET}-2"
    write(home(box, "claude") / "settings.json", {"permissions": {"allow": ["Bash(ls)", "Read"]}})
    box.mj("adopt", "claude", "--yes")
    assert loaded(box)["profiles"]["claude"]["settings"]["permissions"]["allow"] == [
        "Bash(ls)",
        "Read",
    ]


def test_secret_that_no_reference_can_stand_for_stays_out_of_the_repository(box):
    servers = {
        "query": {"url": f"https://x.test/?key={SECRET}"},
        "argument": {"command": "x", "args": ["--api-key", SECRET]},
        "extra": {"url": "https://x.test", "oauth": {"clientSecret": SECRET}},
    }
    fill(
        home(box, "claude"),
        {".claude.json": {"mcpServers": servers}, "settings.json": {"apiKey": SECRET}},
    )
    write(home(box, "claude") / "skills/leaky/SKILL.md", skill("leaky", TOKEN))
    fill(home(box, "claude") / "skills", {f"{name}/SKILL.md": skill(name) for name in ("a", "b")})
    write(home(box, "claude") / "skills/a/.env.local", "DB_PASS=swordfish")
    (home(box, "claude") / "skills/b/key").symlink_to(write(box.home / "key", "made-up-key"))
    report = box.json("adopt", "claude", "--yes")
    assert (report["adopted"], len(report["diagnostics"])) == ([], 7)
    assert SECRET not in json.dumps(report)
    assert Repo(box, "repo").git("status", "--porcelain") == ""


def test_it_asks_first_and_takes_only_what_is_named(box):
    add_to_codex(box)
    only_error(box, "MJ505", "adopt", "codex")
    on_terminal(box, "adopt", "codex", typed="n\n", status=1)
    assert "`personality`" in only_error(box, "MJ106", "adopt", "codex", "personalty")["remedy"]
    assert (box.repo / "config.toml").read_text() == CONFIG
    on_terminal(box, "adopt", "codex", "personality", typed="y\n")
    assert "mcp_servers" not in loaded(box)
    assert not (box.repo / "secrets.toml").exists()


def test_skill_that_an_apply_set_aside_is_taken_by_name(box):
    write(home(box, "codex") / "skills/notes/SKILL.md", skill("notes"))
    write(box.repo / "skills/team/SKILL.md", skill("team"))
    box.config(CONFIG + '[skills.team]\npath = "skills"\n')
    box.apply()
    assert box.json("adopt", "codex", "--yes")["adopted"] == []
    box.mj("adopt", "codex", "notes", "--yes")
    box.apply()
    assert loaded(box)["skills"]["notes"]["path"] == "adopted/notes"
    assert (home(box, "codex") / "skills/notes/SKILL.md").exists()


def test_undoing_an_adoption_in_git_loses_nothing(box):
    add_to_codex(box)
    box.mj("adopt", "codex", "db", "--yes")
    box.config(CONFIG)
    box.apply()
    assert holders(box.data / "default/aside", "db-mcp")


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode(),
        b'# Mine.\nprofiles.codex.kind = "codex"  # dotted\nprofiles.codex.settings.model = "a"',
        b'# Mine.\n[profiles]\ncodex = { kind = "codex", settings = { model = "a" } }  # inline\n',
        b'# Mine.\n[profiles]\ncodex = { kind = "codex" }  # no settings\n',
    ],
)
def test_config_keeps_the_form_that_it_was_saved_in(box, text):
    add_to_codex(box)
    box.config(text)
    box.mj("adopt", "codex", "--yes")
    after = (box.repo / "config.toml").read_bytes()
    assert after.startswith(text[:10])
    assert after.count(b"#") == text.count(b"#")
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r" in text else 0)
    assert loaded(box)["profiles"]["codex"]["settings"]["personality"] == "friendly"


def test_doctor_finds_a_password_in_any_dotenv_file_of_a_skill(box):
    fill(
        box.repo, {"skills/a/.env.local": "DB_PASS=swordfish", "skills/a/.env.example": "DB_PASS=x"}
    )
    found = [c["file"] for c in box.json("doctor", "--ci") if c["code"] == "MJ312"]
    assert found == ["skills/a/.env.local"]


def test_an_adopted_rule_joins_the_shared_list_and_not_this_machines(box):
    rules = '[profiles.claude.settings]\npermissions.allow = ["{}"]\n'
    box.config(CONFIG + rules.format("Shared"))
    write(box.repo / "config.local.toml", rules.format("Local"))
    box.apply()
    write(home(box, "claude") / "settings.json", {"permissions": {"allow": ["Local", "New"]}})
    box.mj("adopt", "claude", "--yes")
    allowed = loaded(box)["profiles"]["claude"]["settings"]["permissions"]["allow"]
    assert allowed == ["Shared", "New"]
