"""Draws `mj diff`, for a terminal or for a comment on a pull request."""

import re
from collections import Counter
from collections.abc import Iterator

from mj.cli.plan_view import SIGNS, change_lines, key_line
from mj.cli.terminal import Line, Styled, plain
from mj.schema.desired import Verb
from mj.workflows.authoring.diff import Diff, ProfileDiff

_DONE: dict[Verb, str] = {"create": "added", "update": "changed", "delete": "removed"}
# GitHub takes 65,536 characters in a comment.
_MAX_COMMENT = 60_000


def text(found: Diff) -> Iterator[Line]:
    yield from _blocks(found)
    yield from ([note] for note in found.notes)
    yield [Styled(_tally(found), "bold")]


def markdown(found: Diff) -> Iterator[Line]:
    """All that comes from users' files stands in one code block, so none of it is Markdown."""
    yield from ([f"### mj diff against `{found.commit[:12]}`"], [], [_tally(found)])
    lines = [*map(_sign_first, map(plain, _blocks(found))), *found.notes]
    lines += [f"! {d.rule.severity}[{d.rule.code}] {plain([d.cause])}" for d in found.diagnostics]
    kept, room = [], _MAX_COMMENT
    for line in lines:
        if (room := room - len(line) - 1) > 0:
            kept.append(line)
    if kept:
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+|$", "\n".join(kept))))
        yield from ([line] for line in ("", f"{fence}diff", *kept, fence))
    if left_out := len(lines) - len(kept):
        yield from ([], [f"{left_out:,} more lines are left out. Run `mj diff` to see them."])


def _sign_first(line: str) -> str:
    """A `diff` block is coloured by the first character of each line."""
    return re.sub(r"^( {4}| {8})([-+~])", r"\2\1", line)


def _blocks(found: Diff) -> Iterator[Line]:
    groups: dict[str, list[ProfileDiff]] = {}
    for profile in found.profiles:
        groups.setdefault(
            repr((profile.kind, profile.action, profile.keys, profile.changes)), []
        ).append(profile)
    for first, *others in groups.values():
        names = ", ".join(profile.id for profile in (first, *others))
        yield [
            SIGNS[first.action],
            " ",
            Styled(names, "bold"),
            f" ({first.kind}) {_DONE[first.action]}",
        ]
        if first.keys:
            yield ["    ", SIGNS[first.action], " the profile"]
            yield from map(key_line, first.keys)
        for change in first.changes:
            yield from change_lines(change)
        yield []


def _tally(found: Diff) -> str:
    counts = Counter(profile.action for profile in found.profiles)
    if any(diagnostic.is_error for diagnostic in found.diagnostics):
        return f"The config has errors. Profiles that compile and change: {counts.total()}."
    if not counts:
        return "No profile changes." + " See the notes." * bool(found.notes)
    return f"Profiles: {', '.join(f'{counts[verb]} {word}' for verb, word in _DONE.items())}."
