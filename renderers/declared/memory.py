"""The `mj-memory` server, for a profile that turns it on."""

from mj.renderers.draft import Draft
from mj.renderers.harnesses.base import Harness
from mj.schema.diagnostics import Rule, suggest
lazy from mj.renderers.declared import own_servers

SERVER = "mj-memory"
TOOLS = (
    *("search_sessions", "get_session_brief", "search_session", "read_session"),
    *("session_files", "trace_file", "blame_file", "list_notes", "read_note", "write_note"),
)


def add(draft: Draft, harness: Harness) -> None:
    if not (memory := draft.profile.memory) or not memory.enabled:
        return
    profiles = draft.around.config.top.profiles
    for number, name in enumerate(memory.share_with):
        if name not in profiles:
            cause = f"`{draft.name}` shares its memory with `{name}`, which is not a profile"
            place = draft.place("memory", "share_with", number)
            draft.report(Rule.UNKNOWN_NAME, cause, suggest(name, profiles), place)
    # With the profile named, passing a session to another is a change that the history dates.
    arguments = ["serve-memory", f"--staged-for={draft.name}"]
    if not own_servers.stage(draft, harness, SERVER, arguments, TOOLS):
        cause = f"{harness.title} cannot start {SERVER} from its home"
        draft.report(Rule.CANNOT_EXPRESS, cause, "Remove `memory`.", draft.place("memory"))
    elif not draft.around.repository and (missing := own_servers.missing_extra(SERVER)):
        draft.report(Rule.NOT_INSTALLED, *missing, draft.place("memory"))
