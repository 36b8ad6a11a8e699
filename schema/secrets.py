"""References to secrets, and their resolution."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import PlainValidator, WithJsonSchema

from mj.schema import documents
from mj.schema.diagnostics import Rule, fault
from mj.schema.documents import Source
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


# Among a session's declared variables, so that a plan shows them and an apply approves them.
AWS_GRANT, GITHUB_GRANT = GRANTS = "MJ_AWS_IDENTITY", "MJ_GITHUB_ACCESS"
VariableName = Annotated[
    str,
    must(
        lambda name: name.strip() and not {"=", "\0"} & set(name),
        "is not a variable's name",
        "Use a name that is not blank and has no `=`.",
    ),
    must(
        lambda name: name not in GRANTS,
        "is a name that mj keeps for itself",
        "Remove it. A profile's `aws` table and a target's `github_token` ask for access.",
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
Reference = Annotated[
    FromEnv | FromSecret,
    PlainValidator(_parse_value),
    must(
        lambda value: not isinstance(value, str),
        "is written out",
        'Put it in secrets.toml, and write { from_secret = "NAME" }.',
    ),
    WithJsonSchema({"oneOf": _VALUE_SCHEMA["oneOf"][1:]}),
]


@dataclass(frozen=True)
class Command:
    """Prints a secret, as a password manager does."""

    name: str
    argv: tuple[str, ...] = field(repr=False)
    source: Source = field(repr=False, compare=False)


class Runner(Protocol):
    def check(self, command: Command) -> None:
        """Raises Fault if it must not be run."""

    def run(self, command: Command) -> str: ...


class Secrets:
    """Resolves references. secrets.toml is opened only when one needs it."""

    def __init__(
        self, path: Path, environ: Mapping[str, str], runner: Runner | None = None
    ) -> None:
        """With no `runner`, secrets.toml is never opened."""
        self.path = path
        self.environ = environ
        self._runner = runner

    def command(self, value: Value) -> Command | None:
        """The command that `resolve` would run, so that it can wait until the value is needed."""
        found = self._stored.get(value.name) if isinstance(value, FromSecret) else None
        if not isinstance(found, Command) or not self._runner:
            return None
        self._runner.check(found)
        return found

    def resolve(self, value: Value) -> str | None:
        """The value, or None if it is unset or blank."""
        if isinstance(value, str):
            return value
        if (command := self.command(value)) and self._runner:
            return self._runner.run(command)
        found = (self.environ if isinstance(value, FromEnv) else self._stored).get(value.name, "")
        return found if isinstance(found, str) and found.strip() else None

    @cached_property
    def _stored(self) -> dict[str, str | Command]:
        source = documents.read(self.path, "toml") if self._runner else None
        return {name: _stored_value(source, name) for name in source.value} if source else {}


def _stored_value(source: Source, name: str) -> str | Command:
    match source.value[name]:
        case str(text) if "\0" not in text:
            return text
        case {"command": [str(program), *_] as argv, **rest} if program and not rest:
            if all(isinstance(word, str) and "\0" not in word for word in argv):
                return Command(name, tuple(argv), source)
    cause = f"`{name}` in {source.path.name} is neither a string nor a command"
    remedy = 'Write NAME = "value", or NAME = { command = ["program", "argument"] }.'
    raise fault(Rule.INVALID_VALUE, cause, remedy, source.place(name))
