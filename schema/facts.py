"""What the compiler needs from outside its sources, and what was found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from mj.schema.diagnostics import Place
from mj.schema.values import Table

CATALOG_FILE = "models.json"


class Network(Enum):
    AS_NEEDED = auto()
    # As needed, but a profile's key goes to no other URL than it has been sent to before.
    FAMILIAR = auto()
    OFFLINE = auto()
    REFRESH = auto()


@dataclass(frozen=True)
class CatalogRequest:
    url: str = field(repr=False)
    # Called only for a fetch, since a key may have to come from a password manager.
    find_headers: Callable[[], dict[str, str]] = field(compare=False)
    # Where the provider's URL is written.
    place: Callable[[], Place | None] = field(compare=False)

    @cached_property
    def headers(self) -> dict[str, str]:
        return self.find_headers()


@dataclass
class Needs:
    catalog: CatalogRequest | None = None
    codex_prompt: bool = False
    login_database: Path | None = None


@dataclass
class Facts:
    # The provider's reply. None if it serves no list of models.
    catalog: Table | None = None
    unfamiliar_provider: bool = False
    codex_prompt: str | None = None
    # The integration of each login in the database, by id, and the migrations it has been through.
    login_rows: dict[str, str] = field(default_factory=dict)
    migrations: frozenset[str] = frozenset()
