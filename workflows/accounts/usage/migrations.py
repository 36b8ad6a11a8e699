"""The formats of usage.sqlite3. Add a migration for each change; never edit a released one."""

from sqlite_utils import Database, Migrations

migrations = Migrations("usage")


@migrations()
def format_1(db: Database) -> None:
    whose = {"session": str, "profile": str, "model": str}
    tokens = dict.fromkeys(("input", "cache_read", "cache_write", "output"), int)
    spent = {"at": float, **whose, "provider": str, **tokens, "cache_write_1h": int}
    db.table("meta").create({"key": str, "value": str}, pk="key")
    db.table("files").create(
        {"session": str, "kind": str, "path": bytes, "stamp": str, "progress": str}
        | {"problem": str, "line": int},
        pk=("session", "kind", "path"),
    )
    # `cost` is in billionths of a dollar. A `remainder` is what a tally has beyond its requests.
    db.table("requests").create(
        {"key": int, **spent, "rank": int, "partial": bool, "echoes": int, "forked_at": float}
        | {"remainder": bool, "cost": int, "pending": bool},
        pk="key",
    )
    db.table("requests").create_index(["at"])
    db.execute("create index pending on requests (pending) where pending")
    db.execute("create index echoes on requests (echoes, forked_at) where echoes is not null")
    db.table("marks").create({"key": int, "at": float}, pk="key")
    db.table("tallies").create(
        {"conversation": int, "family": int, **spent, "stale": bool}, pk=("conversation", "model")
    )
    db.table("tallies").create_index(["family"])
    db.execute(
        "create table members (conversation integer, request integer,"
        " primary key (conversation, request)) without rowid"
    )

    # The requests summed by quarter of an hour, which is as fine as time zones differ.
    sums = {name: f"ROW.{name}" for name in (*tokens, "partial")}
    sums |= {"requests": "1", "unpriced": "(ROW.cost is null)", "cost": "coalesce(ROW.cost, 0)"}
    db.table("quarters").create({"at": int, **whose, **dict.fromkeys(sums, int)}, pk=("at", *whose))

    def add(row: str, sign: str) -> str:
        return (
            "insert into quarters select cast(ROW.at / 900 as integer) * 900,"
            f" ROW.session, ROW.profile, ROW.model, {', '.join(sign + s for s in sums.values())}"
            f" where not ROW.pending on conflict (at, {', '.join(whose)}) do update set"
            f" {', '.join(f'{name} = {name} + excluded.{name}' for name in sums)};"
        ).replace("ROW", row)

    # A request enters as pending, and counts from the update that prices it.
    for event, steps in (("update", add("old", "-") + add("new", "")), ("delete", add("old", "-"))):
        db.execute(f"create trigger on_{event} after {event} on requests begin {steps} end")
    db.execute("pragma user_version = 1")
