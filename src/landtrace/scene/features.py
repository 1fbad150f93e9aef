"""Vector layers in any format, read whole or in batches as shapely arrays and Arrow tables."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS
from rasterio.errors import CRSError

from landtrace.errors import InputError
from landtrace.scene.crs import on_earth, parse_crs, same_crs, transform_points
from landtrace.scene.geojson import has_false_dates, has_number_ids
from landtrace.scene.lost_rows import check_count, check_whole
from landtrace.scene.ogr_names import ogr_name
from landtrace.wording import without_secrets

Bounds = tuple[float, float, float, float]

BATCH_SIZE = 16_384
PARQUET_SUFFIXES = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (
    *PARQUET_SUFFIXES,
    *(".gpkg", ".geojson", ".json", ".geojsonl", ".geojsons", ".fgb", ".shp", ".zip"),
    *(".gdb", ".gml", ".kml", ".kmz", ".sqlite", ".tab", ".mif"),
)
# Keys of a field's metadata.
_DOMAIN, _MEANINGS = b"GDAL:OGR:domain_name", b"landtrace:meanings"

# pyogrio says that it drops M values, but does so only from the layer's type.
warnings.filterwarnings("ignore", r"Measured \(M\) geometry types")


@dataclass(frozen=True)
class Features:
    """Geometries (None where a row has none), their attributes, and their CRS."""

    geometries: np.ndarray
    table: pa.Table
    crs: CRS | None

    def __len__(self) -> int:
        return len(self.geometries)

    def take(self, rows: np.ndarray) -> "Features":
        """The rows picked by an array of indices or a boolean mask."""
        rows = np.arange(len(self))[rows]
        table = self.table.take(rows) if self.table.num_columns else self.table
        return Features(self.geometries[rows], table, self.crs)

    def to_crs(self, crs: CRS | None) -> "Features":
        """The same rows in another CRS; unchanged when either CRS is unknown."""
        if crs is None or self.crs is None:
            return self
        return replace(self, geometries=reproject(self.geometries, self.crs, crs), crs=crs)


@dataclass(frozen=True)
class VectorInfo:
    """What a vector file says of itself. `fid_column` names its row id, where it has one."""

    count: int
    fields: tuple[str, ...]
    crs: CRS | None
    layer: str | None = None
    fid_column: str | None = None
    driver: str = ""


def is_vector(path: str | Path) -> bool:
    """Whether the name is that of a vector format."""
    return _suffix(path) in VECTOR_SUFFIXES


def vector_info(path: str | Path, columns: Sequence[str] = ()) -> VectorInfo:
    """Describe a file's one polygon layer, and check that it has the `columns`."""
    if "://" not in str(path) and not Path(path).exists():
        raise InputError(f"{path}: no such file. Check the path.")
    with _reading(path):
        info = _parquet_info(path) if _is_parquet(path) else _ogr_info(path, columns)
    for column in columns:
        if column not in info.fields and column != info.fid_column:
            raise InputError(
                f"{_name(path)} has no field {column!r}. "
                f"Name one of its fields: {', '.join(info.fields) or 'it has none'}."
            )
    return info


def iter_features(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    bounds: Bounds | None = None,
    crs: CRS | str | None = None,
    keep_fid: bool = False,
) -> Iterator[Features]:
    """Read a layer in file order, in batches; there is always one, even if it is empty.

    `columns` picks fields (None: all). `bounds`, in the layer's CRS, keeps the rows that may touch
    it. `crs` stands in for one that the file lacks. `keep_fid` adds the row id of formats that name
    one, such as a GeoPackage's `fid`. Geometries are as stored, but curves become segments.
    """
    info = vector_info(path, columns or ())
    names = list(info.fields if columns is None else columns)
    if keep_fid and info.fid_column and info.fid_column not in names:
        names.insert(0, info.fid_column)
    with _reading(path):
        layer_crs = info.crs or (parse_crs(crs) if crs else None)
        read = _parquet_batches if _is_parquet(path) else _ogr_batches
        for geometries, table in read(path, info, names, bounds):
            yield Features(geometries, table, layer_crs)


def read_features(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    bounds: Bounds | None = None,
    keep_fid: bool = False,
) -> Features:
    """Read a whole layer. The options are those of `iter_features`."""
    batches = iter_features(path, columns=columns, bounds=bounds, keep_fid=keep_fid)
    return concatenate(list(batches))


def code_meanings(field: pa.Field) -> dict[str, str]:
    """What each number in a field stands for, if its file has a coded domain that says."""
    return json.loads((field.metadata or {}).get(_MEANINGS, "{}"))


def concatenate(batches: Sequence[Features]) -> Features:
    """Join one or more batches that have the same fields and CRS."""
    return Features(
        np.concatenate([batch.geometries for batch in batches]),
        pa.concat_tables([batch.table for batch in batches]),
        batches[0].crs,
    )


def reproject(geometries: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Geometries in another CRS, in two dimensions. Points it cannot hold become infinite."""
    if source is None or target is None or same_crs(source, target):
        return geometries
    return shapely.transform(geometries, lambda points: transform_points(points, source, target))


def repair(geometries: np.ndarray) -> np.ndarray:
    """Valid flat polygons or multipolygons, row for row; None for a row that has no area."""
    repaired = shapely.force_2d(geometries)
    repaired[~np.isfinite(shapely.bounds(repaired)).all(axis=1)] = None
    broken = ~shapely.is_valid(repaired)
    repaired[broken] = shapely.make_valid(
        repaired[broken], method="structure", keep_collapsed=False
    )
    broken[broken] = ~shapely.is_valid(repaired[broken])
    repaired[broken] = shapely.make_valid(repaired[broken])  # Slower, but it never fails.
    mixed = shapely.get_type_id(repaired) == shapely.GeometryType.GEOMETRYCOLLECTION
    for row in np.flatnonzero(mixed):
        repaired[row] = shapely.union_all(polygon_parts(repaired[row : row + 1])[0])
    repaired[~(shapely.area(repaired) > 0)] = None
    return repaired


def polygon_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every single polygon among the geometries, and the row that each came from."""
    parts, rows = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, parents = shapely.get_parts(parts, return_index=True)
        rows = rows[parents]
    kept = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    return parts[kept], rows[kept]


def _name(path: str | Path) -> str:
    return without_secrets(str(path))


def _suffix(path: str | Path) -> str:
    return Path(_name(path)).suffix.lower()


def _is_parquet(path: str | Path) -> bool:
    return _suffix(path) in PARQUET_SUFFIXES


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    """Turn the readers' many errors into one message, without any credentials in the path."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, OSError, ValueError, KeyError, CRSError, pa.ArrowException) as error:
        name = _name(path)
        cause = str(error).replace(str(path), name).split(";")[0].rstrip(". ")
        raise InputError(
            f"{name} cannot be read as a vector layer ({cause}). "
            "Export it again as a GeoPackage or as UTF-8 GeoJSON."
        ) from None


def _ogr_info(path: str | Path, columns: Sequence[str]) -> VectorInfo:
    import pyogrio

    with ogr_name(path) as file, warnings.catch_warnings(action="ignore"):
        layers = [(name, kind) for name, kind in pyogrio.list_layers(file) if kind]
        areas = [name for name, kind in layers if "Point" not in kind and "Line" not in kind]
        names = areas or [name for name, _ in layers]
        infos = [pyogrio.read_info(file, layer=name, force_feature_count=True) for name in names]
    infos = [info for info in infos if set(columns) <= set(info["fields"])] or infos
    if not infos:
        raise InputError(f"{_name(path)} holds no geometry. Give a layer of polygons.")
    if len(infos) > 1:
        raise InputError(
            f"{_name(path)} holds several layers ({', '.join(names)}). "
            "Export the one to use to a file of its own."
        )
    info = infos[0]
    crs = CRS.from_user_input(info["crs"]) if info["crs"] else None
    if crs is not None and not on_earth(crs):
        crs = None  # A GeoPackage's "undefined Cartesian" system
    count, fields, driver = info["features"], tuple(info["fields"]), info["driver"]
    fid_column = info["fid_column"] or None
    if Path(path).is_file() and _suffix(path) != ".zip":
        check_whole(Path(path), driver, count)
        named = any(name.casefold() == "id" for name in fields)
        if driver.startswith("GeoJSON") and not named and has_number_ids(Path(path), count):
            fid_column = "id"
    return VectorInfo(count, fields, crs, info["layer_name"], fid_column, driver)


def _ogr_batches(
    path: str | Path, info: VectorInfo, names: list[str], bounds: Bounds | None
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    import pyogrio

    fields, rows = [name for name in names if name in info.fields], 0
    with ogr_name(path) as file, _ogr_stream(file, info, fields, bounds) as (meta, reader):
        for table in map(_with_codes, _at_least_one(reader, reader.schema)):
            table.validate(full=True)  # Text in another encoding than the file declares
            fids = table.column(0)
            stored = table[meta["geometry_name"] or "wkb_geometry"].to_numpy()
            curved = np.flatnonzero([_is_curved(geometry) for geometry in stored])
            if len(curved):  # Only the row-by-row reader turns curves into segments
                options = {"layer": info.layer, "columns": [], "fids": fids.to_numpy()[curved]}
                stored[curved] = pyogrio.raw.read(file, **options)[2]
            table = table.remove_column(0)
            if info.fid_column in names and info.fid_column not in fields:
                table = table.add_column(0, info.fid_column, fids)
            rows += len(stored)
            yield shapely.from_wkb(stored, on_invalid="fix"), table.select(names)
    if bounds is None:
        check_count(_name(path), info.driver, info.count, rows)


@contextmanager
def _ogr_stream(
    file: str, info: VectorInfo, fields: list[str], bounds: Bounds | None
) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
    """The layer's description, and batches of its row id, the `fields` and its geometry."""
    import pyogrio

    # FlatGeobuf's own Arrow reader garbles rows that are filtered out or have no geometry.
    pyogrio.set_gdal_config_options({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": True})
    options: dict[str, Any] = {"layer": info.layer, "bbox": bounds, "batch_size": BATCH_SIZE}
    options |= {"columns": fields, "return_fids": True, "use_pyarrow": True}
    with pyogrio.open_arrow(file, **options) as (meta, reader):
        if info.driver != "GeoJSON" or not has_false_dates(file, reader.schema):
            yield meta, reader
            return
    with pyogrio.open_arrow(file, DATE_AS_STRING="YES", **options) as stream:
        yield stream


def _with_codes(table: pa.Table) -> pa.Table:
    """Fields with a coded domain as the numbers that are stored. GDAL gives their meanings."""
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and _DOMAIN in (field.metadata or {}):
            coded = table.column(place).combine_chunks()
            meanings = {code: name for code, name in enumerate(coded.dictionary.tolist()) if name}
            plain = pa.field(
                field.name, coded.type.index_type, metadata={_MEANINGS: json.dumps(meanings)}
            )
            table = table.set_column(place, plain, coded.indices)
    return table


def _is_curved(wkb: bytes | None) -> bool:
    """Whether ISO WKB is of a type past the seven simple ones."""
    return wkb is not None and int.from_bytes(wkb[1:5], "little" if wkb[0] else "big") % 1000 > 7


def _geo_metadata(path: str | Path) -> tuple[Any, dict[str, Any]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    metadata = file.metadata.metadata or {}
    if b"geo" not in metadata:
        raise InputError(f"{_name(path)} has no geometry column. Save it as GeoParquet.")
    return file, json.loads(metadata[b"geo"])


def _parquet_info(path: str | Path) -> VectorInfo:
    import pyproj

    file, geo = _geo_metadata(path)
    column = geo["columns"][geo["primary_column"]]
    if column["encoding"] != "WKB":
        raise InputError(
            f"{_name(path)} stores geometry as {column['encoding']}. Save it with WKB."
        )
    covering = column.get("covering", {}).get("bbox", {}).get("xmin", [])[:1]
    fields = [name for name in file.schema_arrow.names if name not in (*geo["columns"], *covering)]
    stated = column.get("crs", "OGC:CRS84")  # Absent means degrees; null means unknown
    crs = CRS.from_wkt(pyproj.CRS.from_user_input(stated).to_wkt()) if stated else None
    return VectorInfo(file.metadata.num_rows, tuple(fields), crs)


def _parquet_batches(
    path: str | Path, info: VectorInfo, names: list[str], bounds: Bounds | None
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    file, geo = _geo_metadata(path)
    column = geo["primary_column"]
    batches = file.iter_batches(BATCH_SIZE, columns=[*names, column])
    for table in map(_without_views, _at_least_one(batches, file.schema_arrow)):
        geometries = shapely.from_wkb(table[column].to_numpy(), on_invalid="fix")
        if bounds is not None:
            near = shapely.intersects(shapely.envelope(geometries), shapely.box(*bounds))
            geometries, table = geometries[near], table.filter(near)
        yield geometries, table.select(names).replace_schema_metadata()


def _without_views(table: pa.Table) -> pa.Table:
    """Text and bytes in their usual layout. Arrow cannot pick rows from their views."""
    for place, field in enumerate(table.schema):
        if field.type in (pa.string_view(), pa.binary_view()):
            usual = pa.large_string() if field.type == pa.string_view() else pa.large_binary()
            table = table.set_column(place, field.with_type(usual), table[place].cast(usual))
    return table


def _at_least_one(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    empty = True
    for batch in batches:
        empty = False
        yield pa.Table.from_batches([batch])
    if empty:
        yield schema.empty_table()
