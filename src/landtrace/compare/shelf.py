"""Polygons kept on disk and fetched by place, so that a country's buildings need no memory."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from landtrace.scene.grid import Grid


@dataclass(frozen=True)
class Shapes:
    """Polygons in the columns and rows of a grid, each with its number."""

    numbers: np.ndarray
    polygons: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, picked: np.ndarray) -> Shapes:
        """Those picked by indices or a mask."""
        return Shapes(self.numbers[picked], self.polygons[picked])


class Shelf:
    """Numbered polygons in the pixels of `grid`. One thread fills it; any may then read it.

    Each polygon belongs to one cell of the grid: the one that holds the middle of its box.
    """

    CELL = 512

    def __init__(self, path: Path, grid: Grid) -> None:
        self.path, self.grid = path, grid
        self.corners: set[tuple[int, int]] = set()
        path.unlink(missing_ok=True)
        with closing(scratch_database(path)) as database:
            database.execute("CREATE VIRTUAL TABLE shelf USING rtree(number, x0, x1, y0, y1, +wkb)")

    def add(self, shapes: Shapes) -> None:
        """Keep those of the polygons that may touch the grid."""
        whole = shapely.box(0, 0, self.grid.width, self.grid.height)
        shapes = shapes.take(shapely.intersects(shapely.envelope(shapes.polygons), whole))
        self.corners.update(map(tuple, self._corners_of(shapes).tolist()))
        boxes = shapely.bounds(shapes.polygons)[:, [0, 2, 1, 3]].T.tolist()
        rows = zip(shapes.numbers.tolist(), *boxes, shapely.to_wkb(shapes.polygons), strict=True)
        with closing(scratch_database(self.path)) as database, database:
            database.executemany("INSERT INTO shelf VALUES (?, ?, ?, ?, ?, ?)", rows)

    def cells(self) -> list[Window]:
        """The cells that own a polygon, in row order."""
        return [Window(left, top, self.CELL, self.CELL) for top, left in sorted(self.corners)]

    def within(self, window: Window) -> Shapes:
        """The polygons whose boxes touch the window, by number."""
        (top, bottom), (left, right) = window.toranges()
        query = "SELECT number, wkb FROM shelf WHERE x1>=? AND x0<=? AND y1>=? AND y0<=? ORDER BY 1"
        with closing(scratch_database(self.path)) as database:
            rows = database.execute(query, tuple(map(float, (left, right, top, bottom)))).fetchall()
        stored = np.array([wkb for _, wkb in rows], object)
        return Shapes(np.array([number for number, _ in rows], int), shapely.from_wkb(stored))

    def owned_by(self, cell: Window) -> Shapes:
        """The polygons that belong to a cell."""
        shapes = self.within(cell)
        return shapes.take((self._corners_of(shapes) == (cell.row_off, cell.col_off)).all(axis=1))

    def _corners_of(self, shapes: Shapes) -> np.ndarray:
        inside = np.minimum(middles(shapes.polygons), np.array(self.grid.shape[::-1]) - 1)
        return (np.maximum(inside, 0) // self.CELL * self.CELL).astype(int)[:, ::-1]


def scratch_database(path: Path) -> sqlite3.Connection:
    """A connection that takes no care of the file, since a resumed job builds it anew."""
    database = sqlite3.connect(path)
    database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
    return database


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """Raise SQLite's failures to write as the `OSError` that any other full disk gives."""
    try:
        yield
    except sqlite3.OperationalError as error:
        causes = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}
        if (code := causes.get(error.sqlite_errorcode & 0xFF)) is None:
            raise
        raise OSError(code, os.strerror(code), str(folder)) from error


def middles(polygons: np.ndarray) -> np.ndarray:
    """The (N, 2) middles of the polygons' boxes."""
    bounds = shapely.bounds(polygons)
    return (bounds[:, :2] + bounds[:, 2:]) / 2


def surroundings(cell: Window) -> Window:
    """As far around a cell as its polygons are looked at: room for the largest buildings."""
    room = 768
    return Window(cell.col_off - room, cell.row_off - room, *[cell.width + 2 * room] * 2)


def window_around(polygons: np.ndarray, room: int) -> Window:
    """The pixels around one or more polygons, and `room` more on every side."""
    left, top, right, bottom = np.floor(shapely.total_bounds(polygons)).astype(int).tolist()
    return Window(left - room, top - room, right - left + 2 * room + 1, bottom - top + 2 * room + 1)
