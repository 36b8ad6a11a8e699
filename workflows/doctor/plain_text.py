"""Tells a secret that is written out from a reference to one, and from ordinary text.

Masking may err towards hiding. These rules fail builds, so they err the other way.
"""

import re
from collections.abc import Iterator
from typing import Any

from mj.schema.masking import is_credential_name
from mj.schema.values import Location, lookup, strings_in

# An unbroken run tells a token from a name such as sk-learn-pipeline-v2.
_TOKEN = re.compile(
    r"sk-(?=[\w-]{0,200}\d)(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]{20,}"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{20,}"
    r"|xai-\w{30,}|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}"
    r"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s+\w"
)
_LITERAL = r"""[^\s"'$<{(@&%]"""
_NAME = r"(?i:api[_-]?key|token|secret|password)"
# In a URL, a header, a command's option, or a script's variable.
_EMBEDDED = re.compile(
    rf"://[\w.-]{{1,80}}:{_LITERAL}{{4,200}}@|[?&](?:\w{{0,20}}{_NAME}|key)={_LITERAL}{{8,}}"
    rf"|Bearer {_LITERAL}{{12,}}|--[\w-]{{0,20}}{_NAME}[= ]{_LITERAL}{{12,}}"
    rf"""|_(?:API_KEY|TOKEN|SECRET|PASSWORD)=["']?(?![~/.]){_LITERAL}{{12,}}"""
)
_SAMPLE = re.compile(r"(?i)example|xxxxxx|your[_-]|placeholder|:pass(word)?@")
_NO_SECRET = re.compile(
    r"^(\s*|\d+|true|false|https?://[^@?]*|\S*\.(json|pem|txt|toml|ya?ml))$"
    r"|^(~|\.{0,2}/)|\$[{A-Za-z_]|\{(env|file):"
)
_NAMES_A_SECRET = re.compile(r"(?i)(key|token|secret|password|credentials?|auth(orization)?)$")
_NAMES_A_VARIABLE = {"env_key", "env_http_headers", "from_env", "from_secret"}


def tokens_in(text: str) -> Iterator[int]:
    """Where a key or token of a known shape starts."""
    for match in _TOKEN.finditer(text):
        inside_a_word = re.match(r"[\w-]", text[max(match.start() - 1, 0) : match.start()])
        if not inside_a_word and not _SAMPLE.search(match[0]):
            yield match.start()


def embedded_in(text: str) -> Iterator[int]:
    return (match.start() for match in _EMBEDDED.finditer(text) if not _SAMPLE.search(match[0]))


def in_settings(settings: Any, *, variables: bool = False) -> Iterator[Location]:
    """The keys that hold a secret. Among `variables`, a credential's word may stand anywhere."""
    for key, value in strings_in(settings):
        if _NAMES_A_VARIABLE.intersection(key):
            continue
        name = key[-1]
        if isinstance(name, int):
            before = str(lookup(settings, *key[:-1], name - 1))
            name = before if before.startswith("--") and not value.startswith("-") else ""
        named = is_credential_name(name) and (variables or _NAMES_A_SECRET.search(name))
        if (named and not _NO_SECRET.search(value)) or list(embedded_in(value)):
            yield key


def is_dotenv(path: str) -> bool:
    return bool(re.search(r"(^|/)\.envrc$|\.env(\.(?!example|sample|template|dist)\w+)?$", path))


def in_dotenv(text: str) -> Iterator[int]:
    for match in re.finditer(r"\b(\w++)[ \t]*+=[ \t]*[\"']?([^\n\"']*)", text):
        if is_credential_name(match[1]) and not _NO_SECRET.search(match[2]):
            yield match.start(2)
