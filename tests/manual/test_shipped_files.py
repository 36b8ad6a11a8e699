"""The manual's configs load, and the files shipped for CI do what they say."""

import re

import pytest
import yaml

from tests.doctor.support import skill
from tests.manual.pages import PAGES, blocks
from tests.support.batch import fill
from tests.support.paths import MJ, ROOT
from tests.support.sandbox import write

CONFIGS = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, block) in enumerate(blocks(page))
    if language == "toml"
]
BROKEN = '[profiles.a]\nkind = "codex"\nenabeld = true\n'


@pytest.mark.parametrize("config", CONFIGS)
def test_config_in_the_manual_passes_doctor(box, config):
    box.config(config)
    for folder in re.findall(r'^files = "(.*?)"', config, re.MULTILINE):
        fill(box.repo / folder, {})
    for path in re.findall(r'^path = "(.*?)"', config, re.MULTILINE):
        write(box.repo / (path if "." in path else f"{path}/a/SKILL.md"), skill("a"))
    box.mj("doctor", "--ci", "--strict")


def test_pre_commit_hook_fails_on_a_bad_config(box):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    box.config(BROKEN)
    done = box.mj(*hook["entry"].split()[1:], *hook["args"], cwd=box.repo, status=1)
    assert "config.toml:3:1" in done.stdout


def test_action_annotates_and_writes_the_summary(box):
    *_, check, show = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    (box.root / "mj/bin").mkdir(parents=True)
    (box.root / "mj/bin/mj").symlink_to(MJ)
    env = {"RUNNER_TEMP": str(box.root), "CONFIG": ".", "STRICT": "true", "BASE": "HEAD"}
    env["FETCH"] = "true"
    env |= {name: str(box.root / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    box.config(BROKEN)
    done = box.run("bash", "-ec", check["run"], env=env, cwd=box.repo, status=1)
    assert "::error file=config.toml,line=3," in done.stdout

    commit = (
        "git init -q && git -c user.name=t -c user.email=t@example.test commit -qm x --allow-empty"
    )
    box.run("sh", "-c", commit, cwd=box.repo)
    write(box.repo / "config.toml", '[profiles.a]\nkind = "codex"\n')
    for step in (check, show):
        box.run("bash", "-ec", step["run"], env=env, cwd=box.repo)
    assert "1 added" in (box.root / "GITHUB_STEP_SUMMARY").read_text()
