"""One module for each harness. No code outside them branches on a harness's name."""

from importlib import import_module

from mj.renderers.harnesses.base import Harness


def harness_for(kind: str) -> Harness:
    harness: Harness = import_module(f"{__name__}.{kind}").HARNESS
    return harness
