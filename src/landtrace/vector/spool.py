"""Features parked on disk, because formats want to know about all rows before the first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.crs import same_crs, transform_points
from landtrace.scene.features import Features, polygon_parts, repair

WIDTH = b"GDAL:OGR:width"
"""The key of a text field's declared width, in its metadata."""

_TYPE_NAMES = (
    *("Point", "LineString", "LineString", "Polygon"),
    *("MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"),
)


@dataclass
class Spool:
    """Rows in an Arrow stream: the `fields`, then the geometry as WKB.

    Vertices keep their M values only `with_measures`, and only if they are not reprojected.
    """

    file: Path
    fields: pa.Schema
    crs: CRS | None
    with_measures: bool = False
    lost_measures: bool = False
    geometry_types: set[str] = field(default_factory=set)
    bounds: np.ndarray = field(default_factory=lambda: np.full(4, np.nan))
    rows: int = 0
    without_geometry: int = 0

    @property
    def schema(self) -> pa.Schema:
        """The fields and the geometry column."""
        return self.fields.append(pa.field(unused("geometry", self.fields.names), pa.binary()))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in the order they came."""
        with pa.OSFile(str(self.file)) as file:
            yield from pa.ipc.open_stream(file)

    def fill(self, batches: Iterable[Features]) -> None:
        """Store all the batches, in the spool's CRS."""
        with pa.OSFile(str(self.file), "wb") as file, pa.ipc.new_stream(file, self.schema) as out:
            for batch in filter(len, batches):
                geometries = _reprojected(batch.geometries, batch.crs, self.crs)
                if (measured := shapely.has_m(batch.geometries)).any():
                    geometries = geometries if self.with_measures else _unmeasured(geometries)
                    self.lost_measures |= not shapely.has_m(geometries[measured]).all()
                self._take_note(geometries)
                self._widen(batch.table)
                wkb = shapely.to_wkb(geometries, flavor="iso")
                columns = [batch.table[name] for name in self.fields.names]
                out.write_table(pa.table([*columns, pa.array(wkb, pa.binary())], self.schema))

    def _widen(self, table: pa.Table) -> None:
        """Make room for text that outgrows its field, as the ids of new rows can."""
        for place, item in enumerate(self.fields):
            if WIDTH in (item.metadata or {}) and pa.types.is_string(item.type):
                import pyarrow.compute as pc

                longest = pc.max(pc.utf8_length(table[item.name])).as_py() or 0
                if 0 < int(item.metadata[WIDTH]) < longest:
                    wider = item.with_metadata(item.metadata | {WIDTH: str(longest)})
                    self.fields = self.fields.set(place, wider)

    def _take_note(self, geometries: np.ndarray) -> None:
        kinds = np.unique(shapely.get_type_id(geometries) * 2 + shapely.has_z(geometries))
        self.geometry_types |= {_TYPE_NAMES[k // 2] + " Z" * (k % 2) for k in kinds if k >= 0}
        boxes = shapely.bounds(geometries)
        self.rows += len(geometries)
        self.without_geometry += int(np.isnan(boxes[:, 0]).sum())
        boxes = np.vstack([boxes, self.bounds])
        self.bounds = np.r_[np.fmin.reduce(boxes[:, :2]), np.fmax.reduce(boxes[:, 2:])]


def unused(name: str, taken: Iterable[str]) -> str:
    """`name`, with a number after it if one of `taken` has that name in any case."""
    folded = {other.casefold() for other in taken}
    candidates = (f"{name}_{number}" if number else name for number in range(len(folded) + 1))
    return next(candidate for candidate in candidates if candidate.casefold() not in folded)


def _unmeasured(geometries: np.ndarray) -> np.ndarray:
    return np.where(
        shapely.has_z(geometries), shapely.force_3d(geometries), shapely.force_2d(geometries)
    )


def _reprojected(geometries: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Vertices move one by one, so those that neighbours share stay shared. Heights stay."""
    if source is None or target is None or same_crs(source, target):
        return geometries

    def move(points: np.ndarray) -> np.ndarray:
        flat = transform_points(points[:, :2], source, target)
        if not np.isfinite(flat).all():
            raise InputError(
                f"The features lie outside the area that {target.to_string()[:80]} covers. "
                "Give another --crs, or leave it out."
            )
        return np.column_stack([flat, points[:, 2:]])

    moved = shapely.transform(geometries, move, include_z=None)
    in_degrees = target.is_geographic and target.units_factor[0] == "degree"
    if in_degrees:
        west, _, east, _ = shapely.bounds(moved).T
        for row in np.flatnonzero(east - west > 180):
            moved[row] = _cut_at_antimeridian(moved[row])
    broken = np.flatnonzero(~shapely.is_valid(moved))
    broken = broken[shapely.is_valid(geometries[broken])]
    moved[broken] = repair(moved[broken])
    # RFC 7946 asks for this. A Shapefile's rings run the other way, and some projections mirror.
    return shapely.orient_polygons(moved) if in_degrees else moved


def _cut_at_antimeridian(polygon: shapely.Geometry) -> shapely.Geometry:
    """The parts on either side of 180 degrees, where one polygon would go round the world."""

    def turned(geometry: shapely.Geometry, degrees: float) -> shapely.Geometry:
        def turn(points: np.ndarray) -> np.ndarray:
            points[:, 0] += np.where(points[:, 0] * degrees < 0, degrees, 0)
            return points

        return shapely.transform(geometry, turn, include_z=None)

    whole = turned(polygon, 360)
    if not (whole.is_valid and whole.area and whole.bounds[2] - whole.bounds[0] < 180):
        return polygon
    west, east = shapely.intersection(whole, shapely.box([0, 180], -90, [180, 360], 90))
    return shapely.multipolygons(polygon_parts(np.array([west, turned(east, -360)]))[0])
