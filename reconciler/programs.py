"""Finds a harness on PATH."""

import os
import shutil
from contextlib import suppress

SHIM_HEADER = "#!/bin/sh\n# A launcher written by `mj shim`.\n"


def find_program(name: str, search_path: str) -> str | None:
    """Passes over mj's own shims, and folders that are relative to the current one."""
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        if (found := shutil.which(name, path=folder)) and not is_shim(found):
            return found
    return None


def is_shim(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(SHIM_HEADER)) == SHIM_HEADER.encode()
    return False
