"""What pins a harness: a profile's keys, and `[runtimes.*]` in mj.lock."""

import re
from typing import Annotated, Literal

from mj.schema.validation import Model, Text, must, must_match

SECTION = "runtimes"
Role = Literal["harness", "bridge"]
Platforms = Literal["linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64"]

_NAME = r"(@[\w.~-]+/)?\w[\w.~-]*"
EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+([-+][\w.+-]+)?", re.ASCII)
_RELOCK = "Restore mj.lock from git, or run `mj lock`."

# npm would also take a URL, a repository, a file or another package here.
Wanted = Annotated[
    str,
    must_match(
        r"(?ai)(?!.*\.t(gz|ar))[\w*^~<>=][\w.*^~<>=|+ -]*",
        "is not a version",
        'Write an exact version, a range such as "^2.1", or "latest".',
    ),
]


class Download(Model):
    url: Annotated[
        str,
        must_match(
            r"https?://[^\s/@]+(/\S*)?",
            "is not a plain HTTP URL",
            "Start it with `https://`, and leave out any user and password.",
        ),
    ]
    sha256: Annotated[
        str,
        must_match(
            r"[0-9a-fA-F]{64}",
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
        must_match(
            rf"(?a){_NAME}@{EXACT_VERSION.pattern}",
            "is not a package at an exact version",
            _RELOCK,
        ),
    ]
    integrity: Annotated[
        str,
        must_match(r"sha512-[A-Za-z0-9+/]{86}==", "is not a SHA-512 hash", _RELOCK),
    ]
    os: list[str] = []
    cpu: list[str] = []
    libc: list[str] = []


_Folder = Annotated[
    str,
    must_match(
        rf"(?a){_NAME}(/node_modules/{_NAME})*",
        "is not a package's folder",
        _RELOCK,
    ),
]


class Tree(Model):
    """`[runtimes."PACKAGE@VERSION"]`: all that it needs on any platform. Profiles share it."""

    node_modules: dict[_Folder, Archive]
