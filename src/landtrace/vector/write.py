"""Write features in any vector format, in bounded memory, and all at once or not at all."""

import itertools
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.crs import on_earth
from landtrace.scene.features import Features
from landtrace.vector import ogr
from landtrace.vector.formats import VECTOR_FORMATS, WGS84, companions, is_our_style, later_parts
from landtrace.vector.geoparquet import write_geoparquet
from landtrace.vector.shapefile import write_shapefile
from landtrace.vector.spool import Spool
from landtrace.vector.style import Style

_WRITERS = {
    ".gpkg": ogr.write_geopackage,
    ".geojson": ogr.write_geojson,
    ".fgb": ogr.write_flatgeobuf,
    ".shp": write_shapefile,
    ".parquet": write_geoparquet,
}


def write_features(
    path: str | Path,
    batches: Iterable[Features],
    *,
    crs: CRS | None,
    style: Style | None = None,
) -> list[str]:
    """Write the batches as one layer in `crs`, and return notes on what the format changed.

    The extension picks the format, and the first batch gives the fields. An existing file is
    replaced only when the new one is complete.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"{path} is not a vector format. Use {', '.join(VECTOR_FORMATS)}.")
    batches = iter(batches)
    first = list(itertools.islice(batches, 1))
    schema = first[0].table.schema if first else pa.schema([])
    crs, notes = _storable_crs(path, crs, first)
    with tempfile.TemporaryDirectory(prefix=".landtrace-", dir=path.parent) as scratch:
        spool = Spool(Path(scratch, "rows.arrow"), schema.remove_metadata(), crs, suffix == ".gpkg")
        spool.fill(itertools.chain(first, batches))
        if spool.lost_measures:
            notes.append(f"{path.name} leaves out the M values of the vertices.")
        staged = Path(scratch, "layer", path.name)
        staged.parent.mkdir()
        written = _WRITERS[suffix](staged, spool)
        notes += written.notes
        if style is not None:
            field = written.renamed.get(style.field, style.field)
            notes += _add_style(replace(style, field=field), staged, path)
        _publish(staged, path)
    return notes


def _storable_crs(
    path: Path, crs: CRS | None, first: list[Features]
) -> tuple[CRS | None, list[str]]:
    """The CRS that the file will have: `crs`, unless the data or the format rules it out."""
    if crs is not None and first and first[0].crs is None:
        raise InputError(
            f"{path} cannot be given a CRS, because the input has no georeferencing. "
            "Leave out --crs."
        )
    if crs is None and first:
        crs = first[0].crs
    suffix = path.suffix.lower()
    if suffix == ".shp" and crs and "TOWGS84" in crs.wkt and not crs.to_authority():
        return crs, [
            f"{path.name} cannot hold its CRS's shift to WGS 84, so it may be drawn out of place. "
            "A GeoPackage would keep it."
        ]
    if suffix != ".geojson":
        return crs, []
    if crs is None or not (on_earth(crs) or any(each.crs != crs for each in first)):
        return None, [f"{path.name} has no CRS, but programs take GeoJSON to be in degrees."]
    if authority := crs.to_authority():  # All that the format can say of a CRS
        return CRS.from_authority(*authority), []
    return WGS84, [f"{path.name} is in WGS 84, because GeoJSON can only name a CRS by its code."]


def _add_style(style: Style, staged: Path, path: Path) -> list[str]:
    if path.suffix.lower() == ".gpkg":
        style.embed(staged)
        return []
    existing = path.with_suffix(".qml")
    if existing.exists() and not is_our_style(existing):
        return [f"{existing.name} was kept, so QGIS shows {path.name} in that style."]
    for layer in [staged, *later_parts(staged)]:
        layer.with_suffix(".qml").write_text(style.to_qml(), encoding="utf-8")
    return []


def _publish(staged: Path, path: Path) -> None:
    """Move the files into place, the main one last, so that no mix of old and new ever opens."""
    stale = companions(path)
    for file in [path, *stale] if path.suffix.lower() == ".shp" else stale:
        file.unlink(missing_ok=True)
    for file in sorted(staged.parent.iterdir(), key=staged.__eq__):
        file.replace(path.with_name(file.name))
