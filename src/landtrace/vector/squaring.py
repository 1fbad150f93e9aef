"""Turn dense outlines into polygons: squared, or else only simplified."""

from dataclasses import replace

import numpy as np

from landtrace.vector.outlines import Outlines, simplify
from landtrace.vector.party_walls import share_lines, weld
from landtrace.vector.ragged import Rings, to_polygons
from landtrace.vector.tidy import single_valid
from landtrace.vector.walls import MAX_OVERSHOOT, Walls, fit_walls, squareness

# Metres. Squaring works in cells, but with finer ones it would follow every gutter.
MIN_UNIT = 0.35
# Cells that an outline which is not squared may be off by.
TOLERANCE = 0.35
# Below this squareness an outline has no main directions: it is round, or all oblique.
MIN_SQUARENESS = 0.12
# Points round a ring that is too small to tell a circle from a square.
MIN_ROUND_PERIMETER = 24
# A squared building whose area changed by more than this share is left as it was traced.
MAX_AREA_CHANGE = 0.3


def to_footprints(
    outlines: Outlines, frame: np.ndarray, origin: complex, square: bool
) -> np.ndarray:
    """A valid polygon, or None, for each building, in the outlines' cells plus `origin`.

    `frame` turns a step in cells into ground metres, where angles and lengths are true.
    """
    to_ground = np.linalg.cholesky(frame.T @ frame).T  # As `frame`, but never mirrored
    to_ground /= max(np.sqrt(np.linalg.det(to_ground)), MIN_UNIT)
    outlines = replace(outlines, points=_mapped(outlines.points, to_ground))
    points, rings = _squared(outlines) if square else simplify(outlines, TOLERANCE)
    # Rounded, so that two blocks come to the very same vertices for a wall that both see.
    points = (_mapped(points, np.linalg.inv(to_ground)) + origin).round(5)
    return single_valid(to_polygons(points, rings, outlines.owner, outlines.count))


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (points.view(float).reshape(-1, 2) @ matrix.T).view(complex).ravel()


def _squared(outlines: Outlines) -> tuple[np.ndarray, Rings]:
    """The outlines' rings with straight walls and sharp corners."""
    rings, twin = outlines.rings, outlines.twin
    direction = squareness(outlines)
    walls, wall = fit_walls(outlines, direction)
    shared = np.flatnonzero(twin >= 0)
    walls, line = share_lines(walls, wall[shared], wall[twin[shared]])
    points, layout = weld(_corners(walls), walls, line)

    area = rings.area(outlines.points)
    curved = (np.abs(direction) < MIN_SQUARENESS) & (rings.sizes >= MIN_ROUND_PERIMETER)
    curved &= rings.total(twin >= 0) < rings.sizes / 10  # A party wall must stay one line
    distorted = np.abs(layout.area(points) - area) > MAX_AREA_CHANGE * np.abs(area)
    if (left := curved | distorted).any():
        traced = simplify(outlines.select(left), TOLERANCE)
        points, layout = _replaced(points, layout, left, *traced)
    return points, layout


def _corners(walls: Walls) -> np.ndarray:
    crossings, middle = walls.crossings(), walls.gaps()[0]
    return np.where(np.abs(crossings - middle) < MAX_OVERSHOOT, crossings, middle)


def _replaced(
    points: np.ndarray, rings: Rings, chosen: np.ndarray, others: np.ndarray, other_rings: Rings
) -> tuple[np.ndarray, Rings]:
    """The rings, with the chosen ones exchanged for others."""
    sizes = rings.sizes.copy()
    sizes[chosen] = other_rings.sizes
    result = np.empty(sizes.sum(), complex)
    new = np.repeat(chosen, sizes)
    result[new], result[~new] = others, points[~rings.spread(chosen)]
    return result, Rings(sizes)
