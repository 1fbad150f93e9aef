"""Layers held in memory, and probabilities like a network's, made from known polygons."""

from dataclasses import dataclass

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.crs import CRS

from landtrace.scene.features import concatenate
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch
from landtrace.vector.buildings import trace_buildings

UTM = CRS.from_epsg(32633)
ORIGIN = np.array([500_000.0, 5_000_000.0])


@dataclass
class ArrayLayer:
    """Reads only windows of its own grid."""

    values: np.ndarray
    grid: Grid
    valid: np.ndarray | None = None

    def footprints(self):
        return [self.grid]

    def read(self, grid):
        window = self.grid.window_of(grid)
        inside = self.grid.clip(window)
        patch = Patch.empty(grid.shape, self.values.shape[2], self.values.dtype)
        top, left = inside.row_off - window.row_off, inside.col_off - window.col_off
        target = np.s_[top : top + inside.height, left : left + inside.width]
        patch.values[target] = self.values[inside.toslices()]
        patch.valid[target] = True if self.valid is None else self.valid[inside.toslices()]
        return patch


def utm_grid(metres, cell=0.6):
    """A square whose south-west corner is at ORIGIN."""
    size = round(metres / cell)
    return Grid(Affine(cell, 0, ORIGIN[0], 0, -cell, ORIGIN[1] + size * cell), size, size, UTM)


def placed(polygons):
    """Polygons in metres from ORIGIN, in UTM."""
    return shapely.transform(np.array(polygons, object), lambda points: points + ORIGIN)


def probabilities(polygons, grid, blur=0.8, noise=0.0, seed=0):
    """Blurred building and edge channels. `noise` wobbles the outlines by that many cells."""
    fine = grid.scaled(0.25)
    drawn = {"out_shape": fine.shape, "transform": fine.transform, "dtype": "uint8"}
    roofs = rasterio.features.rasterize(polygons, **drawn)
    walls = rasterio.features.rasterize(shapely.boundary(polygons), **drawn)
    walls = cv2.dilate(walls, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9)))
    values = cv2.resize(
        np.dstack([roofs, walls]) * 255, grid.shape[::-1], None, 0, 0, cv2.INTER_AREA
    )
    if noise:
        field = np.random.default_rng(seed).normal(size=(*grid.shape, 2)).astype(np.float32)
        field = cv2.GaussianBlur(field, None, 2.5)
        where = np.indices(grid.shape)[::-1].transpose(1, 2, 0) + field * noise / field.std()
        values = cv2.remap(values, where.astype(np.float32), None, cv2.INTER_LINEAR)
    return ArrayLayer(cv2.GaussianBlur(values, None, blur), grid)


def traced(layer, **options):
    return concatenate(list(trace_buildings(layer, **options)))


def best_ious(truth, found):
    """For each true polygon, its IoU with the found one that fits it best."""
    a, b = shapely.STRtree(found).query(truth, "intersects")
    common = shapely.area(shapely.intersection(truth[a], found[b]))
    best = np.zeros(len(truth))
    np.maximum.at(best, a, common / (shapely.area(truth[a]) + shapely.area(found[b]) - common))
    return best


def assert_clean(polygons):
    """Valid polygons that do not overlap, and have the same vertices where they touch."""
    assert set(shapely.get_type_id(polygons)) <= {shapely.GeometryType.POLYGON}
    assert shapely.is_valid(polygons).all()
    a, b = shapely.STRtree(polygons).query(polygons, "intersects")
    assert shapely.touches(polygons[a[a < b]], polygons[b[a < b]]).all()
    assert shapely.coverage_is_valid(polygons)
