"""Gets the content of an apply to another host: each piece once, and only if the host lacks it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from mj.reconciler.host.build import Contents, Job
from mj.reconciler.host.staging import Staging
from mj.reconciler.hosts import Host
from mj.reconciler.project import Project
from mj.reconciler.sites import site_of
from mj.reconciler.state import Recorded

# Every host's batch is in memory at once.
_BYTES_A_CALL = 2 << 20
# A file may have drifted in one home, so it is looked for in a few.
_PLACES = 3


def deliver(
    project: Project,
    host: Host,
    staging: Staging,
    jobs: list[Job],
    contents: Contents,
    rows: Iterable[Recorded],
) -> None:
    """`rows` say what mj has put in the homes of any host."""
    places: dict[str, list[tuple[str, str]]] = {
        fingerprint: []
        for job in jobs
        for swap in job["swaps"]
        for fingerprint, _ in swap["files"].values()
    }
    for row in rows:
        if project.sites.host(site_of(row.id)) is host:
            home = project.sites.path(project.home(row.id))
            for path, fingerprint in row.applied[0].files.items():
                if fingerprint in places and len(places[fingerprint]) < _PLACES:
                    places[fingerprint].append((home, path))
    # The host gets nothing that it is not meant to hold, whatever it asks for.
    missing = places.keys() & host.call(Staging.stock, staging, places)
    batch, size = [], 0
    for fingerprint, piece in _pieces(contents, missing):
        batch.append((fingerprint, piece))
        if (size := size + len(piece or b"")) >= _BYTES_A_CALL:
            host.call(Staging.receive, staging, batch)
            batch, size = [], 0
    if batch:
        host.call(Staging.receive, staging, batch)


def _pieces(contents: Contents, fingerprints: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
    for fingerprint in fingerprints:
        # A source that has changed is left unfinished, which fails just the homes that need it.
        with suppress(OSError):
            yield from ((fingerprint, piece) for piece in contents.pieces(fingerprint))
            yield fingerprint, None
