"""Copies conversations between two homes, on any hosts, without ever losing a line of either."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mj.reconciler.host import conversations
from mj.reconciler.hosts import Host, unwrap

_BYTES_A_CALL = 8 << 20

# By path inside the folder: the size and the modification time.
_Listing = dict[str, tuple[int, int]]


class Folder(NamedTuple):
    host: Host
    # No link below it is followed.
    root: str
    name: str

    def each[Result](
        self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
    ) -> list[Result]:
        """Each call starts with a path inside the folder."""
        whole = [(self.root, f"{self.name}/{inner}", *rest) for inner, *rest in calls]
        return [unwrap(result) for result in self.host.each(function, whole)]

    def listing(self) -> _Listing:
        found = self.host.call(conversations.listing, self.root, self.name)
        # They become paths on the other machine.
        if any("\0" in inner or {"", ".", ".."} & {*inner.split("/")} for inner in found):
            raise OSError(
                errno.EINVAL, "it lists a path outside itself", self.host.shown(self.root)
            )
        return found


def copy_conversations(
    source: Folder, target: Folder, summaries: Sequence[str] = ()
) -> tuple[int, list[str]]:
    """A file is replaced only by one that continues it, or one of the `summaries` by a newer one.

    Returns how many were copied, and the paths of those that have gone separate ways.
    """
    theirs, ours = source.listing(), target.listing()
    new = [inner for inner in theirs if inner not in ours]
    taken = target.each(conversations.is_taken, [(inner,) for inner in new])
    diverged = [inner for inner, is_taken in zip(new, taken, strict=True) if is_taken]
    ahead = [inner for inner, is_taken in zip(new, taken, strict=True) if not is_taken]

    shared = [inner for inner in theirs if inner in ours]
    logs = [inner for inner in shared if os.path.basename(inner) not in summaries]
    starts = [(inner, min(theirs[inner][0], ours[inner][0])) for inner in logs]
    digests = (end.each(conversations.digest_of_start, starts) for end in (source, target))
    for inner, one, other in zip(logs, *digests, strict=True):
        if one != other:
            diverged.append(inner)
        elif theirs[inner][0] > ours[inner][0]:
            ahead.append(inner)
    for inner in set(shared).difference(logs):
        in_step = not any(other.startswith(f"{os.path.dirname(inner)}/") for other in diverged)
        ahead += [inner] if in_step and theirs[inner][1] > ours[inner][1] else []

    # A summary must never be ahead of what it sums up.
    ahead.sort(key=lambda inner: os.path.basename(inner) in summaries)
    for batch in _batches({inner: theirs[inner] for inner in ahead}):
        pieces = source.each(conversations.read_piece, [piece[:3] for piece in batch])
        written = []
        for (inner, offset, length, modified), data in zip(batch, pieces, strict=True):
            if len(data) != length:
                raise OSError(errno.EAGAIN, "it changed while it was being copied", inner)
            written.append((inner, offset, data, modified))
        target.host.call(conversations.write_pieces, target.root, target.name, written)
    return len(ahead), diverged


def _batches(files: _Listing) -> Iterator[list[tuple[str, int, int, int | None]]]:
    """Of (path, offset, length, the file's time if it is its last piece)."""
    batch, total = [], 0
    for inner, (size, modified) in files.items():
        for offset in range(0, size or 1, _BYTES_A_CALL):
            length = min(_BYTES_A_CALL, size - offset)
            batch.append((inner, offset, length, modified if offset + length == size else None))
            if (total := total + length) >= _BYTES_A_CALL:
                yield batch
                batch, total = [], 0
    if batch:
        yield batch
