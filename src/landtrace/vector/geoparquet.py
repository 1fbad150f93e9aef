"""GeoParquet 1.1, written with Arrow, since pyogrio's GDAL has no driver for it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from landtrace.vector.ogr import Written
from landtrace.vector.spool import Spool

ROW_GROUP_BYTES = 32 * 2**20


def write_geoparquet(path: Path, spool: Spool) -> Written:
    """Write GeoParquet, which keeps every field as it is."""
    import pyarrow.parquet

    schema = spool.schema.with_metadata({"geo": json.dumps(_metadata(spool))})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in spool.batches():
            group.append(batch)
            size += batch.nbytes
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return Written()


def _metadata(spool: Spool) -> dict[str, object]:
    import pyproj

    column: dict[str, object] = {
        "encoding": "WKB",
        "geometry_types": sorted(spool.geometry_types),
        # Null says that the CRS is unknown; leaving it out would say degrees.
        "crs": pyproj.CRS(spool.crs.to_wkt()).to_json_dict() if spool.crs else None,
    }
    if np.isfinite(spool.bounds).all():
        column["bbox"] = spool.bounds.tolist()
    name = spool.schema.names[-1]
    return {"version": "1.1.0", "primary_column": name, "columns": {name: column}}
