"""The scene for what `mj usage` cannot read."""

from tests.doctor.scenes import one_profile, run, scene
from tests.support.sandbox import write
from tests.support.usage import jsonl, response


@scene("602")
def torn_record(box):
    staged, whole = one_profile(box, applied=True), jsonl(response(1))
    for line in (whole[:-20] + b"\n", whole):
        write(staged / "sessions/rollout-1.jsonl", line)
        yield run(box, "usage")
