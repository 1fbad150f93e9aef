"""The formats that GDAL writes, each with what it needs in order to lose nothing."""

import json
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from landtrace.scene.ogr_names import ogr_name
from landtrace.vector.spool import Spool, unused

# FlatGeobuf builds its index in memory, at about 150 bytes a row.
MAX_INDEXED_ROWS = 2_000_000
# A GeoPackage's index goes on on disk past this. GDAL's own limit is a tenth of the machine's RAM.
_INDEX_BYTES = 32_000_000

_COMMON_TYPES = (
    *(pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_date, pa.types.is_timestamp),
)


@dataclass
class Written:
    """What a format did to a layer: notes for the user, and the fields that it renamed."""

    notes: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)


class Columns:
    """A spool's fields as a format can hold them: under other `names`, and some as text.

    `also` tests for the types that the format has beyond numbers, text and dates. The fields in
    `too_large` become text whatever their type.
    """

    def __init__(
        self,
        spool: Spool,
        names: Sequence[str],
        *also: Callable[[pa.DataType], bool],
        too_large: Collection[str] = (),
    ) -> None:
        # GDAL would take a column of this name for the row number, and drop it.
        names = [unused(name, names) if name == "OGC_FID" else name for name in names]
        self.renamed = {a: b for a, b in zip(spool.fields.names, names, strict=True) if a != b}
        self.as_text = [
            item.name
            for item in spool.fields
            if item.name in too_large or not _fits(item.type, also)
        ]
        fields = [
            pa.field(name, pa.string())
            if item.name in self.as_text
            else _for_gdal(item).with_name(name)
            for item, name in zip(spool.fields, names, strict=True)
        ]
        self.schema = pa.schema([*fields, pa.field(unused("geom", names), pa.binary())])

    def convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of the spool in this schema."""
        columns = [
            _as_text(column)
            if name in self.as_text or pa.types.is_nested(column.type)
            else _without_nan(column)
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        return pa.record_batch(columns, schema=self.schema)

    def report(self, path: Path, notes: list[str]) -> Written:
        """What became of the fields, followed by `notes`."""
        own = []
        if self.renamed:
            pairs = ", ".join(f"{old!r} is {new!r}" for old, new in self.renamed.items())
            own.append(f"{path.name} cannot hold every field name: {pairs}.")
        if self.as_text:
            names = ", ".join(map(repr, self.as_text))
            own.append(f"{path.name} has no type for these fields, so they are text: {names}.")
        return Written(own + notes, self.renamed)


def write_geopackage(path: Path, spool: Spool) -> Written:
    """Write a GeoPackage, in the version that older QGIS opens without a warning."""
    names: list[str] = []
    for name in spool.fields.names:  # SQLite ignores case
        names.append(unused(name, names))
    columns = Columns(spool, names, pa.types.is_binary, _is_json)
    options = {
        "layer": _layer_name(path),
        "dataset_options": {"VERSION": "1.3"},
        "layer_options": {"FID": unused("fid", names), "GEOMETRY_NAME": columns.schema.names[-1]},
    }
    return _write_whole(path, spool, columns, driver="GPKG", **options)


def write_geojson(path: Path, spool: Spool) -> Written:
    """Write GeoJSON with every digit, since rounding can make outlines cross."""
    columns = Columns(spool, spool.fields.names, pa.types.is_time, pa.types.is_nested, _is_json)
    options = {"SIGNIFICANT_FIGURES": "17", "AUTODETECT_JSON_STRINGS": "NO"}
    return _write_whole(path, spool, columns, driver="GeoJSON", layer_options=options)


def write_flatgeobuf(path: Path, spool: Spool) -> Written:
    """Write FlatGeobuf. Its index has no place for a row without geometry."""
    columns = Columns(spool, spool.fields.names, pa.types.is_binary)
    indexed = not spool.without_geometry and spool.rows <= MAX_INDEXED_ROWS
    batches, notes = map(columns.convert, spool.batches()), []
    kind = _layer_type(spool)
    if kind == "Unknown" and any(name.endswith(" Z") for name in spool.geometry_types):
        if all("Polygon" in name for name in spool.geometry_types):
            batches, kind = map(_as_raised_multipolygons, batches), "MultiPolygon Z"
            notes.append(f"{path.name} keeps heights in one type only, so all rows are {kind}.")
        else:
            notes.append(f"{path.name} cannot keep heights among geometries of several types.")
    if dates := [repr(item.name) for item in spool.fields if pa.types.is_date(item.type)]:
        notes.append(f"{path.name} has no type for days, so these are times: {', '.join(dates)}.")
    rows = pa.RecordBatchReader.from_batches(columns.schema, batches)
    options = {"SPATIAL_INDEX": "YES" if indexed else "NO"}
    notes += write_layer(path, spool, rows, kind, driver="FlatGeobuf", layer_options=options)
    return columns.report(path, notes)


def write_layer(
    path: Path, spool: Spool, rows: pa.RecordBatchReader, geometry_type: str, **options: Any
) -> list[str]:
    """Hand the rows, whose last column is WKB, to GDAL, and return what it warned of."""
    import pyogrio

    pyogrio.set_gdal_config_options({"OGR_GPKG_MAX_RAM_USAGE_RTREE": str(_INDEX_BYTES)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            with ogr_name(path) as name:
                pyogrio.write_arrow(
                    rows,
                    name,
                    geometry_name=rows.schema.names[-1],
                    geometry_type=geometry_type,
                    crs=spool.crs.to_wkt() if spool.crs else None,
                    **options,
                )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(f"{path.name} could not be written: {error}") from error
    said = (str(item.message) for item in caught if item.category is RuntimeWarning)
    return [f"{path.name}: {message}" for message in dict.fromkeys(said)][:10]


def _layer_type(spool: Spool) -> str:
    """The one type that a layer declares, such that no geometry is converted."""
    kinds = sorted(spool.geometry_types) or ["Polygon"]
    return kinds[0] if len(kinds) == 1 else "Unknown"


def _write_whole(path: Path, spool: Spool, columns: Columns, **options: Any) -> Written:
    rows = pa.RecordBatchReader.from_batches(columns.schema, map(columns.convert, spool.batches()))
    notes = write_layer(path, spool, rows, _layer_type(spool), **options)
    return columns.report(path, notes)


def _layer_name(path: Path) -> str:
    """The file's name, unless the format reserves it or GDAL would warn of it."""
    name = path.stem
    reserved = name.lower().startswith(("gpkg", "sqlite_", "rtree_", "layer_styles"))
    return f"layer_{name}" if reserved or not name[0].isalnum() else name


def _fits(kind: pa.DataType, also: Sequence[Callable[[pa.DataType], bool]]) -> bool:
    if pa.types.is_dictionary(kind):
        return _fits(kind.value_type, ())
    return kind != pa.uint64() and any(is_kind(kind) for is_kind in (*_COMMON_TYPES, *also))


def _is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def _for_gdal(item: pa.Field) -> pa.Field:
    """GDAL's own lists hold no null or date, and it would drop a zone that goes by a name."""
    if pa.types.is_nested(item.type):
        return pa.field(item.name, pa.json_())
    named = pa.types.is_timestamp(item.type) and item.type.tz and item.type.tz[0] not in "+-"
    return item.with_type(pa.timestamp(item.type.unit, "UTC")) if named else item


def _without_nan(column: pa.Array) -> pa.Array:
    """NaN as null. It is no number in JSON or dBase, and SQLite takes it so."""
    if not pa.types.is_floating(column.type):
        return column
    return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)


def _as_raised_multipolygons(batch: pa.RecordBatch) -> pa.RecordBatch:
    geometries = shapely.from_wkb(batch.columns[-1].to_numpy(zero_copy_only=False))
    parts, rows = shapely.get_parts(shapely.force_3d(geometries), return_index=True)
    raised = shapely.multipolygons(parts, indices=rows, out=np.full(len(batch), None, object))
    wkb = pa.array(shapely.to_wkb(raised, flavor="iso"), pa.binary())
    return pa.record_batch([*batch.columns[:-1], wkb], schema=batch.schema)


def _as_text(column: pa.Array) -> pa.Array:
    def text(value: object) -> str | None:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, bytes):
            return value.hex()
        return None if value is None else str(value)

    return pa.array(map(text, column.to_pylist(maps_as_pydicts="lossy")), pa.string())
