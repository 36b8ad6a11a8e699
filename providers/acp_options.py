"""What an ACP agent lets its client choose, read from messages of any shape."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mj.schema.values import Table, lookup, tables

# The protocol's categories. An option is named by one of these, or by its own id.
MODEL, EFFORT, MODE = "model", "thought_level", "mode"
# Agents from before `configOptions` have a table instead: its name, list, id and current value.
_OLDER = {
    MODEL: ("models", "availableModels", "modelId", "currentModelId"),
    MODE: ("modes", "availableModes", "id", "currentModeId"),
}


@dataclass(frozen=True)
class Choice:
    value: str
    name: str
    description: str | None = None


@dataclass(frozen=True)
class Option:
    # None for a model or mode that is set by a method of its own.
    id: str | None
    category: str
    current: str | None
    choices: list[Choice]

    @property
    def values(self) -> list[str]:
        return [choice.value for choice in self.choices]

    def request(self, session: str, value: str) -> tuple[str, Table]:
        """The method and the parameters that set it."""
        if self.id is None:
            method, key = f"session/set_{self.category}", f"{self.category}Id"
            return method, {"sessionId": session, key: value}
        parameters = {"sessionId": session, "configId": self.id, "value": value}
        return "session/set_config_option", parameters


def text_at(value: Any, *key: str) -> str | None:
    return found if isinstance(found := lookup(value, *key), str) else None


def choices_in(items: list[Table], key: str) -> list[Choice]:
    return [
        Choice(value, text_at(item, "name") or value, text_at(item, "description"))
        for item in items
        if (value := text_at(item, key)) is not None
    ]


def find_option(session: Table, name: str) -> Option | None:
    """`session` is the reply that opened it."""
    for option in _named(session, name):
        flat = [one for item in tables(option, "options") for one in _members(item)]
        choices = choices_in(flat, "value")
        return Option(option["id"], name, text_at(option, "currentValue"), choices)
    if name not in _OLDER:
        return None
    table, listing, key, current = _OLDER[name]
    choices = choices_in(tables(session, table, listing), key)
    return Option(None, name, text_at(session, table, current), choices) if choices else None


def note_choice(session: Table, option: Option, value: str, reply: Any) -> None:
    """Bring `session` up to date once the agent has taken a choice."""
    for found in _named(session, option.category):
        found["currentValue"] = value
    if options := tables(reply, "configOptions"):
        session["configOptions"] = options
    if (older := _OLDER.get(option.category)) and isinstance(session.get(older[0]), dict):
        session[older[0]][older[3]] = value


def is_offered(model: str | None, allowed: Collection[str], current: str | None) -> bool:
    """A session never runs a model that its picker hides."""
    return not allowed or model in allowed or model == current


def limit_models(session: Table, allowed: Collection[str]) -> None:
    def kept(items: list[Table], current: str | None) -> list[Table]:
        return [
            item | {"options": members} if "options" in item else item
            for item in items
            for members in [
                [m for m in _members(item) if is_offered(text_at(m, "value"), allowed, current)]
            ]
            if members
        ]

    for option in _named(session, MODEL):
        option["options"] = kept(tables(option, "options"), text_at(option, "currentValue"))
    table, listing, key, current = _OLDER[MODEL]
    if listed := tables(session, table, listing):
        # Here a model can come once for each effort, as `model[effort]`.
        session[table][listing] = [
            item
            for item in listed
            if is_offered(model := text_at(item, key) or "", allowed, session[table].get(current))
            or model.rpartition("[")[0] in allowed
        ]


def _named(session: Table, name: str) -> list[Table]:
    return [
        option
        for option in tables(session, "configOptions")
        if text_at(option, "id") and name in (option["id"], option.get("category"))
    ]


def _members(item: Table) -> list[Table]:
    """An entry is one choice, or a group of them."""
    return tables(item, "options") if "options" in item else [item]
