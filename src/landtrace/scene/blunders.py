"""False lows that matching and warping leave in a surface model, and that would pass for ground.

Each function takes and gives float32 metres, with NaN in the holes.
"""

import cv2
import numpy as np

from landtrace.scene.kernels import square, widen

_BLUNDER_M = 1.5
_FRINGE_CELLS = 2  # as far as a cubic kernel smears a collar
_TALLEST_M = 30  # of a building that is all there is beside a rim of true ground
# A shallower trench does no harm, and one that is deeper for its wall is a lane or a gap in trees.
_LEAST_TRENCH_M, _MOST_OF_WALL = 0.5, 0.3


def without_ringing(surface: np.ndarray) -> np.ndarray:
    """Fill the trench that cubic resampling leaves at the foot of a wall."""
    filled = cv2.morphologyEx(np.fmax(surface, -1e9), cv2.MORPH_CLOSE, square(3))
    depth, wall = filled - surface, cv2.dilate(filled, square(5)) - filled
    return np.where((depth > _LEAST_TRENCH_M) & (depth < _MOST_OF_WALL * wall), filled, surface)


def without_fringe(lowest: np.ndarray) -> np.ndarray:
    """Drop the cells along a collar that warping has mixed with its fill value."""
    holes = np.isnan(lowest)
    if not holes.any():
        return lowest
    framed = np.pad(holes, 1, constant_values=True).view(np.uint8)
    parts = np.asarray(cv2.connectedComponents(framed)[1])
    collar = (parts == parts[0, 0])[1:-1, 1:-1]
    inner = np.where(widen(collar, _FRINGE_CELLS), np.float32("nan"), lowest)
    floor, ceiling = _range_around(inner, square(4 * _FRINGE_CELLS))
    apart = (lowest < floor - _BLUNDER_M) | (lowest > ceiling + _BLUNDER_M)
    # A model that is clipped to a plot has true ground there, which is even along the collar.
    rim = np.where(widen(collar, 1), lowest, np.float32("nan"))
    least, most = _range_around(rim, square(5))
    even = (most - least < _BLUNDER_M) & (np.abs(lowest - least) < _BLUNDER_M)
    apart &= ~(even & (np.abs(floor - lowest) < _TALLEST_M))
    return np.where(apart & (floor <= ceiling), np.float32("nan"), lowest)


def without_pits(lowest: np.ndarray) -> np.ndarray:
    """Drop matching blunders: specks far below even surroundings, unlike gaps in a canopy."""
    ring = square(5)
    ring[1:-1, 1:-1] = 0
    floor, ceiling = _range_around(lowest, ring)
    floor = np.minimum(floor, ceiling)  # a cell with nothing around it is no pit
    pits = floor - lowest > _BLUNDER_M + 3 * (ceiling - floor)
    return np.where(pits, np.float32("nan"), lowest)


def _range_around(values: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value in a shape about each cell; 1e9 and -1e9 if none."""
    holes = np.isnan(values)
    floor = cv2.erode(np.where(holes, np.float32(1e9), values), shape)
    return floor, cv2.dilate(np.where(holes, np.float32(-1e9), values), shape).clip(-1e9)
