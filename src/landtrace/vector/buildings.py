"""From building probabilities to footprints, block by block."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from rasterio.windows import Window

from landtrace.scene.cog import Map
from landtrace.scene.features import Features
from landtrace.scene.grid import Grid, linear
from landtrace.scene.layer import Layer, occupied
from landtrace.vector.attributes import confidences, roof_heights
from landtrace.vector.cracks import Cracks, trace_cracks
from landtrace.vector.outlines import Outlines
from landtrace.vector.parting import Parted, part_block
from landtrace.vector.squaring import MIN_UNIT, to_footprints
from landtrace.vector.tidy import separate, single_valid
from landtrace.vector.walls import MAX_OVERSHOOT

# Square metres. Smaller buildings are dropped by default, and smaller courtyards always filled.
MIN_AREA, _MIN_COURTYARD = 8.0, 4.0
# Cells along the side of a block.
BLOCK = 1024

_ROW = np.dtype(
    [("polygon", object), ("cell_area", float), ("confidence", float), ("height", float)]
)


def trace_buildings(
    probabilities: Layer,
    *,
    threshold: float = 0.5,
    min_area: float = MIN_AREA,
    square: bool = True,
    heights: Layer | None = None,
    map: Map = map,
) -> Iterator[Features]:
    """One valid polygon for each building, none overlapping, in one or more batches.

    `probabilities` holds 0..255 for building and, if it has a second channel, for edge. The fields
    are `id`, `area_m2`, `confidence` and, with `heights`, `height_m`. `map` runs the blocks and
    keeps their order; the result does not depend on it.
    """
    grid = probabilities.grid
    tracer = _Tracer(probabilities, heights, threshold * 255, min_area, square)
    blocks = occupied(probabilities, grid, BLOCK)
    count = 0
    for rows in _joined(blocks, map(tracer, blocks), _reach(grid)):
        area = shapely.area(rows["polygon"]) * rows["cell_area"]
        kept = area >= min_area
        rows, area = rows[kept], area[kept]
        fields = {
            "id": np.arange(len(rows), dtype=np.int64) + count + 1,
            "area_m2": area.round(2) if grid.resolution else np.full(len(rows), np.nan),
            "confidence": rows["confidence"].round(4),
        }
        if heights is not None:
            fields["height_m"] = pa.array(rows["height"].copy(), mask=np.isnan(rows["height"]))
        count += len(rows)
        polygons = shapely.orient_polygons(shapely.transform(rows["polygon"], grid.to_world))
        yield Features(polygons, pa.table(fields), grid.crs)


def _joined(
    blocks: list[Window], traced: Iterable[tuple[np.ndarray, np.ndarray]], reach: float
) -> Iterator[np.ndarray]:
    """The blocks' buildings. Those near another block's wait until their neighbours are known."""
    waiting = np.empty(0, _ROW)
    for top, row in itertools.groupby(zip(blocks, traced, strict=True), lambda b: b[0].row_off):
        pending = [waiting]
        for _, (settled, exposed) in row:
            pending.append(exposed)
            if len(settled):
                yield settled
        waiting = np.concatenate(pending)
        waiting["polygon"] = separate(waiting["polygon"])
        # A building belongs to the block of its top, so later ones begin below this row.
        clear = shapely.bounds(waiting["polygon"])[:, 3] < top + BLOCK - reach
        if clear.any():
            yield waiting[clear]
        waiting = waiting[~clear]
    yield waiting


def _reach(grid: Grid) -> float:
    """The most cells by which a polygon can stick out of its building's cells."""
    return (MAX_OVERSHOOT + 1) * max(1.0, MIN_UNIT / min(grid.pixel_size or (1.0,)))


@dataclass(frozen=True)
class _Tracer:
    """Traces the buildings whose first cell is in a block, in the cells of the whole grid."""

    probabilities: Layer
    heights: Layer | None
    level: float
    min_area: float
    square: bool

    def __call__(self, block: Window) -> tuple[np.ndarray, np.ndarray]:
        """The buildings that are settled, and those that another block's building may touch."""
        nothing = np.empty(0, _ROW), np.empty(0, _ROW)
        parted = part_block(self.probabilities, block, self.level, BLOCK)
        if parted is None:
            return nothing
        grid = self.probabilities.grid.window(parted.window)
        middle = grid.to_world(np.array([[grid.width / 2, grid.height / 2]]))
        frame = grid.ground_frame(middle)[0] @ linear(grid.transform)
        cell_area = abs(np.linalg.det(frame))

        cracks = trace_cracks(parted.labels)
        points = cracks.points(_crossings(parted, cracks, self.level))
        area = cracks.rings.area(points) * cell_area
        kept = _kept_rings(cracks, area, self.min_area)
        if not kept.any():
            return nothing
        outlines = Outlines(points, cracks.twin, cracks.rings, cracks.label).select(kept)
        shells = kept & (area > 0)
        label = cracks.label[shells]

        origin = complex(parted.window.col_off, parted.window.row_off)
        rows = np.empty(len(label), _ROW)
        rows["polygon"] = to_footprints(outlines, frame, origin, self.square)
        rows["cell_area"], rows["confidence"] = cell_area, confidences(parted, cracks)[label]
        if self.heights is not None:
            rows["height"] = roof_heights(parted, self.heights.read(grid))[label]
        own = _in_block(cracks.cell[cracks.rings.starts[shells]], parted.window, block)
        return self._sorted_out(rows[own], rows["polygon"][~own])

    def _sorted_out(self, rows: np.ndarray, foreign: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid, polygons = self.probabilities.grid, rows["polygon"]
        bounds = shapely.bounds(polygons)
        outside = (bounds[:, :2] < 0).any(axis=1) | (bounds[:, 2:] > grid.shape[::-1]).any(axis=1)
        scene = shapely.box(0, 0, grid.width, grid.height)
        polygons[outside] = single_valid(shapely.intersection(polygons[outside], scene))
        rows["polygon"] = separate(polygons)
        rows = rows[shapely.is_geometry(rows["polygon"])]
        # The other block may shape its buildings otherwise than this one, which saw only a part.
        around = shapely.bounds(foreign) + np.array([-2, -2, 2, 2]) * _reach(grid)
        exposed = np.zeros(len(rows), bool)
        exposed[shapely.STRtree(rows["polygon"]).query(shapely.box(*around.T))[1]] = True
        return rows[~exposed], rows[exposed]


def _kept_rings(cracks: Cracks, area: np.ndarray, min_area: float) -> np.ndarray:
    """The shells and holes of the buildings that may be large enough. A hole's `area` is below 0.

    A roof within a roof that is too small to be a building is part of the outer one, not a hole.
    """
    roofed = (area < 0) & (area > -min_area) & (cracks.rings.total(cracks.beyond == 0) == 0)
    within = cracks.beyond[cracks.rings.spread(roofed)]
    # Squaring gives a small building back its corners, and with them some of its area.
    large = np.setdiff1d(cracks.label[area > min_area * 0.75], within)
    return np.isin(cracks.label, large) & ~roofed & ((area > 0) | (area < -_MIN_COURTYARD))


def _crossings(parted: Parted, cracks: Cracks, level: float) -> np.ndarray:
    """How far the outline lies from each crack's cell towards the cell beyond, from 0 to 1.

    An outer wall is where the probability passes `level`; a party wall is on the edge's ridge.
    """
    step = cracks.step
    inner, outer = cracks.cell, cracks.cell + step
    building, edge = parted.building.ravel(), parted.edge.ravel()
    high = building[inner].astype(np.float32)
    way = (high - level) / np.maximum(high - building[outer], 1)
    way[~parted.valid.ravel()[outer]] = 0.5
    shared = np.flatnonzero(cracks.beyond)
    profile = edge[inner[shared] + step[shared] * np.arange(-1, 3)[:, None]].astype(float) ** 2
    way[shared] = 0.5 + np.array([-2.25, -0.75, 0.75, 2.25]) @ profile / (profile.sum(axis=0) + 1)
    return np.clip(way.astype(float), 0.05, 0.95)


def _in_block(cells: np.ndarray, window: Window, block: Window) -> np.ndarray:
    """Which of the window's cells, given by flat index, lie in the block."""
    row, column = np.divmod(cells, window.width)
    row, column = row + window.row_off - block.row_off, column + window.col_off - block.col_off
    return (row >= 0) & (row < block.height) & (column >= 0) & (column < block.width)
