"""The session in which this mj was started, and for which it works."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from io import StringIO
from pathlib import Path

lazy from dotenv import dotenv_values

from mj.providers.git import work_tree
from mj.reconciler.host import safe
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.project import Project
from mj.reconciler.selection import Selection
from mj.reconciler.state import HomeId
from mj.renderers import compiler
from mj.renderers.harnesses import harness_for
from mj.renderers.harnesses.seating import seating_for
from mj.renderers.harnesses.seating.base import Caller, Seating
from mj.renderers.harnesses.seating.limits import Limits
from mj.schema import documents
from mj.schema.config import Session
from mj.schema.diagnostics import Fault, Rule, fault
from mj.schema.seats import Access
from mj.schema.values import Table, table_at


def project_folders(cwd: Path) -> list[Path]:
    """From `cwd` up to the top of its repository."""
    top = work_tree(cwd) or cwd
    return [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(top)]


@dataclass(frozen=True)
class Parent:
    project: Project
    session: Session
    home: HomeId

    @classmethod
    def of(cls, project: Project, environ: Mapping[str, str]) -> Parent | None:
        """None outside any of the project's sessions. Raises Fault inside a child."""
        name = environ.get("MJ_SESSION_ID")
        wanted = Selection(project.config, project.state.sessions(), (), None).wanted()
        session = next((session for session in wanted if session.id == name), None)
        if not session or not (profile := project.config.profiles.get(session.profile)):
            return None
        if session.placement.access:
            cause = f"`{session.id}` is a child, and the limit is one level of them"
            raise fault(Rule.LIMIT, cause, "Leave this to the session that started it.")
        return cls(project, session, HomeId(session.id, profile.kind))

    @classmethod
    def required(cls, project: Project, environ: Mapping[str, str]) -> Parent:
        if parent := cls.of(project, environ):
            return parent
        cause = "this is for a harness to start, inside a session of the config"
        raise fault(Rule.REFUSED, cause, "Start the harness with `mj run`.")

    @property
    def seating(self) -> Seating:
        return seating_for(self.home.kind)

    def own_path(self, folder: str, name: object) -> str:
        """Beside the home, where the agent has no business."""
        return f"{self.project.work(self.home)}/{folder}/{digest(b'', ascii(name))[:24]}"

    def busy_path(self, cwd: Path) -> str:
        """Its lease is held while a child is at work in this workspace."""
        return self.own_path("busy", project_folders(cwd)[-1])

    def note_mode(self, call: str, mode: str) -> None:
        safe.make_private_folders(str((path := Path(self.own_path("calls", call))).parent))
        path.write_text(mode, errors="replace")

    def access(self, meta: Table, cwd: Path) -> Access:
        """What it may do unasked as it makes a call. In doubt, it may only read."""
        mode = None
        if call := meta.get(self.seating.call_id or ""):
            with suppress(OSError):
                mode = (path := Path(self.own_path("calls", call))).read_text()
                path.unlink()
        try:
            return self.seating.access(Caller(meta, mode, self._settings(cwd)))
        except Fault:
            return "read"

    def limits(self, cwd: Path) -> Limits:
        folders = project_folders(cwd)
        globs = {g for s in self._settings(cwd) for g in self.seating.unreadable(s, folders)}
        return Limits(sorted(globs), self.seating.guarded_entries)

    @cached_property
    def for_children(self) -> Project:
        """Without the variables that its settings set: its key or URL is not another account's."""
        tables = harness_for(self.home.kind).variable_tables
        own = {name for s in self._staged_settings for key in tables for name in table_at(s, *key)}
        if file := self.seating.variable_file:
            raw = safe.read(self.project.home(self.home), file) or b""
            own.update(dotenv_values(stream=StringIO(raw.decode(errors="replace"))))
        own -= {"PATH", "HOME"}
        environ = {name: value for name, value in self.project.environ.items() if name not in own}
        return replace(self.project, environ=environ)

    def _settings(self, cwd: Path) -> list[Table]:
        found = (
            documents.read(folder / name, "toml" if name.endswith(".toml") else "jsonc")
            for folder in project_folders(cwd)
            for name in self.seating.project_settings
        )
        return [*self._staged_settings, *(source.value for source in found if source)]

    @cached_property
    def _staged_settings(self) -> list[Table]:
        draft = compiler.resolve(self.session.profile, self.project.surroundings())
        root = self.project.home(self.home)
        return [
            documents.parse(safe.read(root, name) or b"", document.syntax, Path(root, name)).value
            for name, document in draft.documents.items()
            if not document.rules.policies.get(())
        ]
