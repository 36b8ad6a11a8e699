"""`[[acp.servers]]`: agents that speak ACP and have no home for mj to stage."""

from typing import Annotated

from pydantic import Field, SkipValidation

from mj.schema.profiles import PathText
from mj.schema.secrets import Environment
from mj.schema.validation import Model, Text, Word, must

Argument = Annotated[
    str, must(lambda text: "\0" not in text, "holds a NUL character", "Remove the character.")
]


class AcpServer(Model):
    id: Word = Field(description="Its name for `mj run --acp` and `mj models --profile`.")
    command: PathText = Field(description="A path, or a program on PATH. No shell reads it.")
    args: list[Argument] = []
    env: Environment = Field({}, description="Strings, from_env or from_secret.")
    label: Text | None = None
    origin: Text | None = Field(None, description="Mjolnir's; passed over.")


class Acp(Model):
    # The loader validates them one by one, so that a bad one blocks only itself.
    servers: list[SkipValidation[AcpServer]] = []
