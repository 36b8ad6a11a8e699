"""Scenes of pinned harnesses."""

from tests.doctor.scenes import ONE, one_profile, run, scene
from tests.support.registry import Registry, program


@scene("603")
def not_in_the_lock(box):
    one_profile(box)
    for text in (ONE + 'version = "0.183.0"', ONE):
        box.config(text)
        yield run(box, "run", "work")


@scene("604")
def changed_download(box):
    one_profile(box)
    with Registry() as registry:
        box.config(ONE + registry.download(program("codex")))
        ((path, pinned),) = registry.files.items()
        for served in (program("another").encode(), pinned):
            registry.files[path] = served
            yield run(box, "harness", "install")
