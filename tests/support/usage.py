"""Made-up records of conversations, in the shapes that the real harnesses write."""

import json

AT = "2027-01-02T10:00:00.000Z"
SONNET = "claude-sonnet-4-5"


def tokens(row):
    return tuple(row[f"{name}_tokens"] for name in ("input", "cache_read", "cache_write", "output"))


def jsonl(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def append(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(r if isinstance(r, bytes) else jsonl(r) for r in records)
    return path


def reply(name, output=10, *, model=SONNET, at=AT, usage=None, message=None, **more):
    """A line of a Claude Code transcript."""
    usage = {"input_tokens": 100, "output_tokens": output} | (usage or {})
    message = {"id": name, "model": model, "usage": usage} | (message or {})
    return {"type": "assistant", "sessionId": "s1", "timestamp": at, "message": message} | more


def event(kind, at=AT, ordinal=None, **payload):
    """A line of a Codex rollout."""
    numbered = {} if ordinal is None else {"ordinal": ordinal}
    return {"timestamp": at, "type": kind, "payload": payload} | numbered


def used(times=1):
    return {
        "input_tokens": 100 * times,
        "cached_input_tokens": 40 * times,
        "output_tokens": 7 * times,
    }


def count(nth, at=AT, ordinal=None):
    """The running total after the nth response."""
    info = {"total_token_usage": used(nth), "last_token_usage": used()}
    return event("event_msg", at, ordinal, type="token_count", info=info)


def response(nth, name=None, at=AT, ordinal=None, turn="u1"):
    ids = {"response_id": name or f"r{nth}", "turn_id": turn}
    return event(
        "token_usage_record", at, ordinal, **ids, usage=used(), thread_token_usage=used(nth)
    )


def stage(box, **kinds):
    """Apply a profile of each name and kind. Returns their staged homes."""
    box.config("".join(f'[profiles.{name}]\nkind = "{kind}"\n' for name, kind in kinds.items()))
    box.apply()
    return [box.data / "default/homes" / name / kind for name, kind in kinds.items()]


def total(box, *args, **options):
    """Of a report that has no warnings."""
    report = box.json("usage", *args, **options)
    assert report["diagnostics"] == []
    return tokens(report["total"])


def column(box, name, *args, by="model", **options):
    return {row[by]: row[name] for row in box.json("usage", *args, **options)["rows"]}
