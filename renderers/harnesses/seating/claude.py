"""Claude Code."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.harnesses.seating.base import TOOL_STARTS, Caller, Seating
from mj.renderers.harnesses.seating.limits import Limits, anchored
from mj.schema.seats import Access
from mj.schema.values import ABSENT, Table, layer, lookup, strings_in, with_value

_SUBAGENTS = ("Agent", "Workflow")
_EDITS = ("Edit", "Write", "NotebookEdit")
_ACTS = (
    *("Bash", "PowerShell", "Monitor", "EnterWorktree", "ExitPlanMode", "CronCreate"),
    *("RemoteTrigger", "SendMessage", "WebFetch", "mcp__*"),
)
# A pattern as in .gitignore, from the workspace. It holds for all the editing tools.
_HIDDEN = "Edit(**/.*)"
_SETS = (("permissions", "deny"), ("hooks", "*"))


class ClaudeSeating(Seating):
    delegates = True
    call_id = "claudecode/toolUseId"
    project_settings = (".claude/settings.json", ".claude/settings.local.json")
    guarded_entries = (".claude/", ".mcp.json")
    modes = {"read": "plan", "edit": "acceptEdits", "full": "acceptEdits"}
    asks_to_edit = False
    unread_instructions = "CLAUDE.md"
    acting_entries = ("hooks", "plugins", "agents")
    ambient_variables = (
        *("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS", "AWS_PROFILE", "AWS_REGION"),
        *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"),
    )
    hook_seconds = 3600

    def has_own_catalog(self, draft: Draft) -> bool:
        return True

    def without_subagents(self, settings: Table) -> Table:
        return _denying(settings, _SUBAGENTS)

    def as_parent(self, settings: Table, tools: Sequence[str], hook: str) -> Table:
        # Only a hook is told the mode, which a person can change at any time.
        matcher = "|".join(f"mcp__mj-agents__{tool}" for tool in tools)
        group = {"matcher": matcher, "hooks": [{"type": "command", "command": hook}]}
        return layer(settings, {"hooks": {TOOL_STARTS: [group]}}, sets=_SETS)

    def access(self, caller: Caller) -> Access:
        limited = {
            rule.partition("(")[0]
            for settings in caller.settings
            for rule in _limiting_rules(settings)
        }.difference(_SUBAGENTS) | caller.guarded(*_EDITS, "Bash")
        if caller.mode not in ("acceptEdits", "auto", "bypassPermissions") or limited & {*_EDITS}:
            return "read"
        is_sandboxed = any(lookup(settings, "sandbox", "enabled") for settings in caller.settings)
        is_free = caller.mode == "bypassPermissions" and not limited and not is_sandboxed
        return "full" if is_free else "edit"

    def unreadable(self, settings: Table, folders: Sequence[Path]) -> Iterator[str]:
        for rule in _limiting_rules(settings):
            if not (found := re.fullmatch(r"Read(?:\((?!!)(.*)\))?", rule)):
                continue
            pattern = found[1] or ""
            if pattern.startswith("//"):
                yield anchored(pattern[1:])
            elif pattern.startswith("/"):
                # One slash stands for the folder of the project that has the rule.
                yield from (anchored(f"{folder}{pattern}") for folder in folders)
            else:
                yield anchored(pattern)

    def limited(self, settings: Table, access: Access, limits: Limits, cwd: Path) -> Table:
        spelled = (re.sub("^/", "//", glob) for glob in limits.globs())
        return _denying(settings, [f"Read({glob})" for glob in spelled])

    def confined(self, settings: Table, access: Access) -> Table:
        for key in ("allow", "additionalDirectories"):
            settings = with_value(settings, ("permissions", key), ABSENT)
        # A denial beats an allow rule of any layer, the project's too.
        return _denying(settings, (*_ACTS, *(_EDITS if access == "read" else [_HIDDEN])))

    def confining_variables(self, folders: Sequence[Path]) -> dict[str, str]:
        return {"CLAUDE_CODE_SAFE_MODE": "1"}

    def with_hook(self, settings: Table, event: str, command: str) -> Table:
        hook = {"type": "command", "command": command, "timeout": self.hook_seconds}
        return layer(settings, {"hooks": {event: [{"hooks": [hook]}]}}, sets=_SETS)


def _limiting_rules(settings: Table) -> Iterator[str]:
    for effect in ("ask", "deny"):
        yield from (rule for _, rule in strings_in(lookup(settings, "permissions", effect)))


def _denying(settings: Table, tools: Sequence[str]) -> Table:
    return layer(settings, {"permissions": {"deny": list(tools)}}, sets=_SETS)
