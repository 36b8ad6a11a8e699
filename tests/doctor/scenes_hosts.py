from tests.doctor.scenes import ONE, one_profile, run, scene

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
    """tests/targets has the hosts that are down. These scenes need no sshd."""
    one_profile(box)
    for target in ("far", "localhost"):
        box.config(ONE + FAR.format(target))
        yield run(box, "doctor")
