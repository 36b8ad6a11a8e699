"""Exercises of the host code. Each runs alone, in Python 3.9, with nothing but its own library."""

import json
import os
import sqlite3
import sys
from pathlib import Path

from host import (
    build,
    conversations,
    credentials,
    fingerprints,
    locks,
    parallel,
    publish,
    safe,
    scan,
)
from host import syscalls as calls

KEY = b"key"
HOME, WORK, ASIDE = (os.path.abspath(name) for name in ("homes/one", "work", "aside"))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return os.path.abspath(path)


def mark(text):
    return fingerprints.digest(KEY, text)


def prepare(root, files, ours=None):
    swap = {"path": root, "files": {path: (mark(text), 0o644) for path, text in files.items()}}
    swap["kept"] = []
    job = {"home": HOME, "work": WORK, "aside": ASIDE, "swaps": [swap], "ours": ours or {}}
    job |= {"expected": {}, "locks": [("a.lock", 10)], "untouched": ["skills/.system"]}
    sources = {mark(text): write(f"sources/{text}", text) for text in files.values()}
    return job, build.build(job, build.Contents(KEY, sources), flush_each=True)


def found(*files):
    layout = {"files": set(files), "folders": scan.folders_above(files)}
    # Twice, so that the shares are forked.
    homes = [(HOME, WORK, layout | {"untouched": set()})] * 2
    _, forked = parallel.in_shares(lambda share: scan.scan_all(share, KEY), homes)
    return forked | {"documents": scan.read_documents(HOME, files)}


def create():
    assert publish.publish(*prepare("", {"skills/a": "old"}), KEY)
    calls.flush_file_system(WORK)
    assert publish.settle(HOME, WORK, KEY) == []
    assert found("skills/a")["entries"] == {"skills/a": mark("old")}


def swap():
    create()
    write(f"{HOME}/skills/.system/own", "own")
    write(f"{HOME}/skills/mine", "mine")
    job, built = prepare("skills", {"skills/a": "new"}, {"skills/a": [mark("old")]})
    assert found()["interrupted"]
    assert publish.publish(job, built, KEY)
    publish.flush_renames(job)
    assert publish.settle(HOME, WORK, KEY) == [("skills/mine", f"{ASIDE}/skills/mine")]
    documents = found("skills/a", "skills/.system/own", "skills/mine")["documents"]
    assert documents == {"skills/a": b"new", "skills/.system/own": b"own"}
    assert os.listdir(WORK) == ["index"]


def swap_without_exchange():
    calls.exchange = lambda *_: False
    swap()


def links():
    create()
    os.symlink(os.path.dirname(write("outside/file", "private")), f"{HOME}/link")
    assert safe.read(HOME, "link/file") is None
    assert found("link/file")["entries"]["link"] == scan.FOREIGN
    safe.remove_tree(HOME)
    assert os.listdir("outside") == ["file"]


def login_files():
    credentials.write(".", "auth.json", None, b"old", durable=True)
    with credentials.reserved(os.path.abspath("auth.json")) as store:
        store(b"new")
    assert credentials.read(".", "auth.json", None) == b"new"
    assert (os.listdir(), os.stat("auth.json").st_mode & 0o777) == (["auth.json"], 0o600)


def login_rows():
    row = {"id": "a", "integrationID": "acme", "label": "L", "active": True, "value": {"key": "k"}}
    credentials.write(os.getcwd(), "logins.db", "a", json.dumps(row).encode(), durable=True)
    assert credentials.waiting_file(os.getcwd(), "logins.db")
    columns = "id primary key, integration_id, label, value, active, time_created, time_updated"
    sqlite3.connect("logins.db").execute(f"create table credential ({columns})").connection.close()
    credentials.absorb_waiting_rows(os.getcwd(), "logins.db")
    assert credentials.rows(os.getcwd(), "logins.db") == {"a": row}
    assert os.listdir() == ["logins.db"]


def conversation_copies():
    write("a/talk/x", "12")
    ((inner, (size, modified)),) = conversations.listing("a", "talk").items()
    os.mkdir("b")
    for offset in range(size):
        piece = conversations.read_piece("a", f"talk/{inner}", offset, 1)
        conversations.write_pieces(
            "b", "talk", [("x", offset, piece, modified if offset else None)]
        )
    assert conversations.listing("b", "talk") == {"x": (2, modified)}
    assert len({conversations.digest_of_start(root, "talk/x", 2) for root in "ab"}) == 1
    conversations.merge_index("b", "index", b'"/a/x"\n"/a/y"\n', ("/a", "/b"))
    assert conversations.read_index("b", "index") == b'"/b/x"\n"/b/y"\n'


def lock_kinds():
    with safe.closing(locks.take_lease(WORK)):
        assert locks.is_running(WORK)
    assert not locks.is_running(WORK)
    with locks.exclusive(f"{WORK}/lock"), safe.closing(locks.open_lock(f"{WORK}/lock")) as second:
        assert not locks.try_lock(second)
    os.mkdir("stale.lock")
    os.utime("stale.lock", (0, 0))
    with locks.harness_lock(".", "stale.lock", 10, wait=10):
        assert os.stat("stale.lock").st_mtime > 0
    assert not os.path.exists("stale.lock")


if __name__ == "__main__":
    assert sys.version_info[:2] == (3, 9)
    globals()[sys.argv[1]]()
