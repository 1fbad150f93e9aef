"""Vector files made by code."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyogrio
import pyproj
import shapely

from tests.rasters import CRS, TRANSFORM


def box(left, top, right, bottom, transform=TRANSFORM):
    """The polygon around these columns and rows of a raster."""
    return shapely.box(*transform @ (left, bottom), *transform @ (right, top))


def write_vector(path, geometries, fields=None, *, crs=CRS, layer=None):
    """Write geometries that are in the test CRS to a file in `crs`, and return its path."""
    path, geometries = Path(path), np.array(geometries, object)
    path.parent.mkdir(parents=True, exist_ok=True)
    if crs not in (None, CRS):
        move = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform
        geometries = shapely.transform(geometries, move, include_z=None, interleaved=False)
    table = pa.table({**(fields or {}), "geom": pa.array(shapely.to_wkb(geometries), pa.binary())})
    if path.suffix == ".parquet":
        column = {"encoding": "WKB", "crs": crs and pyproj.CRS(crs).to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": "geom", "columns": {"geom": column}}
        pyarrow.parquet.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    else:
        kind = "Polygon" if path.suffix in (".shp", ".gdb") else "Unknown"
        driver = "OpenFileGDB" if path.suffix == ".gdb" else None
        options = {"geometry_name": "geom", "geometry_type": kind, "crs": crs and str(crs)}
        pyogrio.write_arrow(table, path, layer=layer, driver=driver, **options)
    return path
