"""Whether the building of a mapped footprint still stands."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from rasterio.windows import Window
from shapely.affinity import translate

from landtrace.compare.hidden import cloud_detail, is_blank, is_veiled
from landtrace.compare.regions import ROOM, Region
from landtrace.compare.shelf import Shapes, surroundings, window_around
from landtrace.scene.coregister import brightness
from landtrace.scene.layer import Layer, Patch

# Mean building probability under a footprint, as a share of the threshold. Between them is doubt.
STANDING, GONE = 0.5, 0.16
# Metres above ground: anything over the first may hide or be a roof, and the second is bare.
TALL, FLAT = 2.0, 0.7
# The channels of a building model.
ROOF, EDGE = range(2)


@dataclass(frozen=True)
class Verdict:
    """The status of one row and how sure it is; whether all of it is seen; its height."""

    row: int
    status: str
    confidence: float | None
    whole: bool
    height: float | None


@dataclass(frozen=True)
class Witness:
    """The layers that speak of a footprint, and the probability from which a pixel is roof."""

    probabilities: Layer
    image: Layer
    heights: Layer | None
    threshold: float

    def verdicts(self, footprints: Shapes, cell: Window) -> list[Verdict]:
        """A verdict on each of a cell's footprints, which are in the probabilities' pixels."""
        window = window_around(footprints.polygons, 1).intersection(surroundings(cell))
        grid = self.probabilities.grid.window(window)
        points, owner = _points_in(footprints.polygons)
        points -= window.col_off, window.row_off
        roof, known = _values_at(self.probabilities.read(grid), points)
        total, counted = np.bincount(owner), np.bincount(owner[known], minlength=len(footprints))
        support = np.bincount(owner[known], roof, len(total)) / np.maximum(counted, 1) / 255
        metres = np.full(len(total), np.nan)
        if self.heights:
            heights, known = _values_at(self.heights.read(grid), points)
            ends = np.bincount(owner[known], minlength=len(total)).cumsum()
            for index, own in enumerate(np.split(heights, ends[:-1])):
                metres[index] = np.median(own) if len(own) > total[index] / 2 else np.nan
        facts = (each.tolist() for each in (footprints.numbers, support, metres, counted / total))
        return list(map(self._verdict, footprints.polygons, *facts, strict=True))

    def shows(self, shape: shapely.Geometry, channel: int) -> float:
        """The mean probability of `ROOF` or `EDGE` over a shape; NaN where it is not seen."""
        if shape.is_empty:
            return np.nan
        window = window_around(shape, 1)
        patch = self.probabilities.read(self.probabilities.grid.window(window))
        points = _points_in(np.array([shape]))[0] - (window.col_off, window.row_off)
        values = _values_at(patch, points, channel)[0]
        return float(values.mean() / 255) if values.size else np.nan

    def is_hidden(self, shape: shapely.Geometry) -> bool:
        """Whether the image shows no ground under a shape."""
        window = window_around(shape, ROOM)
        gray = brightness(self.image.read(self.probabilities.grid.window(window)).values)
        shape = translate(shape, -window.col_off, -window.row_off)
        rows, columns = np.ogrid[: window.height, : window.width]
        mask = shapely.contains_xy(shape, columns + 0.5, rows + 0.5)
        within = shape.point_on_surface()  # a sliver may hold no pixel's centre
        mask[int(within.y), int(within.x)] = True
        region = Region(np.s_[:, :], mask)
        return is_blank(region, gray) or is_veiled(region, gray, self._smooth)

    @cached_property
    def _smooth(self) -> float:
        return cloud_detail(self.image, self.probabilities)

    def _verdict(
        self, polygon: shapely.Geometry, row: int, support: float, metres: float, seen: float
    ) -> Verdict:
        """From the mean probability, the height (NaN if unknown) and the share that is seen."""
        whole, height = seen >= 0.9, None if math.isnan(metres) else metres
        if seen >= 0.5 and support >= STANDING * self.threshold:
            return Verdict(row, "unchanged", support, whole, height)
        bare = support < GONE * self.threshold or metres < FLAT
        if bare and whole and not metres >= TALL and not self.is_hidden(polygon):
            return Verdict(row, "demolished", 1 - support, whole, height)
        return Verdict(row, "not_seen", None, whole, height)


def _points_in(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2) points spread evenly over the polygons, and whose each is, in ascending order.

    A polygon gets one or more, however small or thin it is.
    """
    corner, far = np.split(shapely.bounds(polygons), 2, axis=1)
    across = np.clip((far - corner).max(axis=1), 5, 32).astype(int)
    owner = np.repeat(np.arange(len(polygons)), across**2)
    first = np.cumsum(across**2) - across**2
    row, column = np.divmod(np.arange(len(owner)) - first[owner], across[owner])
    step = (far - corner) / across[:, None]
    points = corner[owner] + (np.column_stack([column, row]) + 0.5) * step[owner]
    shapely.prepare(polygons)
    inside = shapely.contains_xy(polygons[owner], *points.T)
    missed = ~np.logical_or.reduceat(inside, first)
    points[first[missed]] = shapely.get_coordinates(shapely.point_on_surface(polygons[missed]))
    inside[first[missed]] = True
    return points[inside], owner[inside]


def _values_at(patch: Patch, points: np.ndarray, channel: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """One channel at those of the points where it is valid, and the indices of those points."""
    x, y = points.T
    height, width = patch.valid.shape
    inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    columns, rows = x[inside].astype(int), y[inside].astype(int)
    valid = patch.valid[rows, columns]
    return patch.values[rows, columns, channel][valid], inside[valid]
