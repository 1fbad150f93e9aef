"""The grid on which a pair is scored, and the blocks of it that hold anything."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from landtrace.errors import InputError, OutsideAreaError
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
    pairs: Iterable[tuple[Labels, Labels]],
    declared: Declared,
    aoi: AoiValue | None,
    labelled_area: str | Path | None,
) -> list[Placed | None]:
    """Each prediction and truth on the truth's pixels, else the prediction's, else a grid of ours.

    A tile that the areas miss is None.
    """
    sides = [_laid_together(*pair) for pair in pairs]
    _check_overlap(sides)
    grids = [each[0].grid for each in map(_rasters, sides) if each]
    grids = grids or _grids_over([*map(_drawn, sides)], declared.pixel_size)
    placed: list[Placed | None] = []
    for pair, grid in zip(sides, grids, strict=True):
        try:
            placed.append(_on_grid(pair, grid, declared, aoi, labelled_area))
        except OutsideAreaError:
            placed.append(None)
            if len(placed) == len(sides) and not any(placed):
                raise
    return placed


def _rasters(pair: tuple[Labels, Labels]) -> list[Labels]:
    return [side for side in reversed(pair) if isinstance(side.keys, RasterKeys)]


def _drawn(pair: tuple[Labels, Labels]) -> list[Polygons]:
    return [side.keys.polygons for side in reversed(pair) if isinstance(side.keys, DrawnKeys)]


def _on_grid(
    pair: tuple[Labels, Labels],
    grid: Grid,
    declared: Declared,
    aoi: AoiValue | None,
    labelled_area: str | Path | None,
) -> Placed:
    (predicted, true), rasters = pair, _rasters(pair)
    if labelled_area is not None:
        true = replace(true, area=read_area(labelled_area, [grid], declared.crs))
    region = open_aoi(aoi, grid)
    if rasters:
        windows = [grid.window_of(each) for each in rasters[0].footprints()]
    else:
        windows = [window for polygons in _drawn(pair) for window in _windows(polygons, grid)]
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


def _check_overlap(pairs: list[tuple[Labels, Labels]]) -> None:
    """Refuse two sides that are of different places. One with no polygons at all is of any."""
    extents = ((pair, _extent(pair[0]), _extent(pair[1])) for pair in pairs)
    meet = {pair: a.padded(1).overlaps(b.padded(1)) for pair, a, b in extents if a and b}
    for (predicted, true), meets in meet.items():
        # In one tile of many, the few polygons of two layers may well lie apart.
        if not meets and (_rasters((predicted, true)) or not any(meet.values())):
            raise InputError(
                f"{predicted.name} and {true.name} share no ground. Check that they are of the "
                "same place, and that the CRS of each is right."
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


class _Spread(NamedTuple):
    """The boxes of two layers' polygons in the first one's CRS, and the metres in its units."""

    crs: CRS | None
    boxes: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, layers: list[Polygons]) -> _Spread:
        crs = next((each.crs for each in layers if each.crs), None)
        units = Grid(Affine.identity(), 1, 1, crs)
        boxes = np.concatenate([_boxes(each, units) for each in layers])
        if not len(boxes):
            return cls(crs, boxes, np.ones(2))
        middle = (boxes[:, :2].min(axis=0) + boxes[:, 2:].max(axis=0)) / 2
        scale = np.hypot(*units.ground_frame(middle[None])[0])
        if not np.isfinite(scale).all():
            raise InputError(
                f"The polygons lie outside the area of their CRS, {crs}. Correct the layers' CRS."
            )
        return cls(crs, boxes, scale)

    def grid(self, metres: float) -> Grid:
        """North up and around the boxes, of square pixels on the ground."""
        if not len(self.boxes):
            return Grid(Affine.identity(), 1, 1, self.crs)
        low, high = self.boxes[:, :2].min(axis=0), self.boxes[:, 2:].max(axis=0)
        across, down = metres / self.scale
        width, height = np.ceil((high - low) / (across, down) - 1e-6).astype(int).tolist()
        return Grid(Affine(across, 0, low[0], 0, -down, high[1]), width, height, self.crs)


def _grids_over(tiles: list[list[Polygons]], metres: float | None) -> list[Grid]:
    """A grid around each tile's layers. All have one size of pixel, since pixels are pooled."""
    spreads = [*map(_Spread.of, tiles)]
    sizes = np.concatenate([(boxes[:, 2:] - boxes[:, :2]) * scale for _, boxes, scale in spreads])
    area = sizes.prod(axis=1).sum() or 1
    if metres is not None and area > MAX_DRAWN_PIXELS * metres**2:
        raise InputError(
            f"--pixel-size {metres:g} would draw the polygons with over {MAX_DRAWN_PIXELS:,} "
            "pixels. Give a larger size, or leave it out."
        )
    if metres is None:
        pixels = max(_PIXELS_IN_ALL, _PIXELS_EACH * len(sizes))
        metres = 2.0 ** round(math.log2(area / pixels) / 2)
    return [each.grid(metres) for each in spreads]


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
