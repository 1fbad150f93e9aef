"""Reads GeoParquet, which pyogrio's GDAL lacks, through Arrow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.vector_file import Bounds, VectorInfo, at_least_one, rows_near
from landtrace.wording import without_secrets


def _geo_metadata(path: str | Path) -> tuple[Any, dict[str, Any]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    metadata = file.metadata.metadata or {}
    if b"geo" not in metadata:
        raise InputError(
            f"{without_secrets(str(path))} has no geometry column. Save it as GeoParquet."
        )
    return file, json.loads(metadata[b"geo"])


def describe(path: str | Path) -> VectorInfo:
    """What the file says of its layer of polygons."""
    import pyproj

    file, geo = _geo_metadata(path)
    column = geo["columns"][geo["primary_column"]]
    if column["encoding"] != "WKB":
        raise InputError(
            f"{without_secrets(str(path))} stores geometry as {column['encoding']}. Save it as WKB."
        )
    covering = column.get("covering", {}).get("bbox", {}).get("xmin", [])[:1]
    fields = [name for name in file.schema_arrow.names if name not in (*geo["columns"], *covering)]
    stated = column.get("crs", "OGC:CRS84")  # Absent means degrees; null means unknown
    crs = CRS.from_wkt(pyproj.CRS.from_user_input(stated).to_wkt()) if stated else None
    return VectorInfo(file.metadata.num_rows, tuple(fields), crs)


def batches(
    path: str | Path, info: VectorInfo, names: list[str], bounds: Bounds | None, size: int
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """The geometries and the named fields, `size` rows at a time."""
    file, geo = _geo_metadata(path)
    column = geo["primary_column"]
    stored = file.iter_batches(size, columns=[*names, column])
    for table in map(_without_views, at_least_one(stored, file.schema_arrow)):
        geometries = shapely.from_wkb(table[column].to_numpy(), on_invalid="fix")
        geometries, table = rows_near(geometries, table, bounds)
        yield geometries, table.select(names).replace_schema_metadata()


def _without_views(table: pa.Table) -> pa.Table:
    """Text and bytes in their usual layout. Arrow cannot pick rows from their views."""
    for place, field in enumerate(table.schema):
        if field.type in (pa.string_view(), pa.binary_view()):
            usual = pa.large_string() if field.type == pa.string_view() else pa.large_binary()
            table = table.set_column(place, field.with_type(usual), table[place].cast(usual))
    return table
