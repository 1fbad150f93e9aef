"""From a class raster to polygons that cover it with no gaps or overlaps.

A road or a forest can span the scene, so polygons are cut at the blocks' borders, and `region`
says which pieces belong together. A first pass looks only at those borders.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import shapely
from rasterio.windows import Window

from landtrace.scene.classes import LandClass
from landtrace.scene.cog import Map
from landtrace.scene.features import Features
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, occupied
from landtrace.vector.cracks import Cracks, trace_cracks
from landtrace.vector.pieces import Pieces, seams
from landtrace.vector.ragged import Rings, components, dot, to_polygons
from landtrace.vector.sieve import Sieve

# Pixels along the side of a block.
BLOCK = 512
# Pixels over which a step is evened out, at most, on either side.
MAX_SLOPE = 8
# Pixels. A vertex goes if that moves less than the square of this in area.
TOLERANCE = 0.9
# A block of more pieces is speckle, on which simplifying would spend much memory to gain nothing.
MAX_SIMPLIFIED = 8000


def trace_classes(
    classes: Layer, legend: Sequence[LandClass], *, min_area: float = 0.0, map: Map = map
) -> Iterator[Features]:
    """A valid coverage of the pixels whose code is in `legend`, in one or more batches.

    Patches under `min_area` square metres join their largest neighbour. The fields are `class`,
    `name`, `area_m2` and `region`. `map` runs the blocks and keeps their order.
    """
    grid = classes.grid
    codes = np.array([item.code for item in legend], np.int64)
    names = pa.array([item.name for item in legend], pa.string())
    blocks = occupied(classes, grid, BLOCK)
    read: Callable[[Window], Pieces] = partial(_read, classes, codes)
    if blocks and (least := math.ceil(min_area / (grid.resolution or 1.0) ** 2)) > 1:
        read = sieve = Sieve(read, least)
        sieve.survey(blocks, map)
    joined, _, stops = seams(blocks, map(lambda block: read(block).rim, blocks))
    pieces, ends = np.unique(joined, return_inverse=True)
    regions = pieces[components(len(pieces), *ends.reshape(2, -1))]
    traced = map(lambda block: _polygons(read(block), block, stops[block], grid), blocks)
    count = 0
    for polygons, kind, area in (
        traced if blocks else [(np.empty(0, object), codes[:0], np.empty(0))]
    ):
        region = np.arange(len(polygons)) + count
        here = slice(*np.searchsorted(pieces, [count, count + len(polygons)]))
        region[pieces[here] - count] = regions[here]
        count += len(polygons)
        fields = {"class": codes[kind], "name": names.take(kind), "area_m2": area}
        yield Features(polygons, pa.table(fields | {"region": region + 1}), grid.crs)


def _read(classes: Layer, codes: np.ndarray, block: Window) -> Pieces:
    values, valid = classes.read(classes.grid.window(block))
    kinds = np.zeros(valid.shape, np.uint16)
    for kind, code in enumerate(codes.tolist(), 1):
        np.copyto(kinds, kind, where=values[..., 0] == code)
    return Pieces.of(kinds * valid)


def _polygons(
    pieces: Pieces, block: Window, stops: list[np.ndarray], grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each piece's polygon in the CRS, its place in the legend, and its square metres."""
    kind = pieces.kinds[1:].astype(int) - 1
    if not len(kind):
        return np.empty(0, object), kind, np.empty(0)
    cracks, corner = trace_cracks(np.pad(pieces.labels, 1)), complex(block.col_off, block.row_off)
    points, rings = _vertices(cracks, np.concatenate([[], *stops]) - corner)
    polygons = to_polygons(points + corner, rings, cracks.label - 1, len(kind))
    if len(kind) <= MAX_SIMPLIFIED:
        polygons = shapely.coverage_simplify(polygons, TOLERANCE, simplify_boundary=False)
    area = _ground_areas(polygons, grid, block)
    return shapely.orient_polygons(shapely.transform(polygons, grid.to_world)), kind, area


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
    if grid.resolution is None:
        return np.full(len(polygons), np.nan)
    origin, size = (block.col_off, block.row_off), (block.width, block.height)
    corners = grid.to_world(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size + origin)
    scale = grid.ground_area(corners) * abs(grid.transform.determinant)
    x, y = ((shapely.get_coordinates(shapely.centroid(polygons)) - origin) / size).T
    top, bottom = scale[0] * (1 - x) + scale[1] * x, scale[2] * (1 - x) + scale[3] * x
    return (shapely.area(polygons) * (top * (1 - y) + bottom * y)).round(4)
