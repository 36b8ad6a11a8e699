"""The real Podman, with a storage of its own and an image made of this machine's programs."""

import re
import shutil
import subprocess
import tarfile

from tests.support.paths import TOOLS
from tests.support.sandbox import write

IMAGE = "localhost/agent"
PROGRAMS = ("sh", "env", "cat", "sleep", "touch", "id")


class Podman:
    def __init__(self, folder):
        real = shutil.which("podman")
        assert real, "Install podman, runc and catatonit."
        self.log = folder / "commands"
        # Mounted, as they are too large to copy for each run of the tests.
        agents = (f"-v {(TOOLS / name).resolve()}:/bin/{name}:ro" for name in ("codex", "opencode"))
        # The tests' network has only loopback, where the mocks are. The rest suits a CI container.
        self.program = write(
            folder / "podman",
            f"""\
            #!/bin/sh
            echo "$*" >> {self.log}
            export PATH=/usr/sbin:/usr/bin:/sbin:/bin
            if [ "$1" = run ]; then
              shift
              set -- run --network host {" ".join(agents)} \\
                --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 "$@"
            fi
            exec {real} --root {folder}/storage --runroot {folder}/run --tmpdir {folder}/tmp \\
              --storage-driver vfs --runtime runc --cgroup-manager cgroupfs \\
              --events-backend none "$@"
            """,
            0o755,
        )
        self._folder = folder
        self._import_image()

    def __call__(self, *arguments):
        done = subprocess.run(
            [self.program, *arguments], env={"HOME": str(self._folder)}, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def _import_image(self):
        programs = [shutil.which(name) for name in PROGRAMS]
        linked = subprocess.run(["ldd", *programs, TOOLS / "opencode"], capture_output=True).stdout
        with tarfile.open(root := self._folder / "root.tar", "w", dereference=True) as archive:
            for name, path in zip(PROGRAMS, programs, strict=True):
                archive.add(path, f"bin/{name}")
            for library in set(re.findall(r"(/\S+) \(0x", linked.decode())):
                archive.add(library)
            (scratch := tarfile.TarInfo("tmp")).type, scratch.mode = tarfile.DIRTYPE, 0o1777
            archive.addfile(scratch)
        own = "ENV PATH=/bin", "ENV OPENAI_API_KEY=the-images-own", 'ENTRYPOINT ["/bin/absent"]'
        self("import", *(f"--change={line}" for line in own), root, IMAGE)

    def containers(self):
        return self("ps", "--all", "--quiet").split()
