"""How each harness records its conversations. A module is named after its harness's kind."""

from importlib import import_module
from importlib.util import find_spec

from mj.renderers.harnesses.records.base import Records


def records_for(kind: str) -> Records | None:
    """None for a harness whose records mj cannot read."""
    name = f"{__name__}.{kind}"
    return import_module(name).RECORDS if find_spec(name) else None
