"""The source line of a diagnostic, cut down to what cannot be a secret.

A line at fault is one that mj may not understand, so a value is shown only if it is known to be
harmless, and not merely because nothing marks it as a secret.
"""

import re
from dataclasses import dataclass

from mj.schema.diagnostics import Diagnostic, Rule
from mj.schema.locations import SECRETS_FILE
from mj.schema.masking import Masker, is_credential_name

_KEY = re.compile(r"""(?P<key>(?:[\w.-]{1,64}|"[\w ./*-]{1,64}"){1,8})(?:\s*=(?!=|$)|\s*:)\s*""")
_HEADER = re.compile(r"""\[\[?[\w ."'-]{1,200}\]?\]?$|---$""")
_HARMLESS_VALUE = re.compile(
    r"""("?(true|false|-?\d{1,5})"?|[\[{]|\{ *from_(env|secret) *= *"\w+" *\}),?$"""
)
_HARMLESS_KEYS = re.compile(
    r"kind|home|files|profile|default_profile|target|machine|project|requires_mj|codex_profile"
    r"|wire_api|name|slug|description|\w*model\w*|\w+_(file|mode|policy)|visibility|shell_type"
)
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
    if _HEADER.match(line, indent):
        text = Masker().text(line[indent:])
        return Excerpt(text, 0, len(text))
    # In a file that parses, the column is that of a key, wherever on the line it stands.
    at = column if found.rule is not Rule.SYNTAX and _KEY.match(line, column) else indent
    if not (key := _KEY.match(line, at)):
        return Excerpt(_ELIDED, 0, len(_ELIDED))
    lead = f"{_ELIDED} " if at > indent else ""
    name, value = key["key"].replace('"', "").rpartition(".")[2], line[key.end() :]
    secret = found.place.file.name == SECRETS_FILE or is_credential_name(name)
    secret |= found.rule in (Rule.PLAIN_SECRET, Rule.TRACKED_SECRET)
    alone = re.fullmatch(r'"[^"]*",?|[^"#{}]*', value) and found.rule is not Rule.SYNTAX
    harmless = _HARMLESS_VALUE.match(value) or (alone and _HARMLESS_KEYS.fullmatch(name))
    shown = Masker().text(value)[:_WIDTH] if harmless and not secret else _ELIDED
    start = lead + Masker().text(key["key"]) + key[0][len(key["key"]) :]
    if column >= key.end():
        return Excerpt(start + shown, len(start), max(len(shown), 1))
    return Excerpt(start + shown, len(lead), len(key["key"]))
