"""Keeps validation ground out of training where tiles overlap, as exported chips often do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from rasterio.windows import Window

from landtrace.scene.grid import Grid
from landtrace.scene.layer import WindowIndex
from landtrace.training.cells import Cell, piece_side, surveyed

# Neighbours on other grids seem to share up to this many pixels.
_SLIVER = 2


def have_places(cells: Sequence[Cell]) -> bool:
    """Whether the cells are of several placed tiles, and not mostly at one nominal origin."""
    grids = {cell.source: cell.grid for cell in cells}.values()
    if len(grids) < 2 or not all(grid.georeferenced for grid in grids):
        return False
    return 2 * max(Counter(grid.transform for grid in grids).values()) <= len(grids)


def overlapping(
    cells: Sequence[Cell], others: Sequence[Cell]
) -> Iterator[tuple[Cell, list[Window]]]:
    """Each of the cells that shares ground with those of other tiles, and the windows it shares."""
    frame = others[0].grid
    index = WindowIndex(frame.window_of(_ground(other)) for other in others)
    for cell in cells:
        ground = _ground(cell)
        near = (others[number] for number in index.touching(frame.window_of(ground)))
        shared = (
            ground.clip(ground.window_of(_ground(o))) for o in near if o.source != cell.source
        )
        if wide := [each for each in shared if min(each.width, each.height) > _SLIVER]:
            yield cell, wide


def by_place(parts: dict[Cell, list[Cell]]) -> list[list[Cell]]:
    """Cut the cells along squares of ground in `parts`, and give the pieces of each square."""
    frame = next(iter(parts)).grid
    boxes = np.array([frame.window_of(_ground(cell)).flatten() for cell in parts])
    size = np.median(boxes[:, 2:], axis=0)
    ground = len(np.unique(boxes[:, :2] // size, axis=0)) * size.prod()
    side = round(piece_side(ground))
    squares: dict[tuple[int, int], list[Cell]] = defaultdict(list)
    for cell, (left, top, width, height) in zip(parts, boxes.tolist(), strict=True):
        starts = product(
            range(left // side * side, left + width, side),
            range(top // side * side, top + height, side),
        )
        corners = [cell.grid.window_of(frame.window(Window(x, y, side, side))) for x, y in starts]
        parts[cell] = _cut_at(cell, corners)
        for part in parts[cell]:
            box = frame.window_of(_ground(part))
            middle = box.col_off + box.width // 2, box.row_off + box.height // 2
            squares[middle[0] // side, middle[1] // side].append(part)
    return list(squares.values())


def _cut_at(cell: Cell, windows: list[Window]) -> list[Cell]:
    """The labelled pieces of a cell, cut where any of these windows of its grid starts."""
    (top, bottom), (left, right) = cell.window.toranges()
    rows = sorted({top, bottom, *(w.row_off for w in windows if top < w.row_off < bottom)})
    columns = sorted({left, right, *(w.col_off for w in windows if left < w.col_off < right)})
    if len(rows) == len(columns) == 2:
        return [cell]
    spans = product(pairwise(rows), pairwise(columns))
    return surveyed(cell, (Window.from_slices(*span) for span in spans))


def without(cell: Cell, taken: list[Window]) -> list[Cell]:
    """The labelled parts of a cell that lie outside some windows of it."""
    if not taken:
        return [cell]
    rest = [Window(0, 0, cell.window.width, cell.window.height)]
    for hole in taken:
        rest = [piece for window in rest for piece in _around(hole, window)]
    left, top = cell.window.col_off, cell.window.row_off
    moved = (Window(left + w.col_off, top + w.row_off, w.width, w.height) for w in rest)
    return surveyed(cell, moved)


def _ground(cell: Cell) -> Grid:
    return cell.grid.window(cell.window)


def _around(hole: Window, window: Window) -> list[Window]:
    """The window less the hole: what lies above, below, left and right of it."""
    (top, bottom), (left, right) = window.toranges()
    rows, columns = hole.toranges()
    above, below = np.clip(rows, top, bottom).tolist()
    before, after = np.clip(columns, left, right).tolist()
    if above == below or before == after:
        return [window]
    boxes = (
        (left, top, right - left, above - top),
        (left, below, right - left, bottom - below),
        (left, above, before - left, below - above),
        (after, above, right - after, below - above),
    )
    return [Window(*box) for box in boxes if min(box[2:])]
