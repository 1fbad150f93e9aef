"""How far a footprint layer lies from the roofs in an image, place by place."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import cv2
import numpy as np
import shapely
from rasterio.windows import Window

from landtrace.compare.shelf import Shapes, Shelf, middles
from landtrace.scene.coregister import ShiftField, refine_peak
from landtrace.scene.features import polygon_parts
from landtrace.scene.layer import Layer

# The largest offset that is looked for, in metres.
REACH = 10.0


def measure_offset(
    footprints: Shelf, probabilities: Layer, map: Callable[..., Iterable] = map
) -> ShiftField:
    """The step from the footprints to their roofs, in each cell where the roofs leave no doubt."""
    cells = footprints.cells()
    found = map(partial(_offset_in, footprints, probabilities), cells)
    ties = np.array([tie for tie in found if tie is not None]).reshape(-1, 4)
    ties = ties[np.argsort(ties[:, 1], kind="stable")]
    return ShiftField(footprints.grid, ties[:, :2], ties[:, 2:], Shelf.CELL, len(cells))


def onto_roofs(shapes: Shapes, offset: ShiftField) -> Shapes:
    """The footprints, each moved as a whole by the offset at its middle."""
    if not len(shapes):
        return shapes
    steps = offset.at(middles(shapes.polygons))
    steps = np.repeat(steps, shapely.get_num_coordinates(shapes.polygons), axis=0)
    return Shapes(shapes.numbers, shapely.transform(shapes.polygons, lambda xy: xy + steps))


def _offset_in(footprints: Shelf, probabilities: Layer, cell: Window) -> np.ndarray | None:
    """The place and the step at which footprints lie on roofs and outlines on edges, if any."""
    grid = footprints.grid
    reach = max(math.ceil(REACH / (grid.resolution or 1)), 2)
    seen = probabilities.read(grid.window(cell).padded(reach))
    shapes = footprints.owned_by(cell)
    drawing = _draw(shapes.polygons, cell) * seen.valid[reach:-reach, reach:-reach, None]
    if not drawing.any(axis=(0, 1)).all():
        return None
    weights = cv2.split(drawing.astype(np.float32))
    found = cv2.split((seen.values * seen.valid[..., None]).astype(np.float32) / 255)
    on_roofs, on_edges = (
        cv2.matchTemplate(channel, weight / weight.sum(), cv2.TM_CCORR)
        for channel, weight in zip(found, weights, strict=True)
    )
    fit = cv2.GaussianBlur(on_roofs + on_edges, (0, 0), 0.7)
    _, best, _, (column, row) = cv2.minMaxLoc(fit)
    # A few footprints can be slid onto any roofs nearby, so they must fit well.
    needed = 0.2 + 0.45 / math.sqrt(len(shapes))
    on_border = max(abs(column - reach), abs(row - reach)) == reach
    if on_border or on_roofs[row, column] < needed or best - np.median(fit) < needed / 3:
        return None
    return np.r_[middles(shapes.polygons).mean(axis=0), refine_peak(fit, row, column) - reach]


def _draw(polygons: np.ndarray, cell: Window) -> np.ndarray:
    """The polygons' insides and their outlines, as two channels of 0 and 1."""
    rings = shapely.get_exterior_ring(polygon_parts(polygons)[0])
    points, owners = shapely.get_coordinates(rings, return_index=True)
    points = np.clip(points - (cell.col_off + 0.5, cell.row_off + 0.5), -1e5, 1e5)
    paths = np.split(np.rint(points * 16).astype(np.int32), np.flatnonzero(np.diff(owners)) + 1)
    inside, outline = np.zeros((2, cell.height, cell.width), np.uint8)
    for path in paths:  # One call for all would cancel where they overlap.
        cv2.fillPoly(inside, [path], 1, shift=4)
    cv2.polylines(outline, paths, True, 1, shift=4)
    return cv2.merge([inside, outline])
