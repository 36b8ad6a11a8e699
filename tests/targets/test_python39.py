"""reconciler/host/ needs no more than the standard library of Python 3.9."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.paths import PYTHON39, ROOT

pytestmark = pytest.mark.python39

HOST = ROOT / "reconciler/host"


@pytest.fixture
def python39(box):
    """Runs it beside a copy of the host package, with no site-packages and no rest of mj."""
    assert PYTHON39.exists(), "Run `scripts/install-tools python39`."
    shutil.copytree(HOST, box.root / "lib/host")
    shutil.copy(Path(__file__).with_name("python39_scenes.py"), box.root / "lib/scenes.py")
    return lambda *args: box.run(PYTHON39, "-S", *args, env={"PYTHONPATH": str(box.root / "lib")})


@pytest.mark.parametrize(
    "scene",
    [
        *("create", "swap", "swap_without_exchange", "links"),
        *("login_files", "login_rows", "conversation_copies", "lock_kinds"),
    ],
)
def test_it_works(python39, scene):
    python39("-m", "scenes", scene)


def test_it_imports_only_the_standard_library(python39):
    modules = sorted(HOST.glob("*.py"))
    names = set()
    for node in (node for path in modules for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            names.add("." * node.level + (node.module or ""))
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names
    python39("-c", f"import {', '.join([*names, *(f'host.{path.stem}' for path in modules)])}")
