"""Hides what may be a secret before it is shown."""

import re
from collections.abc import Iterable
from typing import Any

from mj.schema.values import Location, strings_in

MASK = "(sensitive)"

_NAME = r"api[_-]?key|token(?!s|_limit|_budget)|secret|passw(?:or)?d|passphrase|credential|bearer"
_CREDENTIAL_NAME = re.compile(
    rf"(?i:{_NAME}|authorization|cookie|(?:^|[_.-])(?:key|pat|pass|pwd?|auth)$)|[a-z]Key$"
)
# These name a variable or a store; they hold no secret themselves.
_POINTERS = re.compile(r"(?i)^env_key$|_env_var$|_store$")
_SECRET_TABLES = {"env", "environment", "headers", "http_headers", "custom_headers", "set"}
_SECRET_TABLES |= {"query_params", "httpheaders", "secrets", "credentials", "tokens", "passwords"}

# These are left for `re` to compile at their first use, which most commands never come to.
_TOKEN_SHAPE = (
    r"\b(?:(?:sk|pk|rk|xai|gsk|hf|npm|glpat|gh[pousr]|github_pat|xox[a-z])[-_][\w-]{8,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|[0-9a-f]{32}\.\w{16}"
    r"|eyJ(?:[\w-]{8,}+\.[\w.-]+|[\w-]{200,}))"
    r"|^[A-Za-z0-9+/]{60,}={0,2}$"
)
_SITE = r"https?://[\w.-]+(:\d+)?(?=$|[/?#])"
_ADDRESS_NAME = r"(?i)url|host|endpoint|proxy"
_URL = r"://[^\s\"'`)>]{1,4000}"
# As in the address of a webhook, or of many a hosted MCP server.
_PATH_TOKEN = r"(?<=\w/)(?=[\w=-]*\d)(?=[\w=-]*[A-Z]|[0-9a-f-]+(?![\w=-]))[\w=-]{24,}"
_URL_USER = r"(?<=://)([^\s/]{1,2000})(@[\w.-]*)"
_URL_QUERY = r"(://[^\s?#]{1,2000}[?#])[^\s\"'`)>]+"
_ASSIGNED = rf"""(?ix)(
        (?:{_NAME}|authorization|cookie|[_-](?:key|pat|pass|pwd?|auth)\b)
        [\w-]{{0,40}}["']?[ \t]{{0,9}}[:=][ \t]{{0,9}}
        (?:(?:bearer|basic|token)[ \t])?
      | --[\w-]{{0,40}}(?:{_NAME}|key)[ \t] | \bbearer[ \t]
    )(?:"[^"]*"|'[^']*'|[^\s"']+)"""
# A header, a variable or a user's password, given as an option of a command.
_OPTION = r"""(?x)((?<![\w-])(?:
        (?:-H|--header)[ =]?(?=["']?[\w-]{1,80}:) | (?:-e|--env)[ =]?["']?\w{1,80}=
      | (?:-u|--user)[ =]["']?[\w.@-]{1,80}:
    ))(?:"[^"]*"|'[^']*'|[\w-]{1,80}:[ ][^\s"']+|[^\s"']+)"""
_VARIABLE = r"""^(\s*(?:export \w+=|[A-Z][A-Z0-9]*_[A-Z0-9_]+["']?\s*[:=]\s*))\S.*"""


def _mask_users(text: str) -> str:
    """After `?`, `#` or a backslash, what looks like the host is not where the URL leads."""
    return re.sub(_URL_USER, lambda at: MASK + ("" if set(at[1]) & set("?#\\") else at[2]), text)


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _POINTERS.search(name)


def is_secret_key(key: Location) -> bool:
    names = [part for part in key if isinstance(part, str)]
    return any(name.lower() in _SECRET_TABLES for name in names) or any(
        map(is_credential_name, names[-1:])
    )


def secrets_in(value: Any) -> set[str]:
    """The strings of a settings value that lie under a credential's name."""
    return {
        text
        for key, text in strings_in(value)
        if key and isinstance(key[-1], str) and is_credential_name(key[-1])
    }


class Masker:
    """Masks by name and by shape, and also the `known` secrets wherever they stand."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        # A diff shows a secret of several lines one line at a time.
        parts = {part for text in known for part in (text, *map(str.strip, text.splitlines()))}
        self._known = sorted((part for part in parts if len(part) >= 6), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        text = re.sub(_URL_QUERY, rf"\1{MASK}", _mask_users(text))
        text = re.sub(_URL, lambda url: re.sub(_PATH_TOKEN, MASK, url[0]), text)
        text = re.sub(_ASSIGNED, rf"\1{MASK}", re.sub(_TOKEN_SHAPE, MASK, text))
        return re.sub(_OPTION, rf"\1{MASK}", text)

    def line(self, line: str) -> str:
        """A line of a script or of front matter, where any variable may hold a secret."""
        return re.sub(_VARIABLE, rf"\1{MASK}", self.text(line))

    def value(self, key: Location, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.value((*key, name), item) for name, item in value.items()}
        if isinstance(value, list):
            return [
                MASK if _announces_secret(previous) else self.value(key, item)
                for previous, item in zip([None, *value], value, strict=False)
            ]
        if value is None or isinstance(value, bool):
            return value
        if is_secret_key(key):
            # Whoever approves a new URL has to see where it leads.
            url = _mask_users(str(value)).replace(f"://{MASK}@", "://")
            site = re.match(_SITE, url)
            is_address = re.search(_ADDRESS_NAME, str(key[-1]))
            if site and is_address:
                return self.text(site[0]) + (f"/{MASK}" if url[site.end() :].strip("/") else "")
            return MASK
        return value if isinstance(value, int | float) else self.text(str(value))


def _announces_secret(argument: Any) -> bool:
    """Whether the next word of a command line is a credential, as after `--api-key`."""
    if not isinstance(argument, str) or not argument.startswith("-") or "=" in argument:
        return False
    return argument in ("-H", "--header", "-e", "--env", "-p", "-u") or is_credential_name(argument)
