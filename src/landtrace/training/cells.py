"""Cutting scenes and large tiles into cells, and counting the labels in each."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from rasterio.windows import Window

from landtrace.scene.grid import Grid
from landtrace.scene.label_vectors import DrawnKeys
from landtrace.scene.labels import Tally
from landtrace.scene.layer import WindowIndex, blocks_touching
from landtrace.scene.polygons import Polygons
from landtrace.training.sources import Source

CELL = 768
LARGEST_TILE = 1024
# A smaller piece of ground is read with this much around it, so that a network has context.
_SMALLEST = 256
_FEWEST_EMPTY_CELLS = 32
# With fewer pieces of ground to hold out, cells are cut finer.
ENOUGH_PIECES, _SMALLEST_PIECE = 40, 32


@dataclass(frozen=True, eq=False)
class Cell:
    """A window of a source's working grid, and the label keys counted in it."""

    source: Source
    grid: Grid
    window: Window
    tally: Tally


def plan(source: Source, grid: Grid, seed: int) -> list[Window]:
    """The windows of the working grid that may hold labels, found without reading a pixel."""
    if source.is_tile:
        cuts = [1 if max(grid.shape) <= LARGEST_TILE else math.ceil(s / CELL) for s in grid.shape]
        return list(_cut(Window(0, 0, grid.width, grid.height), *cuts))
    # The size that leaves the least of a sliver at the scene's edges.
    size = max(range(CELL, 511, -32), key=lambda s: min((n - 1) % s + 1 for n in grid.shape))
    scene, keys, area = source.scene, source.labels.keys, source.labels.area
    sheets = [grid.window_of(sheet) for sheet in scene.image.footprints()]
    imagery = WindowIndex(sheets)

    def cells(windows: Iterable[Window]) -> list[Window]:
        blocks = (scene.aoi.blocks if scene.aoi else blocks_touching)(windows, grid, size)
        blocks = [block for block in blocks if imagery.touching(block)]
        return blocks if area is None else [b for b in blocks if len(area.near(grid.window(b)))]

    if not isinstance(keys, DrawnKeys):
        under_labels = map(grid.window_of, keys.footprints())
        return cells(under_labels if area is None else _around(area, grid, size))
    drawn = cells(_around(keys.polygons, grid, size))
    if not keys.filled:
        return drawn
    # Open ground teaches too, but it must not outweigh what is drawn.
    taken, everywhere = set(drawn), cells(sheets if area is None else _around(area, grid, size))
    empty = [window for window in everywhere if window not in taken]
    order = np.random.default_rng(seed).permutation(len(empty))
    return drawn + [empty[n] for n in sorted(order[: max(_FEWEST_EMPTY_CELLS, len(drawn))])]


def _around(polygons: Polygons, grid: Grid, size: int) -> list[Window]:
    """Windows of whole blocks that together hold all the polygons."""
    spans = []
    for bounds in np.array_split(polygons.bounds, len(polygons) // 65_536 + 1):
        corners = bounds[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 2)
        pixels = grid.to_pixels(corners, polygons.crs).reshape(-1, 4, 2)
        boxes = np.hstack([pixels.min(axis=1), pixels.max(axis=1)])
        boxes[~np.isfinite(boxes).all(axis=1)] = (0, 0, grid.width, grid.height)
        spans.append(np.unique((boxes // size).astype(np.int64), axis=0))
    return [
        Window(left, top, right - left + size, bottom - top + size)
        for left, top, right, bottom in (np.concatenate(spans) * size).tolist()
    ]


def survey(source: Source, grid: Grid, window: Window) -> Cell | None:
    """Count a window's labels; a scene's cell shrinks to them. None if it has none on imagery."""
    place = grid.window(window)
    keys, valid = source.labels.read_keys(place)
    if valid.any():
        valid = valid & source.scene.valid(place)
    if not valid.any():
        return None
    if not source.is_tile:
        rows, columns = (np.flatnonzero(valid.any(axis=axis)).tolist() for axis in (1, 0))
        size = columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]
        window = Window(window.col_off + columns[0], window.row_off + rows[0], *size)
    flat = keys.ravel() if valid.all() else keys[..., 0][valid]
    return Cell(source, grid, window, Tally.of(flat))


def piece_side(ground: float) -> float:
    """The side of the squares that cut so many pixels of ground into enough pieces."""
    return max(_SMALLEST_PIECE, math.sqrt(ground / ENOUGH_PIECES))


def pieces(cell: Cell, side: float) -> list[Cell]:
    """The labelled pieces of a cell that is cut into squares of about `side` pixels."""
    cuts = (max(1, round(span / side)) for span in (cell.window.height, cell.window.width))
    return surveyed(cell, _cut(cell.window, *cuts))


def surveyed(cell: Cell, windows: Iterable[Window]) -> list[Cell]:
    """Those of some windows of a cell's grid that have labels."""
    found = (survey(cell.source, cell.grid, window) for window in windows)
    return [piece for piece in found if piece]


def with_context(cell: Cell, labelled: list[Window]) -> tuple[Grid, tuple[Window, ...]]:
    """The grid to read for a cell, and the `labelled` windows of the working grid on that grid."""
    window, grid = cell.window, cell.grid
    left, width = _widened(window.col_off, window.width, grid.width)
    top, height = _widened(window.row_off, window.height, grid.height)
    moved = (Window(w.col_off - left, w.row_off - top, w.width, w.height) for w in labelled)
    return grid.window(Window(left, top, width, height)), tuple(moved)


def _widened(start: int, size: int, limit: int) -> tuple[int, int]:
    wanted = min(max(size, _SMALLEST), limit)
    return min(max(start - (wanted - size) // 2, 0), limit - wanted), wanted


def _cut(window: Window, down: int, across: int) -> Iterator[Window]:
    rows = [window.row_off + window.height * step // down for step in range(down + 1)]
    columns = [window.col_off + window.width * step // across for step in range(across + 1)]
    for top, bottom in pairwise(rows):
        for left, right in pairwise(columns):
            yield Window(left, top, right - left, bottom - top)
