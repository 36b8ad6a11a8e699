"""Seeded mutations of files that users write. Each must give a result or a diagnostic."""

import copy
import random
import shutil
import tomllib

import pytest
import tomlkit

from tests.support.mutations import ODD_TOML, places
from tests.support.paths import ROOT

TEAM = ROOT / "examples/team"
MORE = """
[profiles.open]
kind = "opencode"
memory = { share_with = ["kimi"] }
settings = { model = "x/gpt-5", provider.x.options.baseURL = "https://x.test", mcp.servers = {} }
[profiles.kimi]
kind = "kimi"
settings = { default_model = "a", providers.x.base_url = "https://x.test", models.a.model = "b" }
[mcp_servers.own]
command = "x"
environment.A.from_env = "HOME"
kinds = ["kimi", "opencode"]
[skills.own]
path = "shared/skills"
only = ["migration-review"]
profiles = ["personal"]
[policy]
models = ["*"]
providers = ["*"]
mcp_servers = ["*"]
permission_modes = ["guardian"]
[subagents]
straightforward = [{ model = "auto" }]
"""


@pytest.fixture
def box(box):
    shutil.copytree(TEAM, box.repo, dirs_exist_ok=True)
    box.config((TEAM / "config.toml").read_text() + MORE)
    return box


def test_config_that_is_mutated_applies_as_it_is(box):
    box.apply("--offline")


@pytest.mark.parametrize("seed", range(40))
def test_value_of_any_type_anywhere_in_a_config_is_no_crash(box, seed):
    chance = random.Random(seed)
    file = box.repo / chance.choice(["config.toml", "config.toml", "shared/config.toml"])
    config = tomllib.loads(file.read_text())
    for _ in range(2):
        table, key = chance.choice(list(places(config)))
        table[key] = copy.deepcopy(chance.choice(ODD_TOML))
    file.write_text(tomlkit.dumps(config))
    for command in ("doctor --ci", "apply --yes --offline", "lock", "run"):
        done = box.mj(*command.split(), status=None)
        assert done.returncode in (0, 1), done
        assert "\x1b" not in done.stdout + done.stderr
