"""`--ci` judges the repository alone."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.doctor.support import TOKEN, checks, custom, faults, git, sign_in, skill, unchecked
from tests.support.batch import fill, tree
from tests.support.sandbox import write

# Runs mj, and lists what the interpreter saw it do.
AUDITED = """
import atexit, json, sys
events = []
sys.addaudithook(lambda name, args: events is None or events.append([name, *args]))
def tell():
    global events
    seen, events = events, None
    print(json.dumps([e for e in seen if e[0].startswith(WATCHED)], default=str), file=sys.stderr)
WATCHED = ("open", "os.", "socket.", "subprocess.", "sqlite3.", "shutil.", "tempfile.", "ctypes.")
atexit.register(tell)
from mj.cli.main import main
main()
"""
BROKEN = "this = is not valid"
ONE = '[profiles.work]\nkind = "codex"\nfiles = "work"\n'


@pytest.mark.parametrize("in_git", [True, False])
def test_nothing_but_the_repository_and_read_only_git_is_touched(box, in_git):
    outside = fill(box.home / "out", {"SKILL.md": "", "config.toml": BROKEN, "p/memory/a.md": ""})
    sign_in(fill(box.home / ".codex", {"config.toml": BROKEN}), 0)
    fill(box.home, {".claude.json": BROKEN, ".agents/skills/a/SKILL.md": ""})
    fill(box.data, {"default/mj.sqlite3": BROKEN})
    fill(box.repo, {"secrets.toml": BROKEN, "config.local.toml": BROKEN})
    write(box.repo / ".gitignore", "secrets.toml\nconfig.local.toml\n")
    fill(box.repo / "work", custom("http://127.0.0.1:9") | {"skills/a/SKILL.md": skill("a")})
    fill(box.repo / "claude", {"CLAUDE.md": f"@{outside}/SKILL.md @../../home/out/SKILL.md"})
    (box.repo / "work/skills/linked").symlink_to(outside)
    (box.repo / "work/AGENTS.md").symlink_to(outside / "SKILL.md")
    (box.repo / "claude/projects").symlink_to(outside)
    (box.repo / "claude/settings.json").symlink_to(outside / "config.toml")
    (box.repo / "away").symlink_to(outside)
    box.config(f"""
        [profiles.work]
        kind = "codex"
        home = "~/.codex"
        files = "work"
        environment.KEY = {{ from_secret = "KEY" }}
        [profiles.claude]
        kind = "claude"
        home = "{box.home}/.claude"
        files = "claude"
        [profiles.linked]
        kind = "codex"
        home = "away"
        files = "../home/out"
    """)
    if in_git:
        git(box, "init")
    before = tree(box.root)

    command = (sys.executable, "-B", "-c", AUDITED, "doctor", "--ci", "--strict", "--json")
    done = box.run(*command, env={"KEY": "made-up"})

    assert tree(box.root) == before
    events = json.loads(done.stderr)
    reading = {"open", "os.listdir", "os.scandir"}
    assert {name for name, *_ in events} <= {
        *reading,
        "subprocess.Popen",
        "os.putenv",
        "os.unsetenv",
    }
    opened = [event for event in events if event[0] == "open" and isinstance(event[1], str)]
    assert [path for _, path, _, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)] == []
    commands = [event[2] for event in events if event[0] == "subprocess.Popen"]
    assert bool(commands) == in_git
    assert all(c[0] == "git" and {"ls-files", "check-ignore"} & set(c) for c in commands)
    paths = {Path(str(event[1])).resolve() for event in events if event[0] in reading}
    scratch = {str(path.relative_to(box.root)) for path in paths if path.is_relative_to(box.root)}
    assert {"repo/config.toml", "repo/work/skills/a/SKILL.md"} <= scratch
    # What is opened from an open folder is audited by its name alone, and so seems to be in cwd.
    assert {path.partition("/")[0] for path in scratch} <= {"repo", "cwd"}
    assert not {path.name for path in paths} & {"secrets.toml", "config.local.toml"}
    assert {
        "`home`, which the repository does not hold",
        "`files`, which the repository does not hold",
        "whether KEY is set",
        "linked leads out of the repository",
        "settings.json leads out of the repository",
        "which models the provider offers",
        "homes, logins, installed harnesses and drift",
    } <= set(unchecked(json.loads(done.stdout)))


def test_every_fault_of_one_profile_is_reported_in_one_run(box):
    box.config(f'projetc = "a"\n{ONE}enabeld = true\noptional = 1\nmodels = ["other"]')
    fill(box.repo / "work", custom(more='wire_api = "chat"') | {"skills/a/SKILL.md": "Steps."})
    fill(box.repo / "work", {"models.json": "{", "auth.json": "{}", "AGENTS.md": TOKEN})
    git(box, "init")
    git(box, "add", ".")
    assert faults(checks(box, "--ci", status=1)) == [
        ("MJ102", "work/models.json", 1),
        ("MJ103", "config.toml", 1),
        ("MJ103", "config.toml", 5),
        ("MJ104", "config.toml", 6),
        ("MJ204", "work/auth.json", None),
        ("MJ206", "work/config.toml", 7),
        ("MJ208", "work/skills/a/SKILL.md", 1),
        ("MJ313", "work/AGENTS.md", 1),
        ("MJ314", "work/auth.json", None),
        ("MJ404", "work/config.toml", 1),
    ]


def test_models_that_only_the_provider_knows_are_no_failure(box):
    box.config(f'{ONE}models = ["mock-model"]\nguardian_review_model = "mock-flash"')
    fill(box.repo / "work", custom() | {"models.json": {"models": [{"slug": "extra"}]}})
    assert "which models the provider offers" in unchecked(
        checks(box, "--ci", "--strict", status=0)
    )


def test_home_in_the_repository_is_judged_as_a_clone_would_have_it(box):
    box.config("""
        profiles.shared = { kind = "codex", home = "shared" }
        profiles.here = { kind = "codex", home = "local/here" }
        profiles.elsewhere = { kind = "codex", home = "local/elsewhere" }
    """)
    fill(box.repo / "shared", {"config.toml": BROKEN, "skills/draft/SKILL.md": TOKEN})
    fill(box.repo, {"local/here/config.toml": BROKEN, ".gitignore": "local/\ndraft/\nauth.json\n"})
    git(box, "init")
    found = checks(box, "--ci")
    assert faults(found) == [("MJ102", "shared/config.toml", 1)]
    assert unchecked(found).count("`home`, which the repository does not hold") == 2


def test_links_are_followed_within_the_repository_and_named_by_their_target(box):
    config = write(box.repo / "agents/config.toml", ONE + ONE.replace("s.work", "s.also"))
    fill(box.repo, {"skills/a/SKILL.md": f"Use {TOKEN}", "app/test.py": TOKEN})
    (fill(box.repo / "agents/work", {}) / "skills").symlink_to("../../skills")
    git(box, "init")
    assert faults(checks(box, "--ci", "-c", config)) == [
        *[("MJ208", "skills/a/SKILL.md", 1)] * 2,
        ("MJ313", "skills/a/SKILL.md", 1),
    ]
    assert box.mj("doctor", "--ci", "-c", config, status=1).stdout.count("[MJ208]") == 1


def test_config_that_links_out_of_the_repository_is_refused(box):
    (box.repo / "config.toml").symlink_to(write(box.home / "config.toml", BROKEN))
    found = checks(box, "--ci", status=1)
    assert faults(found) == [("MJ508", "config.toml", None)]
    assert unchecked(found) == ["all the rest, until the config loads"]


def test_one_persons_global_ignore_file_does_not_count(box):
    box.config(ONE)
    fill(box.repo, {"work/AGENTS.md": "", "secrets.toml": ""})
    write(box.home / ".config/git/ignore", "secrets.toml\n")
    git(box, "init")
    assert faults(checks(box, "--ci")) == [("MJ314", "secrets.toml", None)]


def test_values_that_only_look_like_secrets_pass(box):
    box.config(f"""{ONE}[profiles.work.environment]
        MAX_THINKING_TOKENS = "8000"
        TOKENIZERS_PARALLELISM = "false"
        TOKEN_URL = "https://auth.example.test/token"
        APPLICATION_CREDENTIALS = "~/keys/app.json"
    """)
    samples = "sk-your-key-goes-here-0123456789 task-0123456789-0123456789-0123456789"
    fill(box.repo / "work", custom() | {"AGENTS.md": samples})
    git(box, "init")
    assert faults(checks(box, "--ci")) == []
