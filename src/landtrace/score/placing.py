"""The grid on which a pair is scored, and the blocks of it that hold anything."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.limits import MAX_DRAWN_PIXELS
from landtrace.scene.aoi import AoiValue, open_aoi
from landtrace.scene.features import iter_features
from landtrace.scene.grid import Grid
from landtrace.scene.label_rasters import RasterKeys
from landtrace.scene.label_vectors import DrawnKeys, read_area
from landtrace.scene.labels import Labels
from landtrace.scene.layer import blocks_touching
from landtrace.scene.polygons import Polygons
from landtrace.scene.region import Region
from landtrace.scene.source import Declared

BLOCK = 1024
# Two vector layers are drawn with this many pixels for each polygon, and at least this many in all.
_PIXELS_EACH, _PIXELS_IN_ALL = 1000, 4_000_000
_COARSE_SIDE = 2048


@dataclass(frozen=True)
class Placed:
    """Both sides on one grid. `empty_pixels` lie outside `blocks`, and are background on both."""

    predicted: Labels
    true: Labels
    grid: Grid
    blocks: list[Window]
    aoi: Region | None
    empty_pixels: int = 0


def place(
    predicted: Labels,
    true: Labels,
    declared: Declared,
    aoi: AoiValue | None,
    labelled_area: str | Path | None,
) -> Placed:
    """Take the truth's own pixels, else the prediction's, else a grid over both vector layers."""
    predicted, true = _laid_together(predicted, true)
    rasters = [side for side in (true, predicted) if isinstance(side.keys, RasterKeys)]
    drawn = [side.keys.polygons for side in (true, predicted) if isinstance(side.keys, DrawnKeys)]
    grid = rasters[0].grid if rasters else _grid_over(drawn, declared.pixel_size)
    _check_overlap(predicted, true)
    if labelled_area is not None:
        true = replace(true, area=read_area(labelled_area, [grid], declared.crs))
    region = open_aoi(aoi, grid)
    if rasters:
        windows = [grid.window_of(each) for each in rasters[0].footprints()]
    else:
        windows = [window for polygons in drawn for window in _windows(polygons, grid)]
    blocks = (
        region.blocks(windows, grid, BLOCK) if region else blocks_touching(windows, grid, BLOCK)
    )
    placed = Placed(predicted, true, grid, blocks, region)
    filled = not rasters and isinstance(true.keys, DrawnKeys) and true.keys.filled
    return replace(placed, empty_pixels=_empty_pixels(placed)) if filled else placed


def _empty_pixels(placed: Placed) -> int:
    """The scored pixels outside the blocks. Inside an area they are counted on a coarser grid."""
    grid, area = placed.grid, placed.true.area
    if area is None and placed.aoi is None:
        return grid.width * grid.height - sum(each.width * each.height for each in placed.blocks)
    step = math.ceil(max(grid.shape) / _COARSE_SIDE)
    coarse = grid.scaled(step)
    scored = np.ones(coarse.shape, bool) if area is None else area.draw(coarse) > 0
    if placed.aoi is not None:
        scored &= placed.aoi.mask(coarse)
    for block in placed.blocks:
        (top, bottom), (left, right) = np.ceil(np.divide(block.toranges(), step) - 0.5).astype(int)
        scored[top:bottom, left:right] = False
    return int(scored.sum()) * step**2


def _laid_together(predicted: Labels, true: Labels) -> tuple[Labels, Labels]:
    """Two rasters pair pixel by pixel unless both have a place."""
    if not (isinstance(predicted.keys, RasterKeys) and isinstance(true.keys, RasterKeys)):
        return predicted, true
    ours, theirs = predicted.grid, true.grid
    if (ours.transform.is_identity or theirs.transform.is_identity) and ours.shape != theirs.shape:
        raise InputError(
            f"{predicted.name} is {ours.width} x {ours.height} pixels, and {true.name} is "
            f"{theirs.width} x {theirs.height}. Give both the same size, or georeference both."
        )
    if ours.georeferenced:
        return predicted, replace(true, keys=true.keys.over(ours))
    return replace(predicted, keys=predicted.keys.over(theirs)), true


def _check_overlap(predicted: Labels, true: Labels) -> None:
    """Refuse two sides that are of different places. One with no polygons at all is of any."""
    ours, theirs = _extent(predicted), _extent(true)
    if ours and theirs and not ours.padded(1).overlaps(theirs.padded(1)):
        raise InputError(
            f"{predicted.name} and {true.name} share no ground. Check that they are of the same "
            "place, and that the CRS of each is right."
        )


def _extent(side: Labels) -> Grid | None:
    """Where the side lies. A layer with no polygon on the other's raster is read again, whole."""
    if not isinstance(side.keys, DrawnKeys) or len(side.keys.polygons):
        return side.grid
    batches = iter_features(side.paths[0], columns=(), crs=side.keys.polygons.crs)
    boxes = [(shapely.total_bounds(each.geometries), each.crs) for each in batches if len(each)]
    corners = np.array([box for box, _ in boxes if np.isfinite(box).all()]).reshape(-1, 2)
    if not len(corners):
        return None
    (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
    size = max(right - left, top - bottom, 1e-6) / 100
    return Grid(Affine(size, 0, left, 0, -size, top), 100, 100, boxes[0][1])


def _grid_over(layers: list[Polygons], metres: float | None) -> Grid:
    """A north-up grid around the layers, in the first one's CRS, of square pixels on the ground."""
    crs = next((each.crs for each in layers if each.crs), None)
    units = Grid(Affine.identity(), 1, 1, crs)
    boxes = np.concatenate([_boxes(each, units) for each in layers])
    if not len(boxes):
        return units
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    scale = np.hypot(*units.ground_frame((low + high)[None] / 2)[0])
    if not np.isfinite(scale).all():
        raise InputError(
            f"The polygons lie outside the area of their CRS, {crs}. Correct the CRS of the layers."
        )
    area = np.prod((boxes[:, 2:] - boxes[:, :2]) * scale, axis=1).sum()
    if metres is not None and area > MAX_DRAWN_PIXELS * metres**2:
        raise InputError(
            f"--pixel-size {metres:g} would draw the polygons with over {MAX_DRAWN_PIXELS:,} "
            "pixels. Give a larger size, or leave it out."
        )
    if metres is None:
        pixels = max(_PIXELS_IN_ALL, _PIXELS_EACH * len(boxes))
        metres = 2.0 ** round(math.log2(area / pixels) / 2)
    across, down = metres / scale
    width, height = np.ceil((high - low) / (across, down) - 1e-6).astype(int).tolist()
    return Grid(Affine(across, 0, low[0], 0, -down, high[1]), width, height, crs)


def _boxes(polygons: Polygons, grid: Grid) -> np.ndarray:
    """The polygons' bounds in the grid's pixels, for those that have a place on it."""
    points = polygons.bounds[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 2)
    corners = grid.to_pixels(points, polygons.crs).reshape(-1, 4, 2)
    corners = corners[np.isfinite(corners).all(axis=(1, 2))]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _windows(polygons: Polygons, grid: Grid) -> list[Window]:
    """Whole blocks around the polygons, each stretch of them once."""
    spans = np.unique(_boxes(polygons, grid) // BLOCK, axis=0).astype(int)
    spans[:, 2:] += 1 - spans[:, :2]
    return [Window(*span) for span in (spans * BLOCK).tolist()]
