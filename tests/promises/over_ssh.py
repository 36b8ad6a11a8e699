"""The sandbox of these tests with `localhost` made an SSH host."""

from functools import cached_property

from mj.reconciler.project import Project
from mj.schema import loader
from tests.support import host_writes
from tests.support.faults import FaultSandbox
from tests.support.sandbox import write
from tests.targets.sshd import Network


class SshSandbox(FaultSandbox):
    """The host's HOME lies in the data folder, so that what searches one searches both."""

    step_in = staticmethod(host_writes.step_in)

    def __init__(self, root):
        super().__init__(root)
        self.network = Network(self, quick=True)
        self.host = self.network.add("localhost", self.data / "host")
        self.host.login_bin.rmdir()
        self.host.login_bin.symlink_to(self.bin)
        write(self.repo / "config.local.toml", self.host.tables)

    @cached_property
    def folder(self):
        project = Project.of(loader.load(self.repo / "config.toml", self.home), self.env)
        project.prepare_data()
        return self.host.home / ".local/share/mj/.sites" / project.sites.of_target("localhost")

    def close(self):
        self.network.close()
