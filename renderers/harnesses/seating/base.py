"""What seats need to know of a harness. By default it can be neither parent nor child."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mj.renderers.draft import Draft
from mj.renderers.harnesses.seating.limits import Limits
from mj.schema.seats import Access
from mj.schema.values import Table, tables

TURN_STARTS, TURN_ENDS, TOOL_STARTS = "UserPromptSubmit", "Stop", "PreToolUse"


@dataclass(frozen=True)
class Caller:
    """What shows how much a parent may do at the moment of one tool call."""

    # The `_meta` of the MCP request.
    meta: Table
    # The permission mode that a hook noted for the call.
    mode: str | None
    # Its staged settings and the project's.
    settings: Sequence[Table]

    def guarded(self, *tools: str) -> set[str]:
        """Those that a hook may refuse. It would not see a child's calls."""
        groups = [one for each in self.settings for one in tables(each, "hooks", TOOL_STARTS)]
        try:
            return {t for t in tools for one in groups if re.search(one.get("matcher") or "", t)}
        except re.error, TypeError:
            # Such as "*", which stands for all.
            return set(tools)


class Seating:
    # Whether it can have `delegation = "mj"`.
    delegates = False
    has_subagents = True
    # The key in `_meta` under which a call has the id that hooks know it by.
    call_id: str | None = None
    # Relative to the project.
    project_settings: tuple[str, ...] = ()
    # What it runs from a workspace, and does not itself edit unasked. As in `Limits.unwritable`.
    guarded_entries: tuple[str, ...] = ()

    # The ACP mode for each access. With none, mj cannot confine it, so it fills no seat.
    modes: Mapping[Access, str] = frozendict()
    # Whether it asks before an edit in the workspace even in the mode for editing.
    asks_to_edit = True
    # Whether `limited` has it ask before it reads, and so leaves `Limits.unreadable` to mj.
    asks_to_read = False
    # Its instruction file, if it passes over that while it is confined.
    unread_instructions: str | None = None
    # Entries of its home that run programs or allow them, besides `Harness.acting_keys`.
    acting_entries: tuple[str, ...] = ()
    # Exported variables that decide where it sends its requests.
    ambient_variables: tuple[str, ...] = ()
    # A file in its home whose variables it hands to what it starts.
    variable_file: str | None = None

    # How long its stop hook may take. None if it has none.
    hook_seconds: int | None = None

    def has_own_catalog(self, draft: Draft) -> bool:
        """Whether the harness's maker put its list of models in order."""
        return False

    def provider_of(self, model: str, providers: list[tuple[str, ...]], settings: Table) -> str:
        """Which of the providers that it is set up for serves `model`, by its first name."""
        return providers[0][0] if providers else ""

    def without_subagents(self, settings: Table) -> Table | None:
        """None if it has no such setting."""
        return None if self.has_subagents else settings

    def as_parent(self, settings: Table, tools: Sequence[str], hook: str) -> Table:
        """What `access` needs. `tools` are those of mj-agents that give a child work."""
        return settings

    def access(self, caller: Caller) -> Access:
        return "read"

    def unreadable(self, settings: Table, folders: Sequence[Path]) -> Iterable[str]:
        """What these settings keep it from reading unasked, `anchored`. It runs in `folders[0]`."""
        return ()

    def limited(self, settings: Table, access: Access, limits: Limits, cwd: Path) -> Table | None:
        """Confined settings, with additions that an apply keeps. None if it cannot obey them."""
        return None if limits.unreadable else settings

    def mode(self, settings: Table, access: Access) -> str:
        return self.modes[access]

    def confined(self, settings: Table, access: Access) -> Table:
        """With `edit`, hidden paths stay shut: git and the harnesses run what is in theirs."""
        return settings

    def confining_variables(self, folders: Sequence[Path]) -> dict[str, str]:
        """With these it loads no hook, server or rule from the project in `folders`."""
        return {}

    def is_failure(self, update: Table) -> bool:
        """Whether an ACP update says that the turn failed, though it will end as any other."""
        return False

    def with_hook(self, settings: Table, event: str, command: str) -> Table:
        raise NotImplementedError
