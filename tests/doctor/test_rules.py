"""To accept changed messages, run these tests with MJ_UPDATE_SNAPSHOTS=1 and review the diff."""

import os
import re
import shutil
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

from mj.schema.rules import Rule
from mj.schema.version import VERSION
from tests.doctor.scenes import SCENES
from tests.doctor.support import git
from tests.support.paths import ROOT
from tests.support.sandbox import Sandbox

SNAPSHOT = Path(__file__).with_name("messages.txt")
for module in Path(__file__).parent.glob("scenes_*.py"):
    import_module(f"tests.doctor.{module.stem}")
CODES = [rule.code for rule in Rule]
EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/config.toml"))


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """For a scene: the exit status and the output of each of its two runs."""

    @cache
    def play(scene):
        box = Sandbox(tmp_path_factory.mktemp(scene.__name__))
        return [(done.returncode, steady(box, done.stdout + done.stderr)) for done in scene(box)]

    return play


def steady(box, output):
    output = output.replace(str(box.root), "/scratch").replace(f"mj {VERSION}", "mj VERSION")
    return re.sub(r"-[0-9a-f]{16}\.", "-DIGEST.", re.sub(r"(127\.0\.0\.1):\d+", r"\1", output))


def messages(code, output):
    if code == "MJ001":
        return "".join(re.findall(r"^-- .*\n", output, re.M))
    return "".join(re.findall(rf"(?:error|warning)\[{code}\].*\n(?: .*\n)*", output))


def test_every_rule_has_a_scene_and_every_scene_a_rule():
    assert sorted(SCENES) == sorted(CODES)


@pytest.mark.parametrize("code", CODES)
def test_rule_is_reported_until_its_fault_is_put_right(played, code):
    (failed, faulty), (passed, mended) = played(SCENES[code])
    assert messages(code, faulty), faulty
    assert failed == 1 or f"error[{code}]" not in faulty
    assert (messages(code, mended), passed) == ("", 0), mended


def test_messages_match_the_snapshot(played):
    text = "\n".join(f"# {code}\n{messages(code, played(SCENES[code])[0][1])}" for code in CODES)
    if os.environ.get("MJ_UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text(text)
    assert text == SNAPSHOT.read_text()


def test_page_of_rules_is_what_explain_prints(box):
    page = box.mj("doctor", "--explain", "all").stdout
    assert page == (ROOT / "docs/diagnostics.md").read_text()
    assert re.findall(r"^## (\w+):", page, re.M) == CODES


def test_explain_takes_a_code_in_any_case_and_suggests_one(box):
    assert box.mj("doctor", "--explain", "mj103").stdout.startswith("## MJ103: unknown key\n")
    assert "MJ103" in box.mj("doctor", "--explain", "MJ1033", status=2).stderr


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_passes_strictly(box, name):
    shutil.copytree(ROOT / "examples" / name, box.repo, symlinks=True, dirs_exist_ok=True)
    git(box, "init")
    assert "\n0 errors, 0 warnings" in box.mj("doctor", "--ci", "--strict").stdout
