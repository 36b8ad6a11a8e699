"""Questions put to the installed Codex."""

import json
import subprocess
import tempfile


def bundled_prompt(program: str, search_path: str) -> str | None:
    """The system prompt of Codex's own that suits an outside model best."""
    with tempfile.TemporaryDirectory(prefix="mj-codex-") as scratch:
        try:
            printed = subprocess.run(
                [program, "debug", "models", "--bundled"],
                env={"HOME": scratch, "CODEX_HOME": scratch, "PATH": search_path},
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=15,
                check=True,
            ).stdout
            # Some prompts are templates, or describe tools that only OpenAI's newest models get.
            models = sorted(
                json.loads(printed)["models"],
                key=lambda m: ("{{" in m.get("base_instructions", ""), bool(m.get("tool_mode"))),
            )
            return next((str(text) for m in models if (text := m.get("base_instructions"))), None)
        except (
            OSError,
            subprocess.SubprocessError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ):
            return None
