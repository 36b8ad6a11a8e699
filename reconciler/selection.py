"""Which sessions a command is about: those that are wanted, and those that no longer are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mj.reconciler.sites import session_in
from mj.reconciler.state import HomeId, Recorded
from mj.schema.config import Config, Session
from mj.schema.diagnostics import Diagnostic, Rule, fault, suggest


@dataclass(frozen=True)
class Selection:
    config: Config
    recorded: Mapping[HomeId, Recorded]
    # Ids of sessions, or of `[sessions.*]` tables. With none, all of them.
    names: Sequence[str]
    # A session that `mj new` is making.
    new: Session | None

    def check_names(self) -> None:
        known = {*self.config.top.sessions, *(session.id for session in self._every_wanted())}
        known |= set(map(session_in, self.recorded))
        for name in self.names:
            if name not in known and not self.broken_table(name):
                cause = f"there is no session `{name}`"
                raise fault(Rule.UNKNOWN_NAME, cause, suggest(name, known))

    def wanted(self) -> list[Session]:
        return [found for found in self._every_wanted() if self._selects(found.id, found.group)]

    def unwanted(self) -> list[Recorded]:
        """Homes that are not retired, of sessions that have left the config or been closed."""
        wanted = {session.id for session in self._every_wanted()}
        return [
            row
            for home, row in self.recorded.items()
            for name in [session_in(home)]
            if row.status != "retired" and name not in wanted
            if self._selects(name, _group_of(name) if _group_of(name) in self._groups else None)
        ]

    def broken_table(self, session_id: str) -> tuple[str, str] | None:
        """A session whose table does not load is blocked, and must not be taken for removed."""
        tables = [("sessions", name) for name in (session_id, _group_of(session_id))]
        return next(filter(self.config.broken.__contains__, tables), None)

    def broken_groups(self) -> list[str]:
        selected = set(map(self.broken_table, self.names or self._groups))
        return sorted(table[1] for table in selected if table)

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Those of the config's tables. A command on named sessions hears only of their own."""
        groups = self.broken_groups()
        for (section, name), found in self.config.diagnostics.items():
            if not self.names or (section == "sessions" and name in groups):
                yield from found

    @property
    def _groups(self) -> Mapping[str, object]:
        return self.config.top.sessions

    def _selects(self, session_id: str, group: str | None) -> bool:
        return not self.names or session_id in self.names or group in self.names

    def _every_wanted(self) -> list[Session]:
        made = [
            Session(session_in(home), row.profile, row.target, declared=False)
            for home, row in self.recorded.items()
            if not row.declared and row.status == "active"
            if row.profile in self.config.top.profiles
            if not self.config.session_named(session_in(home))
        ]
        every = [*self.config.sessions.values(), *made, *([self.new] if self.new else [])]
        return list({session.id: session for session in every}.values())


def _group_of(session_id: str) -> str:
    return re.sub(r"-\d+$", "", session_id)
