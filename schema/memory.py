"""A profile's `memory`: search of its past conversations, and notes on each project."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from mj.schema.validation import Model, Text, invalid


class MemoryTable(Model):
    enabled: bool = True
    # The profiles that may read this one's history and notes.
    share_with: list[Text] = []


def _as_table(written: Any) -> Any:
    if not isinstance(written, bool | dict):
        raise invalid("has the wrong type", "Make it true or false, without quotes, or a table.")
    return {"enabled": written} if isinstance(written, bool) else written


Memory = Annotated[
    MemoryTable, BeforeValidator(_as_table, json_schema_input_type=bool | MemoryTable)
]
