"""Start-up is most of a small command, and a lazy import can stop being lazy unnoticed."""

import re
import shutil

import pytest

from tests.support.paths import ROOT

SLOW_TO_LOAD = {
    *("acp", "asyncio", "boto3", "genai_prices", "httpx", "jinja2", "jsonschema", "mcp"),
    *("mitogen", "rich", "sqlite_utils", "tomlkit"),
}


@pytest.mark.parametrize("command", ["plan", "apply", "status", "exec codex -- true", "doctor"])
def test_everyday_command_loads_no_slow_library(box, command):
    shutil.copytree(ROOT / "examples/solo", box.repo, dirs_exist_ok=True)
    box.apply()
    imports = box.mj(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}, status=None).stderr
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\w+)", imports))
    assert "pydantic" in loaded
    assert not loaded & SLOW_TO_LOAD
