"""References to secrets, and their resolution."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from mj.schema import documents
from mj.schema.diagnostics import Rule, fault
from mj.schema.validation import invalid, must
from mj.schema.values import lookup


@dataclass(frozen=True)
class FromEnv:
    name: str


@dataclass(frozen=True)
class FromSecret:
    name: str


Value = str | FromEnv | FromSecret


# Many letters and digits in a row, in lower case too, which no one's name for a secret has.
_PASTED_KEY = re.compile(r"(?=[A-Za-z]*\d)(?=[A-Z0-9]*[a-z])[A-Za-z0-9]{16}|^(sk-|A[KS]IA\w{16}$)")


def _parse_value(written: Any) -> Value:
    if any(_PASTED_KEY.search(str(lookup(written, form))) for form in ("from_env", "from_secret")):
        raise invalid(
            "refers to something that looks like a key", "Give its name, not the key itself."
        )
    match written:
        case str() if "\0" not in written:
            return written
        case {"from_env": str(name), **rest} if name.strip() and not rest:
            return FromEnv(name)
        case {"from_secret": str(name), **rest} if name.strip() and not rest:
            return FromSecret(name)
    raise invalid(
        "is neither a string nor one reference",
        'Write "text", { from_env = "NAME" } or { from_secret = "NAME" }.',
    )


VariableName = Annotated[
    str,
    must(
        lambda name: name.strip() and not {"=", "\0"} & set(name),
        "is not a variable's name",
        "Use a name that is not blank and has no `=`.",
    ),
]
_VALUE_SCHEMA = {
    "oneOf": [
        {"type": "string"},
        *(
            {
                "type": "object",
                "properties": {key: {"type": "string", "pattern": r"\S"}},
                "required": [key],
                "additionalProperties": False,
            }
            for key in ("from_env", "from_secret")
        ),
    ]
}
Environment = dict[
    VariableName, Annotated[Value, PlainValidator(_parse_value), WithJsonSchema(_VALUE_SCHEMA)]
]


class Secrets:
    """Resolves references. secrets.toml is opened only when one needs it."""

    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self.path = path
        self.environ = environ

    @classmethod
    def none(cls, path: Path) -> "Secrets":
        """Resolves nothing, and opens nothing."""
        secrets = cls(path, {})
        secrets._stored = {}
        return secrets

    def resolve(self, value: Value) -> str | None:
        """The value, or None if it is unset or blank."""
        if isinstance(value, str):
            return value
        found = (self.environ if isinstance(value, FromEnv) else self._stored).get(value.name, "")
        return found if found.strip() else None

    @cached_property
    def _stored(self) -> dict[str, str]:
        source = documents.read(self.path, "toml")
        if source is None:
            return {}
        for name, value in source.value.items():
            if not isinstance(value, str) or "\0" in value:
                cause = f"`{name}` in {self.path.name} is not a string"
                remedy = 'Write every secret as NAME = "value", with no tables.'
                raise fault(Rule.INVALID_VALUE, cause, remedy, source.place(name))
        return source.value
