"""Cutting scenes and large tiles into cells, and counting the labels in each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from rasterio.windows import Window

from landtrace.scene.grid import Grid
from landtrace.scene.label_vectors import DrawnKeys
from landtrace.scene.labels import Tally
from landtrace.scene.layer import occupied
from landtrace.training.sources import Source

CELL = 768
LARGEST_TILE = 1024
# A smaller piece of ground is read with this much around it, so that a network has context.
_SMALLEST = 256
_FEWEST_EMPTY_CELLS = 32


@dataclass(frozen=True, eq=False)
class Cell:
    """A window of a source's working grid, and the label keys counted in it."""

    source: Source
    grid: Grid
    window: Window
    tally: Tally


def plan(source: Source, grid: Grid, seed: int) -> list[Window]:
    """The windows of the working grid that may hold labels, found without reading a pixel."""
    labels, keys = source.labels, source.labels.keys
    if source.is_tile:
        cuts = [1 if max(grid.shape) <= LARGEST_TILE else math.ceil(s / CELL) for s in grid.shape]
        windows = list(_cut(Window(0, 0, grid.width, grid.height), *cuts))
    else:
        size = max(range(CELL, 511, -32), key=lambda s: min((n - 1) % s + 1 for n in grid.shape))
        windows = source.scene.blocks(grid, size)
        if not isinstance(keys, DrawnKeys):
            under_labels = set(occupied(keys, grid, size))
            windows = [window for window in windows if window in under_labels]
    if labels.area is not None:
        windows = [window for window in windows if len(labels.area.near(grid.window(window)))]
    if not isinstance(keys, DrawnKeys):
        return windows
    drawn = np.array([len(keys.polygons.near(grid.window(w))) > 0 for w in windows], bool)
    if keys.filled:  # Open ground teaches too, but it must not outweigh what is drawn.
        empty = np.random.default_rng(seed).permutation(np.flatnonzero(~drawn))
        drawn[empty[: max(_FEWEST_EMPTY_CELLS, drawn.sum())]] = True
    return [window for window, kept in zip(windows, drawn, strict=True) if kept]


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


def pieces(cell: Cell, side: float) -> list[Cell]:
    """The labelled pieces of a cell that is cut into squares of about `side` pixels."""
    cuts = (max(1, round(span / side)) for span in (cell.window.height, cell.window.width))
    found = (survey(cell.source, cell.grid, window) for window in _cut(cell.window, *cuts))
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
