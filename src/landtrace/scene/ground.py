"""The bare ground under a surface model, from an array of its lowest points.

Size cannot tell a hill from a wide roof, but walls can. So the surface is cut at its steps into
smooth regions, and those that stand above their neighbours are dropped. The rest gives a first
ground, to which low points (yards, lanes, gaps in a canopy) are added from coarse to fine.
"""

from typing import NamedTuple

import cv2
import numpy as np

from landtrace.scene.blunders import without_fringe, without_pits
from landtrace.scene.interpolate import interpolate, slopes
from landtrace.scene.kernels import square

STEP_M = 0.6  # a rise between two cells, beyond the local slope, that ends a smooth region
WALL_M = 1.5  # the least height of a raised region
TALL_WALL_M = 4  # more than the steps in a saw-tooth roof
WALL_WIDTH_M = 12  # with the rough cells on both sides of it
WIDEST_DECK_M = 220
CANOPY_GAP_M = 10  # a point this far below those around it is on the ground
SMALLEST_REGION_M2 = 400
LARGEST_ROOF_M2 = 150_000
SEARCH_WINDOWS_M = (64, 32, 12)
CLOSE_SEARCH_WINDOWS_M = (64, 32, 32, 16, 16, 8, 8)  # where there is little open ground
REACH_M = 80  # farther than this from known ground, the lowest point is taken for ground
TOLERANCE_M = 0.3  # how far above the ground so far a new point may lie, ...
TOLERANCE_SLOPE = 0.1  # ... and how much more for each metre from known ground


class _Runs(NamedTuple):
    """The stretches of smooth regions along the rows, in reading order."""

    region: np.ndarray
    row: np.ndarray
    first: np.ndarray
    last: np.ndarray
    first_z: np.ndarray
    last_z: np.ndarray

    def of(self, kept: np.ndarray) -> _Runs:
        chosen = kept[self.region]
        return _Runs(*(part[chosen] for part in self))

    def walls(self, cell_m: float, least_m: float = WALL_M) -> np.ndarray:
        """From each run to the next in its row: 1 for a wall up, -1 for a wall down, else 0."""
        rise = self.first_z[1:] - self.last_z[:-1]
        gap_m = (self.first[1:] - self.last[:-1]) * cell_m
        steep = np.abs(rise) > least_m + 0.15 * gap_m
        return np.sign(rise) * (steep & (self.row[1:] == self.row[:-1]))


def estimate_ground(lowest: np.ndarray, cell_m: float) -> np.ndarray:
    """The ground in every cell of `lowest`: float32 metres, NaN in holes, not all NaN."""
    lowest = without_pits(without_fringe(lowest))
    known, raised = open_ground(lowest, cell_m)
    ground = interpolate(lowest, known if known.any() else np.isfinite(lowest))
    candidates = np.where(_roofs(lowest, known, raised, cell_m), np.float32("nan"), lowest)
    canopy = _canopy_height(candidates - ground, known, cell_m)
    scarce = known.sum() < 0.25 * np.isfinite(lowest).sum()
    for window_m in CLOSE_SEARCH_WINDOWS_M if scarce else SEARCH_WINDOWS_M:
        above = candidates - ground
        gaps, others = _low_points(above, known, window_m, cell_m)
        lowest[others] -= np.clip(above[others], 0, canopy[others])
        if gaps.any() or others.any():
            known |= gaps | others
            ground = interpolate(lowest, known)
    return ground


def _roughness(lowest: np.ndarray, cell_m: float) -> np.ndarray:
    """Each cell's largest step to a neighbour. An even slope is no step, however steep."""
    roughness = np.where(np.isnan(lowest), np.float32("inf"), np.float32(0))
    for axis in np.flatnonzero(np.array(lowest.shape) > 1):
        rise = np.diff(lowest, axis=axis)
        holes = np.isnan(rise)
        rise[holes] = 0
        # A median over 20 m follows a hillside, but not a wall that matching has blurred.
        slope = cv2.medianBlur(np.ascontiguousarray(rise[::2, ::2]), 5)
        step = np.abs(rise - cv2.resize(slope, rise.shape[::-1])) / max(cell_m / 2, 1)
        step[holes] = 0
        along, step = np.swapaxes(roughness, 0, axis), np.swapaxes(step, 0, axis)
        for side in (along[1:], along[:-1]):
            np.maximum(side, step, out=side)
    return roughness / _noisiness(lowest, roughness)


def _noisiness(lowest: np.ndarray, roughness: np.ndarray) -> float:
    """By how much steps must be larger to count, in a noisy surface or one in whole metres."""
    some = np.isfinite(lowest[::3, ::3])
    if not some.any():
        return 1
    heights, calmest = lowest[::3, ::3][some], np.percentile(roughness[::3, ::3][some], 10)
    if (heights == np.rint(heights)).all():
        return 2
    # If even the calmest cells are steps, that is a canopy and not noise.
    return float(np.clip(4 * calmest / STEP_M, 1, 2)) if calmest < STEP_M else 1


def open_ground(lowest: np.ndarray, cell_m: float) -> tuple[np.ndarray, np.ndarray]:
    """The cells of wide smooth regions, as two masks: ground, and raised above it."""
    roughness = _roughness(lowest, cell_m)
    count, labels = cv2.connectedComponents((roughness < STEP_M).view(np.uint8), connectivity=4)
    regions: np.ndarray = labels
    cells = np.bincount(regions.ravel(), minlength=count)
    wide = cells >= min(SMALLEST_REGION_M2 / cell_m**2, lowest.size / 20)
    wide[0] = False
    bumpy = np.bincount(regions.ravel(), roughness.ravel(), count) > cells * STEP_M / 2
    # The share of its sides that may drop away from ground: less for what looks like a canopy.
    share = np.where(bumpy, 0.1, np.where(cells * cell_m**2 > LARGEST_ROOF_M2, 1, 0.4))
    across, down = _runs(regions, lowest), _runs(regions.T, lowest.T)
    kept = wide.copy()
    for _ in range(3):  # a low wing shows as raised only once the tower beside it has gone
        drops, sides = np.add(*(_drops(runs.of(kept), count, cell_m) for runs in (across, down)))
        kept &= drops <= share * sides
    ground = kept.take(regions)
    for runs, rows in ((across, ground), (down, ground.T)):
        rows[_decks(runs.of(kept), cell_m, WALL_M)] = False
        rows[_decks(runs.of(wide), cell_m, TALL_WALL_M)] = False
    # The tips of a small region that is mostly deck would lift the ground under all of it.
    mostly = np.bincount(regions[ground], minlength=count) > cells / 2
    ground &= (mostly | (cells > lowest.size / 10)).take(regions)
    return ground, (wide & ~bumpy).take(regions) & ~ground


def _runs(regions: np.ndarray, lowest: np.ndarray) -> _Runs:
    inside = np.pad(regions > 0, ((0, 0), (1, 1)))
    row, column = np.divmod(np.flatnonzero(inside[:, 1:] != inside[:, :-1]), inside.shape[1] - 1)
    row, first, last = row[::2], column[::2], column[1::2] - 1
    return _Runs(regions[row, first], row, first, last, lowest[row, first], lowest[row, last])


def _drops(runs: _Runs, count: int, cell_m: float) -> np.ndarray:
    """For each region, its sides that drop to the next region less those that rise; and all."""
    left, right, walls = runs.region[:-1], runs.region[1:], runs.walls(cell_m)
    inner = (left == right) & (runs.row[1:] == runs.row[:-1])  # both sides of a tree or a chimney
    drops = np.bincount(right, walls, count) - np.bincount(left, walls, count)
    sides = 2 * (np.bincount(runs.region, minlength=count) - np.bincount(right, inner, count))
    return np.stack([drops, sides])


def _decks(runs: _Runs, cell_m: float, wall_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Cells between a wall up and a wall down: bridges, and roofs that meet a hillside."""
    walls = runs.walls(cell_m, wall_m)
    walls *= (runs.first[1:] - runs.last[:-1]) * cell_m <= WALL_WIDTH_M
    at = np.flatnonzero(walls)
    up, down = at[:-1], at[1:]
    start = runs.first[up + 1]
    length = runs.last[down] + 1 - start
    deck = (walls[up] > walls[down]) & (runs.row[up] == runs.row[down])
    if wall_m > WALL_M and len(at):  # a street between two roofs whose inner walls are hidden
        floor = np.minimum.reduceat(np.minimum(runs.first_z, runs.last_z), at + 1)[:-1]
        deck &= floor > np.maximum(runs.last_z[up], runs.first_z[down + 1]) + WALL_M
    length *= deck & (length * cell_m <= WIDEST_DECK_M)
    columns = np.arange(length.sum()) + np.repeat(start - np.cumsum(length) + length, length)
    return np.repeat(runs.row[up], length), columns


def _roofs(lowest: np.ndarray, known: np.ndarray, raised: np.ndarray, cell_m: float) -> np.ndarray:
    """The raised regions with their walls, and what they enclose unless it is a yard below them."""
    closed = cv2.morphologyEx(raised.view(np.uint8), cv2.MORPH_CLOSE, square(7))
    roofs = cv2.dilate(closed, square(3))
    count, labels = cv2.connectedComponents(1 - roofs, connectivity=4)
    parts = labels.astype(np.intp)
    beside = cv2.erode(np.where(raised, lowest, np.float32("inf")), square(7))
    at_roof = np.isfinite(beside)
    on_top = np.bincount(parts[at_roof], minlength=count) > 0
    on_top &= np.bincount(parts.ravel()) * cell_m**2 < LARGEST_ROOF_M2
    on_top[parts[known | (at_roof & (lowest < beside - WALL_M))]] = False
    return on_top.take(parts) | roofs.view(bool)


def _metres_from(known: np.ndarray, cell_m: float) -> np.ndarray:
    cells = cv2.distanceTransform((~known).view(np.uint8), cv2.DIST_L2, 3)
    return np.minimum(cells, 1e6) * cell_m


def _canopy_height(above: np.ndarray, known: np.ndarray, cell_m: float) -> np.ndarray:
    """How high the low points of a closed forest stand, judged just inside its edges."""
    away_m = _metres_from(known, cell_m)
    floor = cv2.erode(np.where(np.isnan(above), np.float32("inf"), above), square(16 / cell_m))
    edge = (away_m > 16) & (away_m < 24) & np.isfinite(above)
    around = square(6 * REACH_M / cell_m).shape
    total = cv2.blur(np.where(edge, floor, np.float32(0)), around)
    mean = total / (cv2.blur(edge.astype(np.float32), around) + 1e-6)
    return np.maximum(mean, 0) * (away_m > 16)


def _low_points(
    above: np.ndarray, known: np.ndarray, window_m: float, cell_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Cells that are lowest in their window: gaps in a canopy, and others that may be ground."""
    closed = np.isnan(above) | known
    around = cv2.blur(np.where(closed, np.float32(0), above), (7, 7))
    above = np.where(closed, np.float32("inf"), above)
    lowest = above < cv2.erode(above, square(window_m / cell_m)) + TOLERANCE_M
    away_m = _metres_from(known, cell_m)
    gaps = lowest & (around - above > CANOPY_GAP_M) & (above < away_m) & (away_m > 20)
    near = above < TOLERANCE_M + TOLERANCE_SLOPE * away_m
    return gaps, lowest & ~gaps & (near | (away_m > REACH_M))


def lowest_of_four(surface: np.ndarray) -> np.ndarray:
    """Halve a surface's resolution, keeping the lowest value that is not NaN."""
    pairs = np.fmin(surface[::2], surface[1::2])
    return np.fmin(pairs[:, ::2], pairs[:, 1::2])


def at_cell_centres(ground: np.ndarray) -> np.ndarray:
    """Undo the bias of `lowest_of_four`, which on a slope picks the downhill corner."""
    east, south = slopes(ground)
    return ground + (np.abs(east) + np.abs(south)) / 4
