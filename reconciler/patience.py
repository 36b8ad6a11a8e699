"""Calls on a host that may take longer than its timeout, such as one that pulls an image."""

from collections.abc import Callable

from mj.reconciler.host import commands
from mj.reconciler.hosts import Host


def patiently[*Arguments](
    host: Host, function: Callable[[*Arguments], str], *arguments: *Arguments
) -> str:
    """The host has to keep answering meanwhile."""
    with host.hold(commands.begun, function, arguments) as work:
        while (result := host.call(commands.outcome, work)) is None:
            pass
    return result
