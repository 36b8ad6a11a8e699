"""Turns what a harness has written into the config's own terms, with references for secrets."""

import json
import re
from typing import Any

from mj.renderers.server_forms import ServerForm
from mj.schema.masking import Masker, is_credential_name
from mj.schema.values import Table, lookup, not_json

# Words and small numbers, as in a region, a level or a path. Anything else may be a secret.
_PLAIN = re.compile(r"[~/.]*(?:(?:[A-Za-z]{1,12}|\d{1,5})(?:[-_./: ,]++|$))*+")
_REFERENCE = re.compile(r"\$\{(\w+)\}|\{env:(\w+)\}")


class Vault:
    """Collects the secrets that are to go into secrets.toml."""

    def __init__(self, stored: Table) -> None:
        self._stored = stored
        self.new: dict[str, str] = {}

    def value(self, name: str, text: Any, owner: str = "", *, is_secret: bool = False) -> Any:
        if isinstance(text, dict | list):
            raise Unfit(f"its `{Masker().text(name)}` is not text")
        text = str(text)
        if found := _REFERENCE.fullmatch(text):
            return {"from_env": found[1] or found[2]}
        longest = 200 if text.startswith(("/", "~/")) else 12
        is_plain = len(text) <= longest and _PLAIN.fullmatch(text) and Masker().text(text) == text
        is_plain = is_plain or re.fullmatch(r"https?://[A-Za-z.-]+(:\d+)?/?", text)
        if _REFERENCE.search(text):
            raise Unfit("it has a variable inside a longer value")
        if not text.strip() or (is_plain and not is_secret and not is_credential_name(name)):
            return text
        stem = re.sub(r"\W", "_", f"{owner}_{name}" if owner else name, flags=re.ASCII).upper()
        known, chosen, number = self._stored | self.new, stem, 1
        while known.get(chosen, text) != text:
            chosen = f"{stem}_{(number := number + 1)}"
        if chosen not in known:
            self.new[chosen] = text
        return {"from_secret": chosen}


class Unfit(Exception):
    """Says why something has to stay in its session."""


def declaration(name: str, written: Table, form: ServerForm, kind: str, vault: Vault) -> Table:
    """The `[mcp_servers.NAME]` table for a server in the harness's own form."""
    rest = {k: v for k, v in written.items() if v not in (form.stdio.get(k), form.http.get(k))}
    table: Table = {}

    def take(field: str | None, shape: type) -> Any:
        if not isinstance(value := rest.pop(field or "", None) or shape(), shape):
            raise Unfit(f"its `{field}` is not {'an array' if shape is list else 'a table'}")
        return value

    if command := rest.pop("command", None):
        words = command if isinstance(command, list) else [command, *take("args", list)]
        given = take(form.environment, dict)
        environment = {key: vault.value(key, text, name) for key, text in given.items()}
        environment |= {str(key): {"from_env": key} for key in take(form.forwarded_variables, list)}
        referring = [key for key, value in environment.items() if isinstance(value, dict)]
        if not form.reference and not all(
            key.isascii() and key.isidentifier() for key in referring
        ):
            raise Unfit("it needs a reference in a variable whose name no shell takes")
        table = {"command": words[0], "args": words[1:], "environment": environment}
    else:
        table["url"], headers = rest.pop("url", None), {}
        for key, text in take(form.headers, dict).items():
            if key.lower() == "authorization" and str(text).startswith("Bearer "):
                table["bearer_token"] = vault.value("token", text[7:], name, is_secret=True)
            else:
                headers[key] = vault.value(key, text, name)
        named = take(form.header_variables, dict)
        table["headers"] = headers | {
            key: {"from_env": variable} for key, variable in named.items()
        }
        if variable := rest.pop(form.bearer_variable or "", None):
            table["bearer_token"] = {"from_env": variable}
    table[kind] = {key: value for key, value in rest.items() if value not in (None, [], {})}
    for key in ("command", "args", "url", kind):
        require_public((key,), lookup(table, key))
    return {key: value for key, value in table.items() if value}


def require_public(key: tuple[str, ...], value: Any) -> None:
    if Masker().value(key, value) != value:
        raise Unfit(f"its `{key[-1]}` seems to hold a secret, and no reference can stand there")


def require_toml(value: Table) -> None:
    """JSON has null, and JavaScript writes half a character freely. No variable can hold a NUL."""
    if list(not_json(value)) or re.search(
        r"\\u0000|[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)
    ):
        raise Unfit("it holds a value that the config cannot")
