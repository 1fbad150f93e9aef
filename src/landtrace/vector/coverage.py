"""From a class raster to polygons that cover it with no gaps or overlaps.

A road or a forest can span the scene, so polygons are cut at the blocks' borders, and `region`
says which pieces belong together. A first pass looks only at those borders.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import rasterio.features
import shapely
from rasterio.windows import Window

from landtrace.scene.classes import LandClass
from landtrace.scene.features import Features
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, occupied
from landtrace.vector.buildings import Mapper
from landtrace.vector.cracks import Cracks, trace_cracks
from landtrace.vector.ragged import Rings, components, dot, to_polygons

# Pixels along the side of a block.
BLOCK = 512
# Pixels over which a step is evened out, at most, on either side.
MAX_SLOPE = 8
# Pixels. A vertex goes if that moves less than the square of this in area.
TOLERANCE = 0.9
# A block of more pieces is speckle, on which simplifying would spend much memory to gain nothing.
MAX_SIMPLIFIED = 8000
# Pixels read around a block, at most, to tell a speck from the tip of something large.
MAX_MARGIN = 128

# The cell just beyond each side of a block, in blocks: top, right, bottom, left.
_BESIDE = ((-1, 0), (0, 1), (1, 0), (0, -1))


def trace_classes(
    classes: Layer, legend: Sequence[LandClass], *, min_area: float = 0.0, map: Mapper = map
) -> Iterator[Features]:
    """A valid coverage of the pixels whose code is in `legend`, in one or more batches.

    Patches under `min_area` square metres join their largest neighbour. The fields are `class`,
    `name`, `area_m2` and `region`. `map` runs the blocks and keeps their order.
    """
    grid = classes.grid
    codes = np.array([item.code for item in legend], np.int64)
    names = pa.array([item.name for item in legend], pa.string())
    tracer = _Tracer(classes, codes, math.ceil(min_area / (grid.resolution or 1.0) ** 2))
    blocks = occupied(classes, grid, BLOCK)
    plans, pieces, regions = _survey(blocks, map(tracer.rim, blocks))
    traced = map(tracer.polygons, plans)
    count = 0
    for polygons, kind, area in (
        traced if blocks else [(np.empty(0, object), codes[:0], np.empty(0))]
    ):
        region = np.arange(len(polygons)) + count
        joined = slice(*np.searchsorted(pieces, [count, count + len(polygons)]))
        region[pieces[joined] - count] = regions[joined]
        count += len(polygons)
        fields = {"class": codes[kind], "name": names.take(kind), "area_m2": area}
        yield Features(polygons, pa.table(fields | {"region": region + 1}), grid.crs)


@dataclass(frozen=True)
class _Rim:
    """A block's number of pieces, and the piece (from 1) and class along each of its sides."""

    count: int
    pieces: list[np.ndarray]
    kinds: list[np.ndarray]


@dataclass(frozen=True)
class _Plan:
    """A block, and the corners (complex, in its pixels) that its neighbours put on its sides."""

    block: Window
    stops: list[np.ndarray]


def _survey(
    blocks: list[Window], rims: Iterable[_Rim]
) -> tuple[list[_Plan], np.ndarray, np.ndarray]:
    """Each block's plan, the pieces that go on in another block, and the region of each."""
    plans = {(b.row_off // BLOCK, b.col_off // BLOCK): _Plan(b, []) for b in blocks}
    waiting: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}
    links, count = [np.empty((2, 0), np.int64)], 0
    for (row, column), rim in zip(plans, rims, strict=True):
        for side, (down, across) in enumerate(_BESIDE):
            place = row + down, column + across
            if place not in plans:
                continue
            pieces, kinds = rim.pieces[side].astype(np.int64) + count - 1, rim.kinds[side]
            stops = np.flatnonzero(np.diff(kinds)) + 1
            far = BLOCK * (down + across < 0)
            plans[place].stops.append(stops + 1j * far if down else far + 1j * stops)
            if down + across > 0:
                waiting[*place, side ^ 2] = pieces, kinds
            else:
                other_pieces, other_kinds = waiting.pop((row, column, side))
                same = (kinds == other_kinds) & (kinds > 0)
                links.append(np.unique([pieces[same], other_pieces[same]], axis=1))
        count += rim.count
    pieces, ends = np.unique(np.hstack(links), return_inverse=True)
    return list(plans.values()), pieces, pieces[components(len(pieces), *ends.reshape(2, -1))]


@dataclass(frozen=True)
class _Tracer:
    """The two passes over a block. A kind is a place in the legend, counted from 1; 0 is none."""

    classes: Layer
    codes: np.ndarray
    min_pixels: int

    def rim(self, block: Window) -> _Rim:
        kinds, labels, count = self._pieces(block)
        sides = np.s_[1, 1:-1], np.s_[1:-1, -2], np.s_[-2, 1:-1], np.s_[1:-1, 1]
        return _Rim(count, [labels[s].copy() for s in sides], [kinds[s].copy() for s in sides])

    def polygons(self, plan: _Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each piece's polygon in the CRS, its place in the legend, and its square metres."""
        kinds, labels, count = self._pieces(plan.block)
        if not count:
            return np.empty(0, object), np.empty(0, int), np.empty(0)
        cracks = trace_cracks(labels)
        kind = np.empty(count, int)
        kind[cracks.label - 1] = kinds.ravel()[cracks.cell[cracks.rings.starts]] - 1
        points, rings = _vertices(cracks, np.concatenate([[], *plan.stops]))
        points += complex(plan.block.col_off, plan.block.row_off)
        polygons = to_polygons(points, rings, cracks.label - 1, count)
        if count <= MAX_SIMPLIFIED:
            polygons = shapely.coverage_simplify(polygons, TOLERANCE, simplify_boundary=False)
        grid = self.classes.grid
        area = _ground_areas(polygons, grid, plan.block)
        return shapely.orient_polygons(shapely.transform(polygons, grid.to_world)), kind, area

    def _pieces(self, block: Window) -> tuple[np.ndarray, np.ndarray, int]:
        """The block's kinds and numbered pieces, both with a rim of zeros, and how many pieces."""
        kinds = np.pad(self._kinds(block), 1)
        labels, count = np.zeros(kinds.shape, np.int32), 0
        for kind in np.flatnonzero(np.bincount(kinds.ravel())[1:]) + 1:
            mask = (kinds == int(kind)).view(np.uint8)
            found, numbered = cv2.connectedComponents(mask, connectivity=4)
            cv2.add(numbered, np.array([float(count)]), dst=labels, mask=mask)
            count += found - 1
        return kinds, labels, count

    def _kinds(self, block: Window) -> np.ndarray:
        margin = min(self.min_pixels, MAX_MARGIN)
        values, valid = self.classes.read(self.classes.grid.window(block).padded(margin))
        kinds = np.zeros(valid.shape, np.uint16)
        for kind, code in enumerate(self.codes.tolist(), 1):
            np.copyto(kinds, kind, where=values[..., 0] == code)
        kinds *= valid
        if self.min_pixels > 1:
            size = min(self.min_pixels, kinds.size - 1)
            kinds = rasterio.features.sieve(kinds, size, mask=kinds > 0)
        return kinds[margin : margin + block.height, margin : margin + block.width]


def _vertices(cracks: Cracks, stops: np.ndarray) -> tuple[np.ndarray, Rings]:
    """The rings' vertices. Where regions meet, and on the outside, they are pixels' corners."""
    points = cracks.points(0.5 - 0.5j) - (1 + 1j)  # Where each crack begins, less the rim
    before, outer = cracks.rings.preceding, cracks.beyond == 0
    junction = cracks.beyond != cracks.beyond[before]
    junction[outer] |= np.isin(points[outer], stops)
    kept = junction | (cracks.side != cracks.side[before])
    return _without_stairs(points[kept], Rings(cracks.rings.total(kept)), (junction | outer)[kept])


def _without_stairs(
    points: np.ndarray, rings: Rings, fixed: np.ndarray
) -> tuple[np.ndarray, Rings]:
    """Turn each step of one pixel into a slope between the middles of its treads.

    No line moves by more than half a pixel, so none can cross, and both neighbours do the same.
    """
    before, after = rings.preceding, rings.following
    edge = points[after] - points
    length = np.abs(edge)
    step = (length == 1) & ~fixed & ~fixed[after] & (dot(edge[before], edge[after]) > 0)
    cut = step | step[before]
    half = np.sign(edge.real) + 1j * np.sign(edge.imag)
    half *= np.minimum(length / 2, MAX_SLOPE)
    doubled = np.column_stack([points - half[before] * cut, points + half * cut]).ravel()
    rings = Rings(rings.sizes * 2)
    distinct = doubled != doubled[rings.following]
    return doubled[distinct], Rings(rings.total(distinct))


def _ground_areas(polygons: np.ndarray, grid: Grid, block: Window) -> np.ndarray:
    """True square metres of polygons in pixels, from the scale at each of the block's corners."""
    origin, size = (block.col_off, block.row_off), (block.width, block.height)
    corners = grid.to_world(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size + origin)
    scale = grid.ground_area(corners) * abs(grid.transform.determinant)
    x, y = ((shapely.get_coordinates(shapely.centroid(polygons)) - origin) / size).T
    top, bottom = scale[0] * (1 - x) + scale[1] * x, scale[2] * (1 - x) + scale[3] * x
    return (shapely.area(polygons) * (top * (1 - y) + bottom * y)).round(4)
