"""One module for each harness. No code outside them branches on a harness's name."""

from importlib import import_module

from mj.renderers.harnesses.base import Harness
from mj.schema.profiles import KINDS


def harness_for(kind: str) -> Harness:
    harness: Harness = import_module(f"{__name__}.{kind}").HARNESS
    return harness


def every_harness() -> list[Harness]:
    return [harness_for(kind) for kind in KINDS]
