"""What Claude Code 2.1 would ignore in files that mj can stage."""

import re
from collections.abc import Iterator
from typing import Any

from mj.renderers import skills
from mj.renderers.draft import Draft
from mj.renderers.front_matter import quoting
from mj.renderers.shapes import (
    ANY,
    BOOL,
    STRING,
    STRINGS,
    Kind,
    Misfit,
    Shape,
    by_type,
    each,
    misfits,
    nullable,
    report_misfit,
    tagged_by,
)
from mj.schema.desired import STAGED_HOME
from mj.schema.diagnostics import Place, Rule, suggest
from mj.schema.documents import place_in
from mj.schema.values import Table, dotted, lookup, strings_in, table_at

_POSITIVE = Kind("a number above 0", lambda value: type(value) in (int, float) and value > 0)
_DAYS = Kind("a whole number above 0", lambda value: _POSITIVE.holds(value) and value % 1 == 0)
_COMMAND: Shape = {"type!": ("command",), "command!": STRING}
_MODES = ("default", "manual", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions")

# One misfit here, and Claude Code ignores the whole file.
_VITAL: Shape = {
    **each(STRING, "$schema model agent outputStyle language plansDirectory apiKeyHelper"),
    **each(STRING, "awsAuthRefresh awsCredentialExport otelHeadersHelper"),
    **each(BOOL, "includeCoAuthoredBy includeGitInstructions respectGitignore disableAllHooks"),
    **each(BOOL, "spinnerTipsEnabled alwaysThinkingEnabled fastMode autoMemoryEnabled verbose"),
    **each(nullable(BOOL), "enableAllProjectMcpServers skipDangerousModePermissionPrompt"),
    **each(STRINGS, "availableModels companyAnnouncements claudeMdExcludes"),
    **each(by_type(STRINGS, {str: ANY}), "enabledMcpjsonServers disabledMcpjsonServers"),
    **each(_COMMAND, "statusLine fileSuggestion"),
    "showThinkingSummaries": BOOL,
    "cleanupPeriodDays": _DAYS,
    "defaultShell": ("bash", "powershell"),
    "autoUpdatesChannel": ("latest", "stable", "rc"),
    "env": {},
    "attribution": by_type(each(STRING, "commit pr"), {bool: ANY}),
    "enabledPlugins": {"*": by_type(BOOL, {list: STRINGS})},
    "sandbox": {"enabled": BOOL, "excludedCommands": STRINGS},
    "permissions": {
        **each([ANY], "allow ask deny"),
        "additionalDirectories": STRINGS,
        "defaultMode": _MODES,
        "disableBypassPermissionsMode": ("disable",),
    },
}
# A misfit here costs only that key.
_OPTIONAL: Shape = {
    **each({}, "hooks extraKnownMarketplaces"),
    **each(STRING, "theme editorMode forceLoginMethod"),
    "effortLevel": ("low", "medium", "high", "xhigh"),
}

_HOOK_NEEDS = {
    "command": "command!",
    "prompt": "prompt!",
    "agent": "prompt!",
    "http": "url!",
    "mcp_tool": "server! tool!",
}
_HOOK = tagged_by(
    "type",
    {kind: each(STRING, keys) | {"timeout": _POSITIVE} for kind, keys in _HOOK_NEEDS.items()},
)
_HOOK_GROUPS: Shape = [{"matcher": STRING, "hooks!": [_HOOK]}]
# These can guard permissions, so Claude Code will not use the file without them.
_GUARDS = ("PreToolUse", "PermissionRequest")
_EVENTS = (
    *_GUARDS,
    *("PostToolUse", "PostToolUseFailure", "PostToolBatch", "PermissionDenied", "Notification"),
    *("UserPromptSubmit", "UserPromptExpansion", "SessionStart", "SessionEnd", "Setup", "Stop"),
    *("StopFailure", "Interrupt", "SubagentStart", "SubagentStop", "PreCompact", "PostCompact"),
    *("PreModelSwitch", "PostModelSwitch", "TeammateIdle", "TaskCreated", "TaskCompleted"),
    *("Elicitation", "ElicitationResult", "ConfigChange", "WorktreeCreate", "WorktreeRemove"),
    *("InstructionsLoaded", "CwdChanged", "FileChanged", "DirectoryAdded", "MessageDisplay"),
    "PreSkillShellCommand",
)

# The permission rules that are skipped, each with its fix. The first match counts.
_BAD_RULES = {
    r"\s*|[^(]*\).*|[^(]*\((.*[^)])?": "Write it as `Tool` or `Tool(pattern)`.",
    r"[^(]*\((.*[^\\])?\\\)": "Double the backslash before the last parenthesis.",
    r"[^(]+\(\)": "Put a pattern between the parentheses, or remove them.",
    r"[a-z][^_(]*(\(.*)?": "Start the tool's name with a capital, as in `Bash`.",
    r"Bash\(:\*\)": "Put a command before `:*`.",
    r"(Read|Edit|Write|Glob)\(.*:\*\)": "Use `*` or `**` for files. `:*` is for Bash.",
    r"WebFetch\((?!domain:|\*\)).*": "Write it as `WebFetch(domain:example.com)`.",
    r"WebSearch\((?!\*\))(?=.*[*?]).*": "Remove the wildcard.",
    r"mcp__[^(]*\([^:]*": "Remove the parentheses.",
}
_BAD_ALLOW_RULES = {
    r"mcp__[^(]*\(.*": "Remove the parentheses.",
    r"(?!mcp__[^*(]+__)[^(*]*\*.*": "Name the tool, or one server as in `mcp__server__*`.",
}

_PLUGIN_PATHS = {
    "plugins/installed_plugins.json": "installPath",
    "plugins/known_marketplaces.json": "installLocation",
}

_quote = quoting(r".*([][{}*&#!|>%@`]|: )")
_SKILLS = skills.Reader(
    "Claude Code",
    lambda skill, front: (),
    lambda source: _quote(source.expandtabs(2)),
    depths=range(1, 2),
    looks_inside=lambda skill: not skill.folders,
)


def lint(draft: Draft) -> None:
    skills.lint_skills(draft, _SKILLS)
    _check_front_matter(draft)
    if not draft.around.repository:
        _check_plugin_paths(draft)
    if "settings.json" not in draft.documents:
        return
    settings, sources = draft.documents["settings.json"].value, draft.origins["settings.json"]
    for rule, outcome, found in (
        (Rule.HARNESS_REJECTS, "all of settings.json", _fatal(settings)),
        (Rule.HARNESS_DROPS, "a setting", _passed_over(settings)),
    ):
        for misfit in found:
            outcome_text = f"Claude Code would ignore {outcome}"
            report_misfit(draft, rule, outcome_text, misfit, settings, sources)


def _check_front_matter(draft: Draft) -> None:
    """Claude Code loads such a skill, but with no description and none of its limits."""
    for skill in skills.skills_of(draft):
        flaw = skills.unreadable(skill, skill.front_matter(_SKILLS.repair))
        if flaw and skill.header is not None and len(skill.folders) == 1:
            cause = f"Claude Code would ignore all fields of the skill `{skill.label}`: {flaw.why}"
            draft.report(Rule.HARNESS_DROPS, cause, flaw.remedy, Place(skill.source, flaw.line, 1))


def _check_plugin_paths(draft: Draft) -> None:
    for name, field in _PLUGIN_PATHS.items():
        record = draft.documents[name].value if name in draft.documents else {}
        for key, path in strings_in(record):
            # A marketplace that is a local folder is meant to stay where it is.
            is_local = lookup(record, *key[:-1], "source", "source") in ("directory", "file")
            if key[-1] == field and not is_local and not path.startswith(STAGED_HOME):
                cause = f"`{dotted(key)}` is outside this home's plugins, so it is not staged"
                remedy = "Install the plugin or marketplace again in this home."
                draft.report(Rule.HARNESS_DROPS, cause, remedy, place_in(draft.origins[name], key))


def _fatal(settings: Table) -> Iterator[Misfit]:
    yield from misfits(settings, _VITAL)
    hooks = settings.get("hooks")
    holds_tables = isinstance(hooks, list) and any(isinstance(item, dict) for item in hooks)
    if holds_tables or isinstance(lookup(hooks, "hooks"), list):
        remedy = 'Write it as {"EVENT": [{"hooks": [...]}]}.'
        yield Misfit(("hooks",), "does not name the events", remedy)
    guards = dict.fromkeys(_GUARDS, nullable(_HOOK_GROUPS))
    yield from misfits(table_at(settings, "hooks"), guards, ("hooks",))
    yield from _misplaced(settings, _GUARDS)


def _passed_over(settings: Table) -> Iterator[Misfit]:
    others = tuple(event for event in _EVENTS if event not in _GUARDS)
    yield from misfits(settings, _OPTIONAL)
    yield from _misplaced(settings, others)
    for event, groups in table_at(settings, "hooks").items():
        if event in others:
            yield from misfits(groups, _HOOK_GROUPS, ("hooks", event))
        elif event not in (*_GUARDS, "hooks"):
            yield Misfit(("hooks", event), "is not an event", suggest(event, _EVENTS))
    for name in ("allow", "ask", "deny"):
        rules = lookup(settings, "permissions", name)
        for index, rule in enumerate(rules if isinstance(rules, list) else ()):
            if remedy := _fix_for(rule, allows=name == "allow"):
                yield Misfit(("permissions", name, index), "is not a valid rule", remedy)
    if table_at(settings, "mcpServers"):
        yield Misfit(("mcpServers",), "is not read from this file", "Move it to .claude.json.")


def _misplaced(settings: Table, events: tuple[str, ...]) -> Iterator[Misfit]:
    parents = [(), ("hooks", "hooks"), ("permissions", "hooks")]
    for parent in parents + [(key,) for key in settings if key != "hooks"]:
        for event in events:
            if lookup(settings, *parent, event, 0, "hooks"):
                remedy = "Move it directly under the top-level `hooks`."
                yield Misfit((*parent, event), "is in the wrong place", remedy)


def _fix_for(rule: Any, *, allows: bool) -> str | None:
    text = rule if isinstance(rule, str) else ""
    bad = _BAD_RULES | _BAD_ALLOW_RULES if allows else _BAD_RULES
    return next((fix for pattern, fix in bad.items() if re.fullmatch(pattern, text, re.S)), None)
