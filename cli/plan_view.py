"""Draws a plan from its report."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from mj.cli.terminal import Line, Styled, id_ranges, plural
from mj.schema.masking import MASK
from mj.schema.reports import ChangeReport, KeyReport, SessionReport

SIGNS = {
    "create": Styled("+", "green"),
    "update": Styled("~", "yellow"),
    "delete": Styled("-", "red"),
    "retire": Styled("-", "red"),
    "blocked": Styled("!", "red"),
    "skipped": Styled("#", "dim"),
}
_PAST = {"create": "created", "update": "updated", "retire": "retired"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "dim"}
# More new or removed files than this in one folder are shown as a count.
_LISTED_FILES = 8
_WIDTH = 200


def draw(sessions: Sequence[SessionReport], *, done: bool = False) -> Iterator[Line]:
    for group in _alike([session for session in sessions if session.action != "none"]):
        yield from _block(group, done)
        yield []
    yield from set_aside(sessions)
    yield tally(sessions, done=done)


def seat_lines(seats: Sequence[dict[str, Any]]) -> Iterator[Line]:
    if not seats:
        return
    yield [
        Styled("Seats", "bold"),
        Styled(" (by the models last listed; quota can move them)", "dim"),
    ]
    for seat in seats:
        takers = (one for one in (seat, *seat["failover"]) if one["profile"])
        bound = ", else ".join(
            dict.fromkeys(f"{one['model']} on {one['profile']}" for one in takers)
        )
        yield [f"    {seat['seat']} ({', '.join(seat['declared'])}): {bound or seat['why']}"]
    yield []


def set_aside(sessions: Sequence[SessionReport]) -> Iterator[Line]:
    for session in sessions:
        for path, place in session.set_aside.items():
            yield [Styled("Set aside", "yellow"), f" {path} of {session.id}: {place}"]


def tally(sessions: Sequence[SessionReport], *, done: bool) -> Line:
    counts = Counter(session.action for session in sessions)
    rest = [
        f"{counts[action]} {word}"
        for action, word in (("none", "unchanged"), ("skipped", "skipped"), ("blocked", "blocked"))
        if counts[action]
    ]
    if not counts.keys() & _PAST.keys():
        verdict = "Nothing can be applied." if counts["blocked"] else "No changes."
        return [Styled(verdict, "bold"), f" Sessions: {', '.join(rest) or 'none'}."]
    work = [f"{counts[verb]} {past if done else f'to {verb}'}" for verb, past in _PAST.items()]
    return [Styled("Applied:" if done else "Plan:", "bold"), f" {', '.join(work + rest)}."]


def _alike(sessions: Sequence[SessionReport]) -> list[list[SessionReport]]:
    groups: dict[tuple[object, ...], list[SessionReport]] = {}
    spelt: dict[int, str] = {}
    for session in sessions:
        if id(session.changes) not in spelt:
            spelt[id(session.changes)] = repr(session.changes)
        work = spelt[id(session.changes)], repr(session.environment), session.note
        groups.setdefault((session.profile, session.target, session.action, *work), []).append(
            session
        )
    return list(groups.values())


def _block(group: list[SessionReport], done: bool) -> Iterator[Line]:
    first = group[0]
    about = [first.kind, first.profile and f"profile {first.profile}"]
    about += [f"on {first.target}"] if first.target not in ("", "localhost") else []
    about += [plural(len(group), "session")] if len(group) > 1 else []
    action = first.action
    if action in _PAST:
        action = _PAST[action] if done else f"will be {_PAST[action]}"
    yield [
        SIGNS[first.action],
        " ",
        Styled(id_ranges([session.id for session in group]), "bold"),
        Styled(f" ({', '.join(filter(None, about))})" if any(about) else "", "dim"),
        f" {action}",
        f": {first.note}" if first.note else "",
    ]
    for (folder, verb, plain), members in groupby(first.changes, _folder_and_verb):
        if len(changes := list(members)) > _LISTED_FILES and plain and folder:
            yield [
                "    ",
                SIGNS[verb],
                f" {folder}/",
                Styled(f" ({plural(len(changes), 'file')})", "dim"),
            ]
        else:
            for change in changes:
                yield from change_lines(change)
    for name, verb in first.environment.items():
        address = f" = {first.addresses[name]}" if name in first.addresses else ""
        yield ["    ", SIGNS[verb], f" ${name}{address}", Styled(" (set at launch)", "dim")]


def _folder_and_verb(change: ChangeReport) -> tuple[str, str, bool]:
    """Changes that have this in common may fold into a count."""
    parts = change.path.split("/")[:-1]
    plain = change.action != "update" and not (change.keys or change.sets_aside or change.drift)
    return "/".join(parts[:1]), change.action, plain


def change_lines(change: ChangeReport) -> Iterator[Line]:
    notes = [change.note, change.drift and "drift: changed in the session"]
    notes += [change.sets_aside and "the session's version is set aside"]
    remark = "; ".join(note for note in notes if isinstance(note, str))
    yield [
        "    ",
        SIGNS[change.action],
        f" {change.path}",
        Styled(f" ({remark})" if remark else "", "dim"),
    ]
    yield from (key_line(key, marked=not change.drift) for key in change.keys)
    for line in change.diff:
        yield [
            "        ",
            Styled(
                _clipped(f"{line[0]} {line[1:]}" if line[0] != "@" else line),
                _DIFF_COLOURS.get(line[0], ""),
            ),
        ]


def key_line(key: KeyReport, *, marked: bool = False) -> Line:
    drift = Styled(" (drift)" if key.drift and marked else "", "dim")
    return ["        ", SIGNS[key.action], f" {key.key} = {_values(key)}", drift]


def _values(key: KeyReport) -> str:
    sides = {"create": [key.after], "delete": [key.before], "update": [key.before, key.after]}
    return " -> ".join(map(value_text, sides[key.action]))


def value_text(value: Any) -> str:
    return MASK if value == MASK else json.dumps(value, ensure_ascii=False)


def _clipped(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."
