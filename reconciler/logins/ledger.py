"""What mj remembers of one login, across all projects. It holds keyed digests, never a token."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from mj.reconciler.host import safe
from mj.schema.diagnostics import Place, Rule, fault
from mj.schema.logins import Slot

FORMAT = 1
# Months of rotations, even for a token that lasts minutes.
_REMEMBERED = 5000


@dataclass
class Copy:
    # The generation that the copy held when mj last synced it, and that one's account.
    synced: str | None = None
    account: str | None = None
    # The profile's `account` pattern.
    allows: str | None = None
    conflict: bool = False
    # Whether the home had this login selected, among several, when mj last synced the copy.
    selected: bool = True
    # On a site: the refresh token that mj last sent there, or was about to.
    offered: str | None = None


@dataclass
class Ledger:
    slot: Slot
    # The generation in force, its refresh token and its account.
    current: str | None = None
    token: str | None = None
    account: str | None = None
    # Whether the home has ever held a login. Only then is an empty home a logout.
    housed: bool = False
    # Every generation that has been in force, and the generations and tokens that were replaced.
    seen: list[str] = field(default_factory=list)
    spent: list[str] = field(default_factory=list)
    # By the address of the staged home.
    copies: dict[str, Copy] = field(default_factory=dict)
    # Why the generation in force may no longer work.
    suspect: str | None = None
    # A refresh token that mj sent, or was about to, and that must not be sent again.
    sent: str | None = None
    rejected: bool = False
    renewed_at: float = 0
    retry_at: float = 0

    def encode(self) -> bytes:
        trimmed = {"seen": self.seen[-_REMEMBERED:], "spent": self.spent[-_REMEMBERED:]}
        return json.dumps({"format": FORMAT, **vars(self), **trimmed}, default=vars).encode()


class Shelf:
    """The folder of ledgers."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def names(self) -> list[str]:
        files = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        return sorted(name.removesuffix(".json") for name in files if name.endswith(".json"))

    def lock_path(self, name: str) -> str:
        return f"{self.folder}/{name}.lock"

    def load(self, name: str) -> Ledger | None:
        if (raw := safe.read(self.folder, f"{name}.json")) is None:
            return None
        try:
            stored = json.loads(raw)
            if stored.pop("format") == FORMAT:
                copies = {home: Copy(**copy) for home, copy in stored["copies"].items()}
                return Ledger(**stored | {"slot": Slot(**stored["slot"]), "copies": copies})
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            pass
        cause = "mj's record of a login is damaged, or comes from a newer mj"
        remedy = "Upgrade mj, or move the file away. It holds no login itself."
        raise fault(Rule.STATE_UNREADABLE, cause, remedy, Place(Path(self.folder, f"{name}.json")))

    def save(self, name: str, ledger: Ledger) -> None:
        if (encoded := ledger.encode()) != safe.read(self.folder, f"{name}.json"):
            safe.replace(self.folder, f"{name}.json", encoded)
