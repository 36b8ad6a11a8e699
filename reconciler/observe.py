"""Reads the staged homes of a plan, with two round trips for each host, side by side."""

from collections.abc import Iterator, Sequence

from mj.reconciler.compiled import Compiled
from mj.reconciler.host import scan
from mj.reconciler.hosts import Host, side_by_side, unwrap
from mj.reconciler.plan import SessionPlan
from mj.reconciler.project import Project
from mj.reconciler.state import Applied

# So that a reply stays well within what one message can hold.
_FILES_A_CALL = 200_000

_Homes = Sequence[tuple[SessionPlan, Compiled]]


def observe(project: Project, homes: _Homes) -> Iterator[scan.Found | OSError]:
    """In the order of `homes`. On this machine, settings files are read only as they are taken."""
    shares: dict[Host, list[tuple[SessionPlan, Compiled]]] = {}
    for home in homes:
        shares.setdefault(project.sites.host(home[0].site), []).append(home)
    layouts: dict[tuple[object, ...], scan.Layout] = {}

    def layout(entry: SessionPlan, compiled: Compiled) -> scan.Layout:
        applied = entry.recorded.applied if entry.recorded else ()
        # Sessions that were applied alike share their lists of files.
        if (alike := (id(compiled), *(id(record.files) for record in applied))) not in layouts:
            layouts[alike] = _layout(compiled, applied)
        return layouts[alike]

    def ask(host: Host) -> Iterator[scan.Found | OSError]:
        there, share = project.sites.path, shares[host]
        try:
            asked = [
                (there(project.home(entry.home)), there(project.work(entry.home)), layout(entry, c))
                for entry, c in share
            ]
            found = _scan(host, asked, project.sites.key(host))
        except OSError as error:
            return iter([error] * len(share))
        wanted = [(a[0], list(c.desired.documents)) for a, (_, c) in zip(asked, share, strict=True)]
        documents = host.each(scan.read_documents, wanted)
        return map(_with_documents, found, wanted, documents, strict=True)

    answers = side_by_side(ask, shares)
    return (next(answers[project.sites.host(entry.site)]) for entry, _ in homes)


def _scan(
    host: Host, homes: list[tuple[str, str, scan.Layout]], key: bytes
) -> list[scan.Found | str]:
    largest = max(len(layout["files"]) for _, _, layout in homes)
    size = len(homes) if host.is_local else 1 + _FILES_A_CALL // (largest + 1)
    calls = [(homes[start : start + size], key) for start in range(0, len(homes), size)]
    found = [one for some in host.each(scan.scan_all, calls) for one in unwrap(some)]
    return host.as_many(found, homes)


def _with_documents(
    found: scan.Found | str, asked: tuple[str, list[str]], documents: dict[str, bytes] | OSError
) -> scan.Found | OSError:
    if isinstance(found, str):
        return OSError(0, found)
    if isinstance(documents, OSError):
        return documents
    return {**found, "documents": {path: documents[path] for path in asked[1] if path in documents}}


def _layout(compiled: Compiled, applied: Sequence[Applied]) -> scan.Layout:
    others = set(compiled.desired.documents)
    for record in applied:
        others |= record.files.keys() - compiled.owned.keys()
    return {
        "files": others.union(compiled.owned),
        "folders": compiled.folders | scan.folders_above(others) | {*compiled.harness.mirrored},
        "untouched": set(compiled.harness.own_folders),
    }
