"""A machine that holds staged homes. All access to one is a call of a function in `host/`."""

import errno
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

_MAX_THREADS = 64


class Unreachable(OSError):
    """Nothing is known of the homes on this machine, nor of what became of the last call."""

    def __init__(self, machine: str, why: str, remedy: str) -> None:
        super().__init__(errno.EHOSTUNREACH, f"the machine `{machine}` {why}")
        self.machine, self.remedy = machine, remedy


class Host:
    """This machine. `SshHost` is the same for another."""

    is_local = True
    # Whether a call would be answered without connecting first.
    is_at_hand = True

    def each[Result](
        self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[Result | OSError]:
        """Many calls in one round trip. Here each is made only when its result is taken."""
        return (attempt(function, *arguments) for arguments in calls)

    def call[Result, *Arguments](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        (result,) = self.each(function, [arguments])
        return unwrap(result)

    def hold[Result, *Arguments](
        self,
        function: Callable[[*Arguments], AbstractContextManager[Result]],
        *arguments: *Arguments,
    ) -> AbstractContextManager[Result]:
        """Enter a context there. Its value serves only as an argument of calls."""
        return function(*arguments)

    def as_many[Item](self, results: list[Item], asked: Sequence[object]) -> list[Item]:
        """For a reply that has to hold one result for each thing asked."""
        return results

    def connect(self) -> None:
        """Raises Unreachable. Once a host has failed it fails at once, until it is revived."""

    def revive(self, after: float = 0) -> None:
        """Connect again after a failure, if that is so many seconds old."""

    def make_sure(self) -> None:
        """Connect again now, if the connection has gone."""

    def shown(self, path: str) -> str:
        return path


HERE = Host()


def attempt[Result, *Arguments](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result | OSError:
    try:
        return function(*arguments)
    except OSError as error:
        return error


def unwrap[Result](result: Result | OSError) -> Result:
    if isinstance(result, OSError):
        raise result
    return result


def side_by_side[Result](
    work: Callable[[Host], Result], hosts: Iterable[Host]
) -> dict[Host, Result]:
    """This machine's share stays on the calling thread. Ctrl-C does not wait for the others."""
    every = list(dict.fromkeys(hosts))
    waiting = [host for host in reversed(every) if not host.is_local]
    results: dict[Host, Result] = {}
    errors: list[Exception] = []

    def serve() -> None:
        with suppress(IndexError):
            while host := waiting.pop():
                try:
                    results[host] = work(host)
                except Exception as error:
                    errors.append(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in waiting[:_MAX_THREADS]]
    for thread in threads:
        thread.start()
    try:
        results |= {host: work(host) for host in every if host.is_local}
    except Exception as error:
        errors.append(error)
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return {host: results[host] for host in every}
