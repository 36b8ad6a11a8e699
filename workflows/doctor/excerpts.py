"""The source line of a diagnostic, cut down to what cannot be a secret.

A line at fault is one that mj may not understand, so a value is shown only if it is known to be
harmless, and not merely because nothing marks it as a secret.
"""

import re
from dataclasses import dataclass

from mj.schema.diagnostics import Diagnostic, Rule
from mj.schema.locations import SECRETS_FILE
from mj.schema.masking import Masker, is_credential_name

_KEY = re.compile(
    r"""(?P<key>(?:[\w.-]{1,64}+|"[\w ./*-]{1,64}"){1,8})\s*(=(?!=|$)|(?<="):|:\B)\s*"""
)
_HEADER = re.compile(r"""\[\[?\w[\w ."'-]{0,200}\]?\]?$|---$""")
_HARMLESS_VALUE = re.compile(
    r"""("?(true|false|-?\d{1,5})"?|[\[{]|\{ *from_(env|secret) *= *"\w+" *\}"""
    r"""|\[("MJ\d+"[, ]*)+\]),?$"""
)
_HARMLESS_KEYS = re.compile(
    r"kind|home|files|profile|default_profile|target|machine|project|requires_mj|codex_profile"
    r"|wire_api|name|slug|description|\w*model\w*|\w+_(file|mode|policy)|visibility|shell_type"
)
_WORDS = re.compile(r"""[^]["'{},]+""")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{16,}")
_ELIDED = "..."
_WIDTH = 120


@dataclass(frozen=True)
class Excerpt:
    text: str
    # The part to underline.
    start: int
    length: int


def excerpt(found: Diagnostic, line: str) -> Excerpt:
    assert found.place
    column, indent = (found.place.column or 1) - 1, len(line) - len(line.lstrip())
    # Where a secret is pasted without its name, it can look like a key or a header.
    unnamed = found.rule is Rule.SYNTAX and found.place.file.name == SECRETS_FILE
    if unnamed or (found.rule is Rule.TRACKED_SECRET and not _KEY.match(line[:column], indent)):
        return Excerpt(_ELIDED, 0, len(_ELIDED))
    if _HEADER.match(line, indent):
        text = _masked(line[indent:])
        return Excerpt(text, 0, len(text))
    # In a file that parses, the column is that of a key, wherever on the line it stands.
    at_key = found.rule not in (Rule.SYNTAX, Rule.TRACKED_SECRET) and _KEY.match(line, column)
    at = column if at_key else indent
    key = _KEY.match(line, at)
    if found.rule is Rule.SYNTAX:
        start, rest = (_masked(key[0]), key.end()) if key else ("", indent)
        before = start + _outline(line[rest:column])[-_WIDTH:]
        after = _outline(line[max(rest, column) :])[:_WIDTH]
        return Excerpt(before + after, len(before) if column >= rest else 0, 1)
    if not key:
        return Excerpt(_ELIDED, 0, len(_ELIDED))
    lead = f"{_ELIDED} " if at > indent else ""
    name, value = (
        key["key"].replace('"', "").rpartition(".")[2],
        re.sub(r"(?<!\s)\s++#[^\"']*+$", "", line[key.end() :]),
    )
    secret = found.place.file.name == SECRETS_FILE or is_credential_name(name)
    secret |= found.rule in (Rule.PLAIN_SECRET, Rule.TRACKED_SECRET)
    alone = re.fullmatch(r'"[^"]*",?|[^"#{}]*', value)
    harmless = _HARMLESS_VALUE.match(value) or (alone and _HARMLESS_KEYS.fullmatch(name))
    shown = _masked(value)[:_WIDTH] if harmless and not secret else _ELIDED
    start = lead + _masked(key["key"]) + key[0][len(key["key"]) :]
    if column >= key.end():
        return Excerpt(start + shown, len(start), max(len(shown), 1))
    return Excerpt(start + shown, len(lead), len(_masked(key["key"])))


def _masked(text: str) -> str:
    """A long word with a digit in it may be a token of a shape that mj does not know."""
    return _LONG_WORD.sub(
        lambda word: _ELIDED if re.search(r"\d", word[0]) else word[0], Masker().text(text)
    )


def _outline(text: str) -> str:
    """Only the punctuation, which is where most syntax errors lie."""
    return _WORDS.sub(lambda run: run[0] if run[0].strip() in ("", ":", "=") else _ELIDED, text)
