from tests.doctor.scenes import ONE, one_profile, run, scene
from tests.support.sandbox import write

FAR = """
[sessions.there]
profile = "work"
target = "{}"
[targets.far]
kind = "bare"
machine = "far"
[machines.far]
kind = "ssh"
host = "far"
"""


@scene("801")
def host_with_no_ssh_to_reach_it(box):
    """tests/targets has the hosts that are down."""
    one_profile(box)
    for target in ("far", "localhost"):
        box.config(ONE + FAR.format(target))
        yield run(box, "doctor")


@scene("805")
def usage_of_a_session_in_a_container(box):
    one_profile(box)
    boxed = '[targets.boxed]\nkind = "podman"\nimage = "agents"\n'
    box.config(ONE + boxed + '[sessions.there]\nprofile = "work"\ntarget = "boxed"\n')
    box.apply()
    yield run(box, "usage")
    yield run(box, "usage", "work")


@scene("804")
def harness_without_a_guardian_on_a_host(box):
    write(box.bin / "kimi", "#!/bin/sh", 0o755)
    for target in ("far", "localhost"):
        box.config('[profiles.work]\nkind = "kimi"\n' + FAR.format(target))
        yield run(box, "doctor")
