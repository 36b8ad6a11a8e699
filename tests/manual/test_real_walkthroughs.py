"""The manual's two walk-throughs, with the real harnesses."""

import json
import re

import pytest

from tests.logins import homes
from tests.manual.pages import DOCS, Reader, add_codex
from tests.support.agents import only_staged, skill
from tests.support.batch import fill
from tests.support.issuer import Issuer
from tests.support.sandbox import write

pytestmark = pytest.mark.harnesses

CODEX = "exec --skip-git-repo-check"
KEY = {"type": "key", "key": "made-up-key-of-the-session"}
OPENCODE_LOGIN = {"id": "cred_1", "integrationID": "groq", "label": "k", "active": True}
CONFIG = """
    profiles.codex = { kind = "codex", home = "~/.codex" }
    profiles.side = { kind = "codex", files = "side" }
    profiles.claude = { kind = "claude", home = "~/.claude", settings.model = "haiku" }
    profiles.opencode = { kind = "opencode", home = "~/.config/opencode" }
    sessions.batch = { profile = "codex", count = 3 }
    instructions.house.path = "house.md"
"""


def test_getting_started_goes_as_it_shows(box):
    for other in ("claude", "kimi", "opencode"):
        (box.bin / other).unlink()
    add_codex(box)
    Reader(box).follow(DOCS / "getting-started.md")


@only_staged
def test_after_leaving_the_plain_agents_have_everything(box, provider, codex, claude, opencode):
    box.cwd = fill(box.home / "src/app", {})
    reader, issuer = Reader(box), Issuer(provider)
    write(reader.config, CONFIG)
    write(reader.config.with_name("house.md"), "mark-house")
    write(reader.config.with_name("side") / "config.toml", (codex.home / "config.toml").read_text())
    # The provider takes the login in place of a key, so that the sessions get a copy.
    for path in (codex.home / "config.toml", reader.config.with_name("side") / "config.toml"):
        write(path, path.read_text().replace('env_key = "MOCK_KEY"', "requires_openai_auth = true"))
    homes.Codex(codex.home).put(login := issuer.sign_in())
    box.apply()
    homes.Codex(box.staged("side")).put(side := issuer.sign_in("side"))

    started = {}
    for session, word in (("codex", "first"), ("batch-1", "batch"), ("side", "side")):
        shown = reader.type(f"mj run {session} -- {CODEX} said-{word}")
        started[session] = re.search(r"session id: (\S+)", shown)[1]
    reader.type("mj run claude -- -p said-talk < /dev/null")
    reader.type("mj run opencode -- run said-opencode < /dev/null")
    reader.type("mj run codex -- mcp add docs -- true")
    row = json.dumps([OPENCODE_LOGIN | {"value": KEY}])
    box.mj("run", "opencode", "--", "auth", "import", stdin=row)
    for session in ("codex", "claude"):
        write(box.staged(session) / f"skills/mark-{session}/SKILL.md", skill(session))
    homes.Codex(box.staged("batch-2")).put(newest := issuer.rotate(login))

    reader.follow(DOCS / "leaving.md")

    def remembered(command):
        provider.requests.clear()
        reader.type(f"cd {box.cwd} && {command} < /dev/null")
        return set(re.findall(r"(?:said|mark)-([a-z]+)", json.dumps(provider.requests)))

    (box.bin / "mj").unlink()
    assert not (box.home / ".local/share/mj").exists()
    assert homes.Codex(codex.home).holds(newest)
    assert homes.Codex(box.home / ".codex-side").holds(side)
    assert remembered(f"codex {CODEX} resume --last hi") == {"batch", "house", "codex"}
    assert "first" in remembered(f"codex {CODEX} resume {started['codex']} hi")
    assert "docs" in codex.direct("mcp", "list").stdout
    assert "said-side" in next((box.home / ".codex-side").rglob("rollout-*")).read_text()
    assert "talk" in remembered("claude -p --continue hi")
    assert remembered("claude -p hi") == {"house", "claude"}
    assert "haiku" in claude.model_requests()[-1]["body"]["model"]
    assert "opencode" in remembered("opencode run --standalone --continue hi")
    assert KEY["key"] in opencode.direct("auth", "export", "--standalone").stdout
