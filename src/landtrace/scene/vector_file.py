"""What the readers of vector formats share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.wording import without_secrets

Bounds = tuple[float, float, float, float]
# Of a layer that a zip holds in several formats, the first is read.
OGR_SUFFIXES = (
    *(".gpkg", ".gdb", ".shp", ".fgb", ".tab", ".mif", ".sqlite"),
    *(".geojson", ".geojsonl", ".geojsons", ".json", ".gml", ".kml", ".kmz"),
)


@dataclass(frozen=True)
class VectorInfo:
    """What a vector file says of itself. `fid_column` names its row id, where it has one."""

    count: int
    fields: tuple[str, ...]
    crs: CRS | None
    layer: str | None = None
    fid_column: str | None = None
    driver: str = ""
    member: int = 0
    """Which of a zip's files holds the layer."""
    opening: Mapping[str, str] = field(default_factory=dict)
    """The options that GDAL needs to open it."""

    @property
    def bare(self) -> bool:
        """Whether it has neither rows nor fields. GeoJSON names its fields only in its rows."""
        return not (self.count or self.fields)


def suffix(path: str | Path) -> str:
    """The extension in lower case, also of a URL with a query."""
    return Path(without_secrets(str(path))).suffix.lower()


def at_least_one(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """The batches as tables; an empty one if there is none, so that the fields are known."""
    empty = True
    for batch in batches:
        empty = False
        yield pa.Table.from_batches([batch])
    if empty:
        yield schema.empty_table()


def rows_near(
    geometries: np.ndarray, table: pa.Table, bounds: Bounds | None
) -> tuple[np.ndarray, pa.Table]:
    """The rows whose boxes touch `bounds`, or all if there are none."""
    if bounds is None:
        return geometries, table
    near = shapely.intersects(shapely.envelope(geometries), shapely.box(*bounds))
    return geometries[near], table.filter(near)
