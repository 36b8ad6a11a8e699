"""The formats of mj.sqlite3. Add a migration for each change; never edit a released one."""

from sqlite_utils import Database, Migrations

migrations = Migrations("mj")


@migrations()
def format_1(db: Database) -> None:
    db.table("meta").create({"key": str, "value": str}, pk="key")
    db.table("records").create({"id": str, "body": str}, pk="id")
    db.table("sessions").create(
        {
            "id": str,
            "kind": str,
            "profile": str,
            "target": str,
            "declared": bool,
            "status": str,
            "records": str,
            "settled": bool,
        },
        pk=("id", "kind"),
    )
    db.table("history").create(
        {"id": int, "at": str, "command": str, "git_commit": str, "sessions": str}, pk="id"
    )
    db.execute("pragma user_version = 1")


@migrations()
def format_2(db: Database) -> None:
    db.table("children").create({"id": str, "parent": str}, pk="id")
    # Mjolnir's own table, so that queries written for it run here.
    db.execute(
        "create table quota_history (id integer primary key, identity text not null,"
        " profile_id text not null, harness text not null,"
        " sampled_at_epoch_seconds integer not null, body text not null check (json_valid(body)))"
        + (" strict" if db.supports_strict else "")
    )
    db.table("quota_history").create_index(["profile_id", "sampled_at_epoch_seconds", "id"])
    db.execute("pragma user_version = 2")
