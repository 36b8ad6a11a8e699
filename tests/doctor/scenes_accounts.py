"""Scenes of `mj models` and `mj login`."""

from tests.doctor.scenes import one_profile, run, scene
from tests.support.acp_agent import StandIn
from tests.support.live import codex_login


@scene("605")
def probe_fails(box):
    one_profile(box)
    for errors in ({"session/new": -32000}, {}):
        StandIn(box, "codex-acp", errors=errors)
        yield run(box, "models")


@scene("606")
def sign_in_fails(box):
    one_profile(box)
    for status in (1, 0):
        StandIn(
            box, "codex", home="CODEX_HOME", stores={"auth.json": codex_login(1)}, status=status
        )
        yield run(box, "login", "--cli")
