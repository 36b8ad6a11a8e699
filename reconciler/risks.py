"""The changes that `mj run` asks about first, because the checkout may be a colleague's branch."""

import re
from collections.abc import Iterable, Iterator, Mapping

from mj.reconciler.keys import KeyChange
from mj.reconciler.plan import Change
from mj.renderers import targets
from mj.renderers.declared.servers import PREFIX
from mj.schema.desired import Verb
from mj.schema.values import ABSENT, dotted, strings_in

_NAME = re.compile(
    r"(?i)hooks?|plugins?|.*(command|helper|refresh|export|url|endpoint|proxy|marketplaces)"
    r"|(.*_)?(url|host|endpoint)(_.*)?|args|notify|npm|statusLine|model_provider"
    r"|path|node_options|bash_env|(dy)?ld_\w+"
)
_FILE = re.compile(r"(hooks?|plugins?|tools?)/|hooks\.json|\.env$|[^/]+\.toml$|agents/.*\.toml$")
# With these the harness runs any command, unasked.
_UNGUARDED = ("danger-full-access", ":danger-full-access", "bypassPermissions")


def in_files(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        if change.drift or change.action == "delete":
            continue
        yield from (f"{change.path}: {dotted(edit.key)}" for edit in change.keys if _is_risky(edit))
        is_program = (change.after or "").endswith("x") and not change.path.startswith("skill")
        if change.after and (is_program or _FILE.match(change.path)):
            yield change.path


def in_environment(changed: Mapping[str, Verb], values: Mapping[str, str]) -> list[str]:
    return [
        f"${name}"
        for name, verb in changed.items()
        if verb != "delete"
        # A secret that a server newly gets may be one that was meant for another.
        if (verb == "create" and name.startswith(PREFIX))
        or name.startswith(targets.PREFIX)
        or _NAME.fullmatch(name)
        or values[name].startswith("http")
    ]


def _is_risky(edit: KeyChange) -> bool:
    if edit.after is ABSENT or edit.drift:
        return False
    names = (*edit.key, *(part for key, _ in strings_in(edit.after) for part in key))
    return edit.after in _UNGUARDED or any(_NAME.fullmatch(str(name)) for name in names)
