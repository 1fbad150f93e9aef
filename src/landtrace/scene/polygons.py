"""Very many polygons, held compactly and drawn onto any grid."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import rasterio.features
import shapely
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.limits import MAX_LABEL_BYTES, MAX_LABEL_POLYGONS
from landtrace.scene.crs import parse_crs, transform_points
from landtrace.scene.features import (
    Bounds,
    Features,
    is_mirrored,
    iter_features,
    polygon_parts,
    repair,
    reproject,
)
from landtrace.scene.grid import Grid
from landtrace.scene.vector_file import VectorInfo
from landtrace.wording import without_secrets

_RUN = 256  # Neighbouring polygons that share one box in the index
# A layer this small is not filtered by place, so rows without geometry are counted as such.
_READ_WHOLE = 100_000


@dataclass(frozen=True, eq=False)
class Polygons:
    """Single polygons as WKB, a quarter the size of shapely's objects, each with a key."""

    wkb: pa.ChunkedArray
    bounds: np.ndarray
    keys: np.ndarray
    crs: CRS | None
    paths: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def extent(self) -> Bounds:
        """The box around all the polygons."""
        return (*self.bounds[:, :2].min(axis=0).tolist(), *self.bounds[:, 2:].max(axis=0).tolist())

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the polygons do."""
        hashed = hashlib.sha256(self.keys.tobytes())
        for chunk in self.wkb.chunks:
            hashed.update(b"".join(chunk.to_pylist()))
        return hashed.hexdigest()

    def near(self, grid: Grid) -> np.ndarray:
        """The rows of the polygons whose boxes touch the grid."""
        if not len(self):
            return np.empty(0, int)
        box = box_around(grid, self.crs)
        order, run_bounds = self._index
        runs = np.flatnonzero(_touching(run_bounds, box))
        places = (runs[:, None] * _RUN + np.arange(_RUN)).ravel()
        rows = order[places[places < len(order)]]
        return np.sort(rows[_touching(self.bounds[rows], box)])

    def draw(self, grid: Grid) -> np.ndarray:
        """For each pixel, one more than the row of the polygon over its centre, or 0.

        Where polygons overlap the smaller is on top, as a pond drawn over a field should be.
        """
        drawn = np.zeros(grid.shape, np.int32)
        rows = self.near(grid)
        shapes = shapely.from_wkb([self.wkb[row].as_py() for row in rows.tolist()])
        order = np.argsort(-shapely.area(shapes), kind="stable")
        shapes = shapely.clip_by_rect(shapes[order], *box_around(grid.padded(2), self.crs))
        parts, parents = polygon_parts(reproject(shapes, self.crs, grid.crs))
        if len(parts):
            numbered = zip(_as_geojson(parts), (rows[order][parents] + 1).tolist(), strict=True)
            rasterio.features.rasterize(numbered, out=drawn, transform=grid.transform)
        return drawn

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows sorted into strips and along them, and the box of each run of them."""
        strip = _RUN * max(1, round((len(self) / _RUN) ** 0.5))
        by_x = np.argsort(self.bounds[:, 0], kind="stable")
        order = by_x[np.lexsort((self.bounds[by_x, 1], np.arange(len(self)) // strip))]
        starts = np.arange(0, len(self), _RUN)
        low = np.minimum.reduceat(self.bounds[order, :2], starts)
        high = np.maximum.reduceat(self.bounds[order, 2:], starts)
        return order, np.hstack([low, high])


class PolygonReader:
    """Gathers the polygons of vector files that lie on some sheets, and counts the rest.

    With no sheets it keeps everything. `crs` stands in for one that a file lacks.
    """

    def __init__(self, sheets: Sequence[Grid] = (), crs: CRS | str | None = None) -> None:
        crs = parse_crs(crs) if crs else None
        self.sheets, self.fallback_crs = sheets, crs or (sheets[0].crs if sheets else None)
        self.crs = None if sheets else crs
        self.rows = self.outside = self.repaired = self.without_area = 0
        self.lacked_crs = False
        self._paths: list[str] = []
        self._wkb: list[pa.Array] = []
        self._bounds = [np.empty((0, 4))]
        self._keys = [np.empty(0, np.int32)]

    def batches(
        self, path: str | Path, info: VectorInfo, columns: Sequence[str] = ()
    ) -> Iterator[Features]:
        """A file's rows on the sheets, repaired, in the CRS of the first file that was read."""
        crs = info.crs or self.fallback_crs
        self.crs = self.crs or crs
        self.lacked_crs |= info.crs is None
        self._paths.append(without_secrets(str(path)))
        self.rows += info.count
        self.outside += info.count
        boxes = np.array([box_around(sheet, crs) for sheet in self.sheets]).reshape(-1, 4)
        tree = shapely.STRtree(shapely.box(*boxes.T))
        bounds = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)) if len(boxes) else None
        mirrored = bool(self.sheets) and is_mirrored(path, self.sheets[0], info)
        if info.count <= _READ_WHOLE or mirrored:
            bounds = None
        for batch in iter_features(path, columns=columns, bounds=bounds, crs=crs, info=info):
            if mirrored:
                batch = batch.mirrored()
            if self.sheets:
                kept = ~np.isfinite(shapely.bounds(batch.geometries)).all(axis=1)
                kept[tree.query(batch.geometries)[0]] = True
                batch = batch.take(kept)
            shapes = repair(batch.geometries)
            has_area = ~shapely.is_missing(shapes)
            self.outside -= len(batch)
            self.without_area += int((~has_area).sum())
            self.repaired += int((has_area & ~shapely.is_valid(batch.geometries)).sum())
            yield Features(shapes, batch.table, crs).take(has_area).to_crs(self.crs)
            self._check_size(path)

    def add(self, geometries: np.ndarray, keys: np.ndarray) -> None:
        """Keep these geometries; each part of a multipolygon becomes a polygon of its own."""
        parts, rows = polygon_parts(geometries)
        self._wkb.append(pa.array(shapely.to_wkb(parts), pa.binary()))
        self._bounds.append(shapely.bounds(parts))
        self._keys.append(keys[rows].astype(np.int32))

    def polygons(self) -> Polygons:
        """All that was added."""
        wkb = pa.chunked_array(self._wkb, pa.binary())
        bounds, keys = np.concatenate(self._bounds), np.concatenate(self._keys)
        return Polygons(wkb, bounds, keys, self.crs, tuple(self._paths))

    def _check_size(self, path: str | Path) -> None:
        count, size = sum(map(len, self._keys)), sum(chunk.nbytes for chunk in self._wkb)
        if count > MAX_LABEL_POLYGONS or size > MAX_LABEL_BYTES:
            raise InputError(
                f"{without_secrets(str(path))} has more than {MAX_LABEL_POLYGONS:,} polygons, or "
                f"{MAX_LABEL_BYTES >> 20} MB of them, on the imagery. Take part of it with --aoi."
            )


def box_around(grid: Grid, crs: CRS | None) -> Bounds:
    """The box in `crs` that holds the grid; one far from any data if it has no place there."""
    ring = transform_points(grid.outline(8), grid.crs, crs)
    ring = ring[np.isfinite(ring).all(axis=1)]
    if not len(ring):
        return (1e30, 1e30, 2e30, 2e30)
    (west, south), (east, north) = ring.min(axis=0).tolist(), ring.max(axis=0).tolist()
    if crs and crs.is_geographic and east - west > 180:  # It lies across 180°.
        west, east = min(west, -180), max(east, 180)
    return west, south, east, north


def _touching(bounds: np.ndarray, box: Bounds) -> np.ndarray:
    left, bottom, right, top = bounds.T
    return (left < box[2]) & (bottom < box[3]) & (right > box[0]) & (top > box[1])


def _as_geojson(polygons: np.ndarray) -> Iterator[dict[str, object]]:
    """Several times faster than asking each polygon for its `__geo_interface__`."""
    _, points, (ring_ends, polygon_ends) = shapely.to_ragged_array(polygons)
    corners = points.tolist()
    rings = [corners[start:end] for start, end in pairwise(ring_ends.tolist())]
    for start, end in pairwise(polygon_ends.tolist()):
        yield {"type": "Polygon", "coordinates": rings[start:end]}
