"""What the compiler needs from outside its sources, and what was found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from mj.schema.diagnostics import Place
from mj.schema.values import Table


class Network(Enum):
    AS_NEEDED = auto()
    # As needed, but a profile's key goes to no other URL than it has been sent to before.
    FAMILIAR = auto()
    OFFLINE = auto()
    REFRESH = auto()


@dataclass(frozen=True)
class CatalogRequest:
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    # Where the provider's URL is written.
    place: Callable[[], Place | None] = field(compare=False)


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
