"""Where the checkout and the programs under test are."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MJ = str(Path(sys.executable).with_name("mj"))
# Filled by scripts/install-tools.
TOOLS = Path(os.environ.get("MJ_TOOLS") or ROOT / ".tools").resolve() / "bin"
PYTHON39 = TOOLS / "python3.9"
MCP_SERVER = str(ROOT / "tests/support/mcp_server.py")
