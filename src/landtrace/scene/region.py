"""Polygons that bound the work on a scene, as masks and as lists of blocks."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import rasterio.features
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window

from landtrace.scene.crs import same_crs, transform_points
from landtrace.scene.grid import Grid
from landtrace.scene.layer import blocks_touching


@dataclass(frozen=True, eq=False)
class Region:
    """An array of polygons in `crs`, which may overlap, and the files that they came from."""

    polygons: np.ndarray
    crs: CRS | None
    paths: tuple[str, ...] = ()

    @classmethod
    def over(
        cls, grid: Grid, polygons: np.ndarray, crs: CRS | None, paths: tuple[str, ...] = ()
    ) -> Region | None:
        """The parts of valid polygons that lie near `grid`, in its CRS; None if none meets it."""
        # Cut first: a country's outline has no place in a town's projection.
        near = cls(polygons, crs)._near(grid.padded(max(grid.shape) // 16 + 1))
        if len(near) and grid.crs is not None and not same_crs(crs, grid.crs):
            extent = np.ptp(shapely.total_bounds(near).reshape(2, 2), axis=0).max()
            near = shapely.segmentize(near, extent / 256)  # Straight edges bend in another CRS.
            near = shapely.transform(near, lambda points: transform_points(points, crs, grid.crs))
            near = near[np.isfinite(shapely.bounds(near)).all(axis=1)]
        outline = shapely.Polygon(grid.outline())
        near = near[shapely.intersects(near, outline) & ~shapely.touches(near, outline)]
        return cls(near, grid.crs, paths) if len(near) else None

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the polygons do."""
        return hashlib.sha256(b"".join(shapely.to_wkb(self.polygons))).hexdigest()[:32]

    def mask(self, grid: Grid) -> np.ndarray:
        """Which pixels of `grid` have their centre inside."""
        near = self._near(grid.padded(1))
        if not len(near):
            return np.zeros(grid.shape, bool)
        in_pixels = shapely.transform(near, lambda points: grid.to_pixels(points, self.crs))
        return rasterio.features.rasterize(in_pixels, grid.shape, dtype="uint8").view(bool)

    def blocks(self, windows: Iterable[Window], grid: Grid, size: int) -> list[Window]:
        """The blocks of `grid` that touch both the region and one of the windows, in row order."""
        in_pixels = shapely.transform(self.polygons, lambda p: grid.to_pixels(p, self.crs))
        boxes, bounds = _boxes(windows), shapely.bounds(in_pixels)
        window_of, polygon_of = shapely.STRtree(in_pixels).query(shapely.box(*boxes.T))
        low = np.maximum(boxes[window_of, :2], np.floor(bounds[polygon_of, :2])).astype(int)
        high = np.minimum(boxes[window_of, 2:], np.ceil(bounds[polygon_of, 2:])).astype(int)
        shared = [Window(*box) for box in np.hstack([low, (high - low).clip(0)]).tolist()]
        blocks = blocks_touching(shared, grid, size)
        hits = shapely.STRtree(shapely.box(*_boxes(blocks).T)).query(in_pixels, "intersects")[1]
        return [blocks[number] for number in np.unique(hits)]

    @cached_property
    def _bounds(self) -> np.ndarray:
        return shapely.bounds(self.polygons)

    def _near(self, grid: Grid) -> np.ndarray:
        """The polygons, cut to the box around a grid."""
        ring = transform_points(grid.outline(16), grid.crs, self.crs)
        ring = ring[np.isfinite(ring).all(axis=1)]
        if not len(ring):
            return self.polygons[:0]
        low, high = ring.min(axis=0), ring.max(axis=0)
        close = (self._bounds[:, :2] < high).all(axis=1) & (self._bounds[:, 2:] > low).all(axis=1)
        parts = shapely.get_parts(shapely.clip_by_rect(self.polygons[close], *low, *high))
        return parts[shapely.area(parts) > 0]


def _boxes(windows: Iterable[Window]) -> np.ndarray:
    """(N, 4) left, top, right and bottom."""
    boxes = np.array([window.flatten() for window in windows], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes
