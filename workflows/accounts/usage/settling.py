"""What can be worked out only once all files are read: replays, unrecorded calls and prices."""

import sqlite3
from collections.abc import Iterator

from mj.renderers.harnesses.records.base import Tokens, key_of
from mj.workflows.accounts.usage import prices
from mj.workflows.accounts.usage.index import TOKENS

_BATCH = 5000
_REPLAYS = """
delete from requests where echoes is not null and exists (
  select 1 from marks where marks.key = echoes and marks.at <= coalesce(forked_at, marks.at))
"""
# Beside max(), SQLite takes the other columns from the row that has it.
_LARGEST_TALLIES = f"""
select max(output) as most, at, session, profile, model, provider, {TOKENS}
from tallies where family = ? group by model order by most desc
"""
_RECORDED = """
select model, sum(input), sum(cache_read), sum(cache_write), sum(output), sum(cache_write_1h)
from requests where key in (
  select request from members join tallies using (conversation) where family = ?)
group by model
"""
_REMAINDER = """
insert into requests values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, null, null, true, null, true)
"""


def settle(database: sqlite3.Connection) -> None:
    """Safe to repeat, and to stop at any point."""
    database.execute(_REPLAYS)
    for (family,) in database.execute("select distinct family from tallies where stale").fetchall():
        for key, whose, tokens in _remainders(database, family):
            stored = database.execute(f"select {TOKENS} from requests where key = ?", [key])
            if stored.fetchone() != tokens:
                database.execute("delete from requests where key = ?", [key])
                if any(tokens):
                    database.execute(_REMAINDER, (key, *whose, *tokens))
    database.execute("update tallies set stale = false where stale")
    _price(database)


def _remainders(
    database: sqlite3.Connection, family: int
) -> Iterator[tuple[int, tuple[object, ...], Tokens]]:
    """For each model, what the harness's own total has beyond the recorded requests."""
    recorded = {model: sums for model, *sums in database.execute(_RECORDED, [family])}
    tallies = database.execute(_LARGEST_TALLIES, [family]).fetchall()
    nothing = [0] * len(Tokens._fields)
    gaps = [
        [total - part for total, part in zip(totals, recorded.pop(model, nothing), strict=True)]
        for _, _, _, _, model, _, *totals in tallies
    ]
    # A tally may spell a model otherwise than its requests do. Those must not count twice.
    for column in range(len(nothing)):
        unmatched = sum(sums[column] for sums in recorded.values())
        unmatched -= sum(min(gap[column], 0) for gap in gaps)
        for gap in gaps:
            taken = min(unmatched, max(gap[column], 0))
            gap[column], unmatched = max(gap[column] - taken, 0), unmatched - taken
    for (_, at, session, profile, model, provider, *_), gap in zip(tallies, gaps, strict=True):
        yield key_of(family, model), (at, session, profile, model, provider), Tokens(*gap)


def _price(database: sqlite3.Connection) -> None:
    edition = prices.edition()
    if database.execute("select value from meta where key = 'prices'").fetchone() != (edition,):
        database.execute("update requests set pending = true where not pending")
        database.execute("replace into meta values ('prices', ?)", [edition])
    query = f"select key, model, provider, at, remainder, {TOKENS} from requests where pending"
    while batch := database.execute(f"{query} limit {_BATCH}").fetchall():
        database.executemany(
            "update requests set cost = ?, pending = false where key = ?",
            [
                (prices.cost(model, provider, at, Tokens(*used), is_sum=remainder), key)
                for key, model, provider, at, remainder, *used in batch
            ],
        )
        database.commit()
