"""Whether the building of a mapped footprint still stands."""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from landtrace.compare.likeness import is_blank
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
        seen = self.probabilities.read(grid)
        heights = self.heights.read(grid) if self.heights else None
        verdicts = []
        for row, polygon in zip(footprints.numbers.tolist(), footprints.polygons, strict=True):
            points = _points_in(polygon)
            pixels = points - (window.col_off, window.row_off)
            roof = _values_at(seen, pixels) / 255
            height = _values_at(heights, pixels) if heights else np.empty(0)
            metres = float(np.median(height)) if len(height) > len(points) / 2 else None
            status, confidence = self._judge(roof, metres, len(roof) / len(points))
            if status == "demolished" and self._is_hidden(polygon):
                status, confidence = "not_seen", None
            verdicts.append(
                Verdict(row, status, confidence, len(roof) >= 0.9 * len(points), metres)
            )
        return verdicts

    def shows(self, shape: shapely.Geometry, channel: int) -> float:
        """The mean probability of `ROOF` or `EDGE` over a shape; NaN where it is not seen."""
        if shape.is_empty:
            return np.nan
        values = _values_at(*self._around(shape, self.probabilities), channel)
        return float(values.mean() / 255) if values.size else np.nan

    def _judge(
        self, roof: np.ndarray, height: float | None, seen: float
    ) -> tuple[str, float | None]:
        if seen < 0.5:
            return "not_seen", None
        support = float(roof.mean())
        metres = np.nan if height is None else height
        if support >= STANDING * self.threshold:
            return "unchanged", support
        bare = support < GONE * self.threshold or metres < FLAT
        if bare and seen >= 0.9 and not metres >= TALL:
            return "demolished", 1 - support
        return "not_seen", None

    def _is_hidden(self, polygon: shapely.Geometry) -> bool:
        picture, points = self._around(polygon, self.image)
        gray = Patch(brightness(picture.values)[..., None], np.ones_like(picture.valid))
        return is_blank(_values_at(gray, points))

    def _around(self, shape: shapely.Geometry, layer: Layer) -> tuple[Patch, np.ndarray]:
        """A layer around one shape, and the shape's points in that patch."""
        window = window_around(shape, 1)
        patch = layer.read(self.probabilities.grid.window(window))
        return patch, _points_in(shape) - (window.col_off, window.row_off)


def _points_in(polygon: shapely.Geometry) -> np.ndarray:
    """(N, 2) points spread evenly over a polygon: one or more, however small or thin it is."""
    left, top, right, bottom = polygon.bounds
    count = int(np.clip(max(right - left, bottom - top), 5, 32))
    shares = (np.arange(count) + 0.5) / count
    x, y = np.meshgrid(left + shares * (right - left), top + shares * (bottom - top))
    inside = shapely.contains_xy(polygon, x, y)
    if not inside.any():
        return shapely.get_coordinates(shapely.point_on_surface(polygon))
    return np.column_stack([x[inside], y[inside]])


def _values_at(patch: Patch, points: np.ndarray, channel: int = 0) -> np.ndarray:
    """One channel at those of the points where it is valid."""
    inside = ((points >= 0) & (points < patch.valid.shape[::-1])).all(axis=1)
    columns, rows = points[inside].astype(int).T
    return patch.values[rows, columns, channel][patch.valid[rows, columns]]
