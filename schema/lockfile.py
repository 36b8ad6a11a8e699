"""mj.lock: the pins of what a config fetches, one table for each section of the config."""

from pathlib import Path

from mj.schema import documents
from mj.schema.diagnostics import Rule, fault
from mj.schema.documents import Source
from mj.schema.locations import LOCK_FILE
from mj.schema.values import Table

FORMAT = 1
_HEADING = b"# Written by `mj lock`. Keep it in git.\n"


def read(folder: Path) -> Source:
    """Empty if there is none."""
    path = folder / LOCK_FILE
    source = documents.read(path, "toml") or Source(path, "toml", "", {})
    if source.value and source.value.get("format") != FORMAT:
        cause = f"{LOCK_FILE} is not in format {FORMAT}, the one that this mj knows"
        remedy = "Upgrade mj." if "format" in source.value else "Delete it, and run `mj lock`."
        raise fault(Rule.MJ_TOO_OLD, cause, remedy, source.place("format"))
    return source


def dump(sections: dict[str, Table]) -> bytes:
    ordered = {name: dict(sorted(pins.items())) for name, pins in sections.items() if pins}
    return _HEADING + documents.dump({"format": FORMAT, **ordered}, "toml")
