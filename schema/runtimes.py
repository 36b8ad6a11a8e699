"""What pins a harness: a profile's keys, and `[runtimes.*]` in mj.lock."""

import re
from typing import Annotated, Literal

from pydantic import Field

from mj.schema.validation import Model, Text, must

SECTION = "runtimes"
Role = Literal["harness", "bridge"]
Platforms = Literal["linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64"]

_NAME = r"(@[\w.~-]+/)?\w[\w.~-]*"
EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+([-+][\w.+-]+)?", re.ASCII)
_RELOCK = "Restore mj.lock from git, or run `mj lock`."

# npm would also take a URL, a repository, a file or another package here.
Wanted = Annotated[
    str,
    must(
        re.compile(r"(?!.*\.t(gz|ar))[\w*^~<>=][\w.*^~<>=|+ -]*", re.ASCII | re.I).fullmatch,
        "is not a version",
        'Write an exact version, a range such as "^2.1", or "latest".',
    ),
]


class Download(Model):
    url: Annotated[
        str,
        must(
            re.compile(r"https?://[^\s/@]+(/\S*)?").fullmatch,
            "is not a plain HTTP URL",
            "Start it with `https://`, and leave out any user and password.",
        ),
    ]
    sha256: Annotated[
        str,
        must(
            re.compile(r"[0-9a-fA-F]{64}").fullmatch,
            "is not a SHA-256",
            "Give the 64 hexadecimal digits that `shasum -a 256 FILE` prints.",
        ),
    ]
    program: Text | None = None


class Choice(Model):
    """`[runtimes.PROFILE.ROLE]`: the version that a profile runs."""

    package: str
    version: Annotated[str, must(EXACT_VERSION.fullmatch, "is not an exact version", _RELOCK)]
    # What the profile asked for, if it asked.
    wanted: str | None = None

    @property
    def spec(self) -> str:
        return f"{self.package}@{self.version}"


class Choices(Model):
    harness: Choice | None = None
    bridge: Choice | None = None


class Archive(Model):
    package: Annotated[
        str,
        must(
            re.compile(rf"{_NAME}@{EXACT_VERSION.pattern}", re.ASCII).fullmatch,
            "is not a package at an exact version",
            _RELOCK,
        ),
    ]
    integrity: Annotated[
        str,
        must(re.compile(r"sha512-[A-Za-z0-9+/]{86}==").fullmatch, "is not a SHA-512 hash", _RELOCK),
    ]
    os: list[str] = Field(default_factory=list)
    cpu: list[str] = Field(default_factory=list)
    libc: list[str] = Field(default_factory=list)


_Folder = Annotated[
    str,
    must(
        re.compile(rf"{_NAME}(/node_modules/{_NAME})*", re.ASCII).fullmatch,
        "is not a package's folder",
        _RELOCK,
    ),
]


class Tree(Model):
    """`[runtimes."PACKAGE@VERSION"]`: all that it needs on any platform. Profiles share it."""

    node_modules: dict[_Folder, Archive]
