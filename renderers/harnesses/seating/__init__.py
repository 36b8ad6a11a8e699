"""How each harness delegates, is confined as a child, and has a turn held."""

from mj.renderers.harnesses.seating.base import Seating
from mj.renderers.harnesses.seating.claude import ClaudeSeating
from mj.renderers.harnesses.seating.codex import CodexSeating
from mj.renderers.harnesses.seating.others import DshSeating, KimiSeating, OpenCodeSeating

_KNOWN = {
    "claude": ClaudeSeating(),
    "codex": CodexSeating(),
    "opencode": OpenCodeSeating(),
    "kimi": KimiSeating(),
    "dsh": DshSeating(),
}


def seating_for(kind: str) -> Seating:
    return _KNOWN.get(kind) or Seating()


def ambient_variables() -> set[str]:
    return {name for seating in _KNOWN.values() for name in seating.ambient_variables}
