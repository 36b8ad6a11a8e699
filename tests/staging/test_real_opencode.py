import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import tomlkit

from tests.support.agents import KEY, Turn, only_staged, skill, windows
from tests.support.batch import cases

pytestmark = pytest.mark.harnesses

AGENT = "---\ndescription: mark-agent\nmode: subagent\n---\nReview.\n"


def test_turn_has_the_key_model_instructions_and_skills(opencode):
    opencode.files({"AGENTS.md": "mark-house", "skills/mark-skill/SKILL.md": skill("skill")})
    turn = opencode.turn()
    assert (turn.keys, turn.model, turn.marks) == ([KEY], "mock-model", {"house", "skill"})


@cases("exported", alone=False, over_the_environment=True)
def test_stored_login_is_used_and_follows_the_home(opencode, box, exported):
    if not exported:
        del box.env["MOCK_KEY"]
    value = {"type": "key", "key": "made-up-stored"}
    login = {"id": "cred_1", "integrationID": "mock", "label": "a", "active": True, "value": value}
    opencode.direct("auth", "import", "--standalone", stdin=json.dumps([login]))
    assert opencode.turn().keys == ["made-up-stored"]

    with closing(sqlite3.connect(box.home / ".local/share/opencode/opencode.db")) as db, db:
        db.execute("UPDATE credential SET value = replace(value, 'stored', 'newer')")
    assert opencode.turn().keys == ["made-up-newer"]


@cases(
    ("settings", "files", "marks"),
    skill_folder=({}, {"skill/mark-a/SKILL.md": skill("a")}, {"a"}),
    windows_skill=({}, {"skills/mark-a/SKILL.md": windows(skill("a"))}, {"a"}),
    shared_skill=({}, {"~/.agents/skills/mark-a/SKILL.md": skill("a")}, {"a"}),
    agents_folder=({}, {"agents/a.md": AGENT}, {"agent"}),
    agent_folder=({}, {"agent/a.md": AGENT}, {"agent"}),
    mode_folder=({}, {"modes/build.md": "---\ndescription: A.\n---\nmark-mode"}, {"mode"}),
    file_reference=(
        {"agent": {"build": {"prompt": "{file:./p/a.md}"}}},
        {"p/a.md": "mark-a"},
        {"a"},
    ),
    relative_instructions=({"instructions": ["a.md"]}, {"a.md": "mark-a"}, set()),
)
def test_loads(opencode, settings, files, marks):
    opencode.configure(**settings)
    opencode.files(files)
    assert opencode.turn().marks == marks


@cases("folder", plugin="plugin", plugins="plugins")
def test_plugin_runs(opencode, box, folder):
    source = f"""
        import fs from "node:fs"
        fs.writeFileSync("{box.root}/ran", "")
        export default {{ id: "a", setup() {{}} }}
    """
    opencode.files({f"{folder}/a.js": source})
    opencode.turn()
    assert (box.root / "ran").exists()


def test_jsonc_is_merged_over_json(opencode):
    opencode.files({"opencode.jsonc": '{\n// cheaper\n"model": "mock/mock-flash",\n}'})
    assert opencode.turn().model == "mock-flash"


@only_staged
def test_sessions_do_not_share_a_background_service(opencode, box):
    """Left to itself, the second would reach the first one's service, and pay with its key."""
    profiles = {}
    for name in ("one", "two"):
        home = shutil.copytree(opencode.home, box.home / name / "opencode")
        (home / "AGENTS.md").write_text(f"mark-{name}")
        environment = {"MOCK_KEY": f"made-up-{name}"}
        profiles[name] = {"kind": "opencode", "home": str(home), "environment": environment}
    box.config(tomlkit.dumps({"profiles": profiles}))
    box.apply()
    for name in profiles:
        done = box.mj("run", name, "--", "run", "hi")
        turn = Turn(opencode.model_requests()[-1], done)
        assert (turn.keys, turn.marks) == ([f"made-up-{name}"], {name})
    box.mj("plan", "--check")
