"""The account of an update, on disk: every row's id, its status and its partners."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from landtrace.compare.identity import Id, fresh_ids
from landtrace.compare.presence import Verdict
from landtrace.compare.roofs import Differences
from landtrace.compare.shelf import scratch_database

FIELDS = pa.schema(
    [
        ("status", pa.string()),
        ("confidence", pa.float64()),
        ("relation", pa.string()),
        ("partners", pa.string()),
        ("height_m", pa.float64()),
    ]
)
# One roof can lie over a whole block of houses. More partners than this tell nobody anything.
MOST_PARTNERS = 24

# SQLite uses no index to match an integer with a column that has no type.
_TABLES = """
CREATE TABLE entry (row INTEGER PRIMARY KEY, id UNIQUE, status DEFAULT 'not_seen', confidence,
                    relation, outline, height, whole DEFAULT 0);
CREATE TABLE roof (number INTEGER PRIMARY KEY, confidence, height);
CREATE TABLE partner (row INTEGER, other INTEGER, PRIMARY KEY (row, other)) WITHOUT ROWID;
"""
_ADD = """INSERT INTO entry (row, status, outline, confidence, height)
    SELECT ?, 'new', ?, confidence, height FROM roof WHERE number=?"""
_ALTER = """UPDATE entry SET status='altered', outline=?,
    confidence=(SELECT confidence FROM roof WHERE number=?) WHERE row=?"""
_PARTNERS = """(SELECT group_concat(id, ',') FROM (SELECT theirs.id FROM partner
    JOIN entry AS theirs ON theirs.row = other WHERE partner.row = entry.row ORDER BY other))"""


class Ledger:
    """Rows are numbered from 0: first the old layer's, in its order, then the new ones."""

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._database = scratch_database(path)
        self._database.executescript(_TABLES)
        self.rows = 0

    def close(self) -> None:
        """Let go of the file."""
        self._database.close()

    def enter(self, ids: Sequence[Id]) -> Id | None:
        """Add rows of the old layer, as not seen. Gives the first duplicate id, if any."""
        try:
            rows = enumerate(ids, self.rows)
            self._database.executemany("INSERT INTO entry (row, id) VALUES (?, ?)", rows)
        except sqlite3.IntegrityError:
            return ids[self._one("SELECT count(*) FROM entry") - self.rows]
        self.rows += len(ids)
        return None

    def judge(self, verdicts: Iterable[Verdict]) -> None:
        """Note whether old rows still stand."""
        rows = (
            (each.status, each.confidence, each.whole, each.height, each.row) for each in verdicts
        )
        query = "UPDATE entry SET status=?, confidence=round(?, 3), whole=?, height=? WHERE row=?"
        self._database.executemany(query, rows)

    def note_roofs(self, roofs: pa.Table) -> None:
        """Keep the confidence and the height of traced roofs, for the rows that they become."""
        rows = ((row["id"], row["confidence"], row.get("height_m")) for row in roofs.to_pylist())
        self._database.executemany("INSERT INTO roof VALUES (?, ?, ?)", rows)

    def amend(self, found: Differences) -> None:
        """Note what the roofs add, once every old row has been judged."""
        run = self._database.execute
        for row, (roof, outline) in found.altered.items():
            # A roof that the image's edge cuts off has not shrunk.
            if outline is None or self._one("SELECT whole FROM entry WHERE row=?", row):
                run(_ALTER, (shapely.to_wkb(outline), roof, row))
        for rows in found.merges:
            for place, row in enumerate(rows):
                first = max(place - MOST_PARTNERS // 2, 0)
                self._relate(row, rows[first : first + MOST_PARTNERS + 1], "merge")
        for new in found.additions:
            run(_ADD, (self.rows, new.polygon.wkb, new.roof))
            self._relate(self.rows, new.partners[:MOST_PARTNERS], new.relation)
            for row in new.partners[:MOST_PARTNERS]:
                self._relate(row, [self.rows], new.relation)
            self.rows += 1

    def name_new_rows(self, first: int, kind: pa.DataType) -> None:
        """Give the rows from `first` on ids of this type."""
        highest = self._one("SELECT max(id) FROM entry WHERE typeof(id) != 'text'") or 0
        ids = fresh_ids(kind, highest, lambda id: self._one("SELECT 1 FROM entry WHERE id=?", id))
        for row, id in zip(range(first, self.rows), ids, strict=False):
            self._database.execute("UPDATE entry SET id=? WHERE row=?", (id, row))

    def read(self, start: int, stop: int) -> tuple[list[Id], np.ndarray, pa.Table]:
        """For a run of rows: their ids, their new outlines (or None), and their `FIELDS`."""
        query = f"""SELECT id, outline, status, confidence, relation, {_PARTNERS}, round(height, 2)
                    FROM entry WHERE row >= ? AND row < ? ORDER BY row"""
        rows = self._database.execute(query, (start, stop)).fetchall()
        ids, outlines, *fields = ([row[i] for row in rows] for i in range(2 + len(FIELDS)))
        return ids, shapely.from_wkb(np.array(outlines, object)), pa.table(fields, schema=FIELDS)

    def runs(self, start: int, size: int) -> Iterator[tuple[int, int]]:
        """The rows from `start` on, in runs of `size`."""
        return ((first, min(first + size, self.rows)) for first in range(start, self.rows, size))

    def counts(self) -> dict[str, int]:
        """The number of rows of each status."""
        found = dict(self._database.execute("SELECT status, count(*) FROM entry GROUP BY status"))
        statuses = "unchanged", "new", "demolished", "altered", "not_seen"
        return {status: found.get(status, 0) for status in statuses}

    def _relate(self, row: int, others: Sequence[int], relation: str | None) -> None:
        pairs = [(row, other) for other in others if other != row]
        self._database.executemany("INSERT OR IGNORE INTO partner VALUES (?, ?)", pairs)
        self._database.execute("UPDATE entry SET relation=? WHERE row=?", (relation, row))

    def _one(self, query: str, *values: object) -> int:
        row = self._database.execute(query, values).fetchone()
        return row and row[0]
