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

# Metres: the largest offset that is looked for, and how far two that agree may differ.
REACH, AGREEMENT = 12.0, 3.0
# Metres round a house. Footprints are counted by how much of their outlines the image shows.
HOUSE = 40.0
# The fit that a step of the whole reach gives up, so that among like houses the nearest wins.
PULL = 0.1


def measure_offset(
    footprints: Shelf, probabilities: Layer, map: Callable[..., Iterable] = map
) -> ShiftField:
    """The step from the footprints to their roofs, in each cell where the roofs leave no doubt."""
    cells = footprints.cells()
    found = map(partial(_offset_in, footprints, probabilities), cells)
    ties = np.array([tie for tie in found if tie is not None]).reshape(-1, 5)
    ties = ties[np.argsort(ties[:, 1], kind="stable")]
    field = ShiftField(footprints.grid, ties[:, :2], ties[:, 2:4], Shelf.CELL, len(cells))
    return field.credible(ties[:, 4], AGREEMENT / (footprints.grid.resolution or 1))


def onto_roofs(shapes: Shapes, offset: ShiftField) -> Shapes:
    """The footprints, each moved as a whole by the offset at its middle."""
    if not len(shapes):
        return shapes
    steps = offset.at(middles(shapes.polygons))
    steps = np.repeat(steps, shapely.get_num_coordinates(shapes.polygons), axis=0)
    return Shapes(shapes.numbers, shapely.transform(shapes.polygons, lambda xy: xy + steps))


def _offset_in(footprints: Shelf, probabilities: Layer, cell: Window) -> np.ndarray | None:
    """The place, step and certainty at which footprints lie on roofs and outlines on edges."""
    grid = footprints.grid
    reach = max(math.ceil(REACH / (grid.resolution or 1)), 2)
    seen = probabilities.read(grid.window(cell).padded(reach))
    drawing = _draw(footprints.owned_by(cell).polygons, cell)
    drawing *= seen.valid[reach:-reach, reach:-reach, None]
    if not drawing.any(axis=(0, 1)).all():
        return None
    weights = cv2.split(drawing.astype(np.float32))
    found = cv2.split((seen.values * seen.valid[..., None]).astype(np.float32) / 255)
    on_roofs, on_edges = map(partial(_mean_under, seen.valid), found, weights, strict=True)
    fit = cv2.GaussianBlur(on_roofs + on_edges, (0, 0), 0.7)
    pull = PULL * np.linspace(-1, 1, 2 * reach + 1) ** 2
    pulled = fit - pull - pull[:, None]
    _, _, _, (column, row) = cv2.minMaxLoc(pulled)
    # A few footprints can be slid onto any roofs nearby, so they must fit well.
    outline = np.argwhere(weights[1])[:, ::-1]
    certainty = math.sqrt(max(len(outline) * (grid.resolution or 1) / HOUSE, 1))
    needed = 0.2 + 0.45 / certainty
    on_border = max(abs(column - reach), abs(row - reach)) == reach
    contrast = fit[row, column] - np.median(fit)
    if on_border or on_roofs[row, column] < needed or contrast < needed / 3:
        return None
    place = np.add(outline.mean(axis=0), (cell.col_off, cell.row_off))
    return np.r_[place, refine_peak(pulled, row, column) - reach, certainty]


def _mean_under(valid: np.ndarray, values: np.ndarray, drawing: np.ndarray) -> np.ndarray:
    """The mean of the values under a drawing, at each step that keeps it within them."""
    under = partial(cv2.matchTemplate, templ=drawing / drawing.sum(), method=cv2.TM_CCORR)
    # Nodata does not count, or the image's border would push footprints inwards.
    return under(values) / (1 if valid.all() else np.maximum(under(valid.astype(np.float32)), 0.5))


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
