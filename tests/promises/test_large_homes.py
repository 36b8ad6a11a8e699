"""Large applies build side by side, and large plans scan side by side from an index."""

import os

from tests.support.batch import fill, tree


def test_every_kind_of_drift_is_seen_in_whichever_share_it_falls(box):
    files = {f"skills/s{n // 10}/ref/{n}.md": "same" for n in range(700)}
    fill(box.repo / "f", files)
    box.config('[profiles.p]\nkind = "grok"\nfiles = "f"\n[sessions.b]\nprofile = "p"\ncount = 7')
    box.apply()
    box.mj("plan", "--check")
    homes = {row["id"]: box.data / row["home"] for row in box.json("status")["sessions"]}

    edited = homes["b-7"] / "skills/s1/ref/10.md"
    before = edited.stat()
    edited.write_text("SAME")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    (homes["b-6"] / "skills/s2/ref/new.md").write_text("mine")
    (homes["b-5"] / "skills/s3/ref/30.md").unlink()
    (homes["p"] / "skills/s4/ref").rename(box.root / "moved")
    (homes["p"] / "skills/s4/ref").symlink_to(box.root / "moved")

    changes = {
        row["id"]: (row["changes"][0]["action"], row["changes"][0]["path"])
        for row in box.json("plan")["sessions"]
        if row["changes"]
    }
    assert changes == {
        "b-7": ("update", "skills/s1/ref/10.md"),
        "b-6": ("delete", "skills/s2/ref/new.md"),
        "b-5": ("create", "skills/s3/ref/30.md"),
        "p": ("delete", "skills/s4/ref"),
    }
    box.apply()
    assert all(tree(home) == tree(box.repo / "f") for home in homes.values())
