"""Reads the vector formats that GDAL knows, through pyogrio."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.crs import on_earth
from landtrace.scene.geojson import has_false_dates, has_number_ids
from landtrace.scene.lost_rows import check_count, check_shapes, check_whole
from landtrace.scene.ogr_names import ogr_name
from landtrace.scene.times import time_types
from landtrace.scene.vector_file import Bounds, VectorInfo, at_least_one, rows_near, suffix
from landtrace.wording import without_secrets

# Keys of a field's metadata.
_DOMAIN, _MEANINGS = b"GDAL:OGR:domain_name", b"landtrace:meanings"
_SHAPEFILE_NAME_BYTES = 10
# With no hyphen, GDAL converts the text, and drops a character that was cut.
_WHOLE_CHARACTERS = {"encoding": "UTF8"}

# pyogrio says that it drops M values, but does so only from the layer's type.
warnings.filterwarnings("ignore", r"Measured \(M\) geometry types")


def code_meanings(field: pa.Field) -> dict[str, str]:
    """What each number in a field stands for, if its file has a coded domain that says."""
    return json.loads((field.metadata or {}).get(_MEANINGS, "{}"))


def describe(name: str, files: Sequence[str | Path], columns: Sequence[str]) -> VectorInfo:
    """What the files, which go by one `name`, say of their one layer of polygons."""
    info = _only_layer(name, files, columns)
    path = files[info["member"]]
    crs = CRS.from_user_input(info["crs"]) if info["crs"] else None
    if crs is not None and not on_earth(crs):
        crs = None  # A GeoPackage's "undefined Cartesian" system
    count, fields, driver = info["features"], tuple(info["fields"]), info["driver"]
    fid_column = info["fid_column"] or None
    if driver == "LIBKML" and not _has_placemark_ids(path, info["layer_name"]):
        fields = tuple(field for field in fields if field != "id")
    if _is_plain_file(path):
        check_whole(Path(path), driver, count)
        named = any(field.casefold() == "id" for field in fields)
        if driver.startswith("GeoJSON") and not named and has_number_ids(Path(path), count):
            fid_column = "id"
    layer, member, opening = info["layer_name"], info["member"], info["opening"]
    return VectorInfo(count, fields, crs, layer, fid_column, driver, member, opening)


def batches(
    path: str | Path, info: VectorInfo, names: list[str], bounds: Bounds | None, size: int
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """The geometries and the named fields, `size` rows at a time."""
    import pyogrio

    fields, rows, blank = [name for name in names if name in info.fields], 0, 0
    # GDAL parses all of a GeoJSON file anyway, and its filter would hide the rows that it lost.
    geojson = info.driver.startswith("GeoJSON")
    area = None if geojson else bounds
    with ogr_name(path) as file, _stream(file, info, fields, area, size) as (meta, reader):
        for table in map(_with_codes, at_least_one(reader, reader.schema)):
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
            shapes = shapely.from_wkb(stored, on_invalid="fix")
            rows += len(shapes)
            if geojson:
                blank += int((~stored.astype(bool) | shapely.is_empty(shapes)).sum())
                shapes, table = rows_near(shapes, table, bounds)
            yield shapes, table.select(names)
    if area is None:
        check_count(without_secrets(str(path)), info.driver, info.count, rows)
    if geojson and _is_plain_file(path):
        check_shapes(Path(path), info.count, blank)


def _only_layer(name: str, files: Sequence[str | Path], columns: Sequence[str]) -> dict[str, Any]:
    """The layer to read as pyogrio describes it, and which `member` of the files has it."""
    import pyogrio

    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        opened = [stack.enter_context(ogr_name(file)) for file in files]
        layers = [
            (member, layer, kind)
            for member, file in enumerate(opened)
            for layer, kind in pyogrio.list_layers(file)
            if kind
        ]
        areas = [each for each in layers if "Point" not in each[2] and "Line" not in each[2]]
        infos: list[dict[str, Any]] = [
            _layer_info(opened[member], layer) | {"member": member}
            for member, layer, _ in areas or layers
        ]
    # Each folder of KML is a layer, even one that holds only other folders.
    infos = [info for info in infos if info["features"] or info["driver"] != "LIBKML"] or infos[:1]
    infos = [info for info in infos if set(columns) <= set(info["fields"])] or infos
    if not infos:
        raise InputError(f"{name} holds no geometry. Give a layer of polygons.")
    if len(infos) > 1:
        raise InputError(
            f"{name} holds several layers ({', '.join(info['layer_name'] for info in infos)}). "
            "Export the one to use to a file of its own."
        )
    return infos[0]


def _layer_info(file: str, layer: str) -> dict[str, Any]:
    """What pyogrio says of a layer, and the `opening` options that it takes to read it."""
    import pyogrio

    read = partial(pyogrio.read_info, file, layer, force_feature_count=True)
    try:
        return read() | {"opening": {}}
    except UnicodeDecodeError as error:
        # GDAL, and so QGIS, cuts a Shapefile's long field name even inside a character.
        if len(error.object) != _SHAPEFILE_NAME_BYTES:
            raise
        return read(**_WHOLE_CHARACTERS) | {"opening": _WHOLE_CHARACTERS}


def _has_placemark_ids(path: str | Path, layer: str) -> bool:
    """Whether any row of KML has an id. GDAL gives the field regardless."""
    import pyogrio

    with ogr_name(path) as file:
        _, table = pyogrio.read_arrow(file, layer, columns=["id"], read_geometry=False)
    return any(column.null_count < len(column) for column in table.columns)


def _is_plain_file(path: str | Path) -> bool:
    return Path(path).is_file() and suffix(path) != ".zip"


@contextmanager
def _stream(
    file: str, info: VectorInfo, fields: list[str], bounds: Bounds | None, size: int
) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
    """The layer's description, and batches of its row id, the `fields` and its geometry."""
    import pyogrio

    # FlatGeobuf's own Arrow reader garbles rows that are filtered out or have no geometry.
    pyogrio.set_gdal_config_options({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": True})
    options: dict[str, Any] = {"layer": info.layer, "bbox": bounds, "batch_size": size}
    options |= {"columns": fields, "return_fids": True, "use_pyarrow": True, **info.opening}
    with pyogrio.open_arrow(file, **options) as (meta, reader):
        loses_zones = info.driver in ("FlatGeobuf", "GPKG")
        times = time_types(file, info.layer, reader.schema) if loses_zones else {}
        if times:
            options["datetime_as_string"] = True
        elif info.driver == "GeoJSON" and has_false_dates(file, reader.schema):
            options["DATE_AS_STRING"] = "YES"
        else:
            yield meta, reader
            return
    with pyogrio.open_arrow(file, **options) as (meta, reader):
        typed = (f.with_type(times.get(f.name, f.type)) for f in reader.schema)
        yield meta, reader.cast(pa.schema(typed))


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
