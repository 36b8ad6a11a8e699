"""What seats add to a home: delegation, the stop hook, and a child's confinement.

Who fills a seat is decided at each call, so that neither quota nor a catalog causes drift.
"""

import sys
from collections.abc import Callable, Mapping

from mj.renderers.declared import instructions, own_servers, servers
from mj.renderers.draft import Draft
from mj.renderers.harnesses import every_harness, harness_for
from mj.renderers.harnesses.base import Harness
from mj.renderers.harnesses.seating import ambient_variables, seating_for
from mj.renderers.harnesses.seating.base import TURN_ENDS, TURN_STARTS
from mj.schema.config import Config, Placement, Session
from mj.schema.diagnostics import Place, Rule, fault
from mj.schema.seats import Access, Delegation
from mj.schema.values import ABSENT, Table, strings_in, with_value

SERVER = "mj-agents"
SERVE = ("serve-agents",)
GIVING_WORK = ("spawn", "send")
ORACLE = "ask_oracle"
_HOOK = f"{own_servers.MJ} stop-hook"
_NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "DO_NOT_TRACK"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)


def delegation_of(config: Config, profile: str, placement: Placement) -> Delegation:
    table = config.profiles[profile]
    is_possible = "straightforward" in config.seats and seating_for(table.kind).delegates
    return placement.delegation or table.delegation or ("mj" if is_possible else "native")


def tools_of(config: Config, profile: str, placement: Placement) -> list[str]:
    """Those of mj-agents that a session has. A child has none, which bounds the depth."""
    if placement.access or not seating_for(config.profiles[profile].kind).delegates:
        return []
    delegates = delegation_of(config, profile, placement) == "mj"
    tools = [*GIVING_WORK, "list_agents", "wait", "close"] if delegates else []
    return tools + [ORACLE] * ("oracle" in config.seats)


def over_acp(config: Config, session: Session, variables: Mapping[str, str]) -> list[Table]:
    """The `mcpServers` of an ACP session, for a harness whose home cannot hold a server."""
    has_own_form = harness_for(config.profiles[session.profile].kind).servers
    if has_own_form or not tools_of(config, session.profile, session.placement):
        return []
    env = [{"name": name, "value": value} for name, value in variables.items()]
    arguments = ["-P", "-m", "mj", *SERVE]
    return [{"name": SERVER, "command": sys.executable, "args": arguments, "env": env}]


def stage(draft: Draft, harness: Harness, placement: Placement, *, is_local: bool) -> None:
    config, seating = draft.around.config, seating_for(harness.kind)
    if placement.access:
        _confine(draft, harness, placement.access)
        return
    delegation = delegation_of(config, draft.name, placement)
    if delegation == "mj":
        _check_delegation(draft, harness, placement)
    if delegation == "none" or (delegation == "mj" and is_local):
        if seating.without_subagents({}) is None:
            cause = f"mj knows no way to turn off the sub-agents of {harness.title}"
            raise fault(Rule.CANNOT_EXPRESS, cause, "Remove it.", _written_at(draft, placement))
        _revise(draft, seating.without_subagents)
    if not is_local:
        return
    if tools := tools_of(config, draft.name, placement):
        _add_server(draft, harness, tools)
    if config.team.preset and seating.hook_seconds:
        _revise(draft, lambda settings: seating.with_hook(settings, TURN_STARTS, _HOOK))
        _revise(draft, lambda settings: seating.with_hook(settings, TURN_ENDS, _HOOK))
        draft.variables[own_servers.PYTHON] = sys.executable


def _revise(draft: Draft, change: Callable[[Table], Table | None]) -> None:
    if main := draft.main_document:
        draft.revise(main, change(draft.documents[main].value) or {})


def _written_at(draft: Draft, placement: Placement) -> Place | None:
    config = draft.around.config
    for session in config.sessions.values() if placement.delegation else ():
        if session.group and (session.profile, session.placement) == (draft.name, placement):
            return config.place("sessions", session.group, "delegation")
    return draft.place("delegation")


def _check_delegation(draft: Draft, harness: Harness, placement: Placement) -> None:
    if not seating_for(harness.kind).delegates:
        cause = f"{harness.title} cannot hand work to mj's sub-agents"
        remedy = 'Use delegation = "native", or a Claude Code, Codex, OpenCode or DSH profile.'
        raise fault(Rule.CANNOT_EXPRESS, cause, remedy, _written_at(draft, placement))
    if "straightforward" not in draft.around.config.seats:
        cause = 'delegation = "mj" needs a model for straightforward tasks'
        remedy = 'Add straightforward = { model = "auto" } to [subagents], or set a [team] preset.'
        raise fault(Rule.MISSING_KEY, cause, remedy, _written_at(draft, placement))


def _add_server(draft: Draft, harness: Harness, tools: list[str]) -> None:
    config, seating = draft.around.config, seating_for(harness.kind)
    if not draft.around.repository and (missing := own_servers.missing_extra(SERVER)):
        place = config.place("team" if config.team.preset else "subagents")
        draft.report(Rule.NOT_INSTALLED, *missing, place)
    own_servers.stage(draft, harness, SERVER, SERVE, tools, _wanted_by_children(draft, harness))
    if GIVING_WORK[0] in tools:
        _revise(draft, lambda settings: seating.as_parent(settings, GIVING_WORK, _HOOK))
    instructions.append_text(draft, harness, _instructions(config, tools), draft.place)


def _wanted_by_children(draft: Draft, harness: Harness) -> set[str]:
    """For a harness that hands a server only the variables that are named."""
    if not (harness.servers and harness.servers.forwarded_variables):
        return set()
    config = draft.around.config
    tables = [*config.top.profiles.values(), *(entry.table for entry in config.bundle.entries)]
    names = {name for key, name in strings_in(tables) if key[-1] == "from_env"}
    names.update(*(other.competing_variables for other in every_harness()))
    return names.union(draft.key_sources, _NETWORK_VARIABLES, ambient_variables())


def _instructions(config: Config, tools: list[str]) -> str:
    def model(seat: str) -> str:
        return " or ".join(choice.model for choice in config.seats[seat])

    lines = ["## Other agents", ""]
    if GIVING_WORK[0] in tools:
        lines += [
            f"Hand work to sub-agents with the `{SERVER}` tools: `spawn`, then `wait` for the "
            "report, then `close`. A sub-agent shares your workspace but not your conversation.",
            "",
            f"- `straightforward` tasks are well defined (model: {model('straightforward')}).",
            f"- `subtle` tasks need judgment (model: {model('subtle')})."
            if "subtle" in config.seats
            else "- Do work that needs judgment yourself.",
            "",
        ]
    if ORACLE in tools:
        lines.append(
            f"When you are unsure, put the question to `{ORACLE}` (model: {model('oracle')}). "
            "It can read the workspace, and cannot change it."
        )
    return "\n".join(lines)


def _confine(draft: Draft, harness: Harness, access: Access) -> None:
    seating = seating_for(harness.kind)
    _revise(draft, seating.without_subagents)
    # What runs outside the harness's own permissions could do more than the parent may.
    acting = () if access == "full" else harness.acting_keys
    for name, document in list(draft.documents.items()):
        value = {k: v for k, v in document.value.items() if k not in acting}
        for key, server in list(harness.servers.found_in(value)) if harness.servers else ():
            # With mj-memory it could report its profile's history to a parent of another.
            if access != "full" or own_servers.is_own(server):
                value = with_value(value, key, ABSENT)
        draft.revise(name, value)
    if access == "full":
        return
    for staged in (draft.files, draft.documents):
        for name in [name for name in staged if name.split("/")[0] in seating.acting_entries]:
            del staged[name]
    for variables in (draft.environment, draft.variables, draft.deferred):
        for name in [name for name in variables if name.startswith(servers.PREFIX)]:
            del variables[name]
    _revise(draft, lambda settings: seating.confined(settings, access))
