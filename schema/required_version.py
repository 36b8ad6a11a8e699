"""Checks the `requires_mj` of a config or an include."""

from collections.abc import Callable

lazy from packaging.specifiers import InvalidSpecifier, SpecifierSet

from mj.schema.diagnostics import Place, Rule, fault
from mj.schema.version import VERSION


def check_required(required: object, place: Callable[[], Place | None]) -> None:
    if not isinstance(required, str):
        return
    try:
        if VERSION in SpecifierSet(required):
            return
        rule, remedy = Rule.MJ_TOO_OLD, "Install a version of mj that it allows."
        cause = f"this config needs mj {required}, and this is mj {VERSION}"
    except InvalidSpecifier:
        rule, remedy = Rule.INVALID_VALUE, 'Write it like requires_mj = ">=0.1".'
        cause = "`requires_mj` is not a version range"
    raise fault(rule, cause, remedy, place())
