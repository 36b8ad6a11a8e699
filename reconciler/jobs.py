"""Turns a session's changes into the swaps that the host carries out."""

import os
from collections.abc import Iterator

from mj.reconciler.host.build import Job, Swap
from mj.reconciler.host.fingerprints import digest
from mj.reconciler.host.scan import FOREIGN
from mj.reconciler.plan import Change, SessionPlan
from mj.reconciler.project import Project
from mj.schema import documents

_Files = dict[str, tuple[str, int]]


class JobMaker:
    def __init__(self, project: Project, moment: str, key: bytes) -> None:
        """For the hosts that fingerprint files with `key`."""
        self._project, self._key = project, key
        self._moment = moment
        # The bytes or the source path behind each fingerprint that a job names.
        self.contents: dict[str, bytes | str] = {}
        self._profiles: dict[int, _Files] = {}
        self._dumped: dict[int, tuple[Change, str]] = {}

    def job(self, entry: SessionPlan) -> Job:
        assert entry.compiled
        settings = entry.compiled.desired.documents
        edited = [change for change in entry.changes if change.path in settings]
        files = self._plain_files(entry) | {
            change.path: (self._dump(change, settings[change.path].syntax), 0o600)
            for change in edited
            if change.value is not None
        }
        ours: dict[str, list[str]] = {}
        swaps = [Swap(path="", files=files, kept=[])]
        if entry.exists:
            swaps = list(self._swaps(entry, files))
            swapped = tuple(f"{swap['path']}/" for swap in swaps)
            written = [record.files for record in entry.recorded.applied] if entry.recorded else []
            for record in (*written, entry.compiled.owned):
                for path, fingerprint in record.items():
                    if f"{path}/".startswith(swapped):
                        ours.setdefault(path, []).append(fingerprint)
            ours |= {c.path: [c.before] for c in edited if c.before and not c.displaces}
        project, there = self._project, self._project.sites.path
        return {
            "home": there(project.home(entry.home)),
            "work": there(project.work(entry.home)),
            "aside": f"{there(project.aside(entry.home))}/{self._moment}",
            "swaps": swaps,
            "ours": ours,
            "expected": {c.path: c.before or "" for c in edited if c.before != FOREIGN},
            "locks": [
                (lock.path, lock.stale_after) for c in edited if (lock := settings[c.path].lock)
            ],
            "untouched": list(entry.compiled.harness.own_folders),
        }

    def _plain_files(self, entry: SessionPlan) -> _Files:
        assert entry.compiled
        if (alike := id(entry.compiled)) not in self._profiles:
            files = self._profiles[alike] = {}
            for path, fingerprint in entry.compiled.fingerprints.items():
                file = entry.compiled.desired.files[path]
                self.contents.setdefault(fingerprint, file.content)
                files[path] = fingerprint, file.mode
        return self._profiles[alike]

    def _dump(self, change: Change, syntax: documents.Syntax) -> str:
        # Sessions that are alike share their Change, and tomlkit is slow.
        if id(change) not in self._dumped:
            content = documents.dump(change.value or {}, syntax, change.like)
            fingerprint = digest(self._key, content)
            self.contents[fingerprint] = content
            self._dumped[id(change)] = change, fingerprint
        return self._dumped[id(change)][1]

    def _swaps(self, entry: SessionPlan, files: _Files) -> Iterator[Swap]:
        assert entry.compiled
        trees: dict[str, list[Change]] = {}
        # Removals go first, since a folder may take a removed file's place.
        for change in sorted(entry.changes, key=lambda change: change.action != "delete"):
            if (top := change.path.partition("/")[0]) in entry.compiled.harness.mirrored:
                trees.setdefault(top, []).append(change)
            elif change.action == "delete":
                yield Swap(path=change.path, files={}, kept=[])
            else:
                yield Swap(path=change.path, files={change.path: files[change.path]}, kept=[])
        for changed in trees.values():
            root = _swap_root(changed, files)
            inside = _below(root, files)
            kept = inside.keys() - {change.path for change in changed}
            yield Swap(path=root, files=inside, kept=sorted(kept))


def _swap_root(changes: list[Change], files: _Files) -> str:
    """The smallest entry that holds the changes. A folder comes and goes with its only content."""
    root = os.path.commonpath([change.path for change in changes])
    if all(change.action != "update" for change in changes):
        count = len(_below(root, files))
        while "/" in (parent := os.path.dirname(root)) and len(_below(parent, files)) == count:
            root = parent
    return root


def _below(root: str, files: _Files) -> _Files:
    inside = f"{root}/"
    return {path: file for path, file in files.items() if path == root or path.startswith(inside)}
