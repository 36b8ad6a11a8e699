"""Stages the files that instructions and commands mention."""

import os
import re
from pathlib import Path

from mj.renderers.draft import Draft
from mj.schema.desired import Policy

# Code is matched so that it is passed over: a mention inside it is not an import.
_MENTION = re.compile(r"```.*?```|`[^`\n]*`|(?<!\S)@((?:\\ |[^\s#])+)", re.DOTALL)


def stage_home_paths(draft: Draft, variable: str) -> None:
    """Stage what a hook or other command reaches through the home's variable.

    It is followed and not enforced, since the command may write to it.
    """
    # As in ${CODEX_HOME:-${HOME}/.codex}.
    default = r"(?:[^{}]|\{[^{}]*+\})*+"
    pattern = rf"""\$(?:{variable}|\{{{variable}{default}\}})\\?"?/([^\s"'\\;|&)]+)"""
    texts = [source.text for layers in draft.origins.values() for source in layers]
    for text in (*texts, draft.text_of("hooks.json") or ""):
        for path in dict.fromkeys(re.findall(pattern, text)) if variable in text else ():
            if _is_file(draft, draft.home / path):
                draft.refer(path, policy=Policy.FOLLOW)


def stage_mentions(draft: Draft, instruction_files: list[str]) -> None:
    """Stage what instructions pull in with `@path`, and what that pulls in."""
    pending, seen = list(instruction_files), set()
    while pending:
        if (name := pending.pop()) not in seen and name in draft.files:
            seen.add(name)
            pending += _stage_from(draft, name)


def _is_file(draft: Draft, path: Path) -> bool:
    repository = draft.around.repository
    return (
        "\0" not in str(path)
        and (not repository or repository.holds(path))
        and os.path.isfile(path)
    )


def _stage_from(draft: Draft, name: str) -> list[str]:
    folder, mentioned = os.path.dirname(name), []

    def follow(match: re.Match[str]) -> str:
        written = (match[1] or "").replace("\\ ", " ")
        relative = os.path.normpath(os.path.join(folder, written))
        if not written or not any(_is_file(draft, root / relative) for root in draft.roots):
            return match[0]
        mentioned.append(relative)
        path = draft.refer(written, folder) or written
        return match[0] if path == written else "@" + path.replace(" ", "\\ ")

    text = draft.text_of(name) or ""
    if "@" in text and (revised := _MENTION.sub(follow, text)) != text:
        content = revised.encode(errors="surrogateescape")
        draft.files[name] = draft.files[name]._replace(content=content)
    return mentioned
