"""Vector files of which GDAL would read only a part, and report no error."""

import struct
from contextlib import suppress
from pathlib import Path

from landtrace.errors import InputError
from landtrace.scene import geojson
from landtrace.scene.ogr_names import ogr_name


def check_whole(path: Path, driver: str, found: int) -> None:
    """Refuse a local file that has lost rows, or has more than the `found` that GDAL counts."""
    if driver == "ESRI Shapefile" and path.suffix.lower() == ".shp":
        for part in (path, path.with_suffix(".dbf"), path.with_suffix(".DBF")):
            if part.is_file() and part.stat().st_size < _stated_size(part):
                raise _truncated(str(part))
    elif driver == "FlatGeobuf" and found > 0 and not _has_last_row(path, found):
        raise _truncated(str(path))
    elif driver in ("GeoJSON", "ESRIJSON") and geojson.is_one_page(path):
        raise InputError(
            f"{path} has only the first {found:,} rows of a larger layer: its server set "
            '"exceededTransferLimit". Download the whole layer. If this is all that you need, '
            "set that to false in the file."
        )
    elif driver == "GeoJSON":
        check_count(str(path), driver, geojson.count_collection(path, found), found)
    elif driver == "GeoJSONSeq":
        check_count(str(path), driver, geojson.count_sequence(path), found)


def _has_last_row(path: Path, count: int) -> bool:
    """Whether the last of the `count` rows that the header promises is there."""
    import pyogrio

    with ogr_name(path) as name, suppress(pyogrio.errors.DataLayerError, ValueError):
        options = {"skip_features": count - 1, "columns": [], "return_fids": True}
        return len(pyogrio.raw.read(name, **options)[1]) == 1
    return False


def check_count(name: str, driver: str, held: int, found: int) -> None:
    """Refuse a file that gave fewer rows than it holds. A Shapefile's count has deleted ones."""
    if found < held and driver == "FlatGeobuf":
        raise _truncated(name)
    if found < held and driver.startswith("GeoJSON"):
        raise InputError(
            f"{name} has {held:,} features, and only {found:,} can be read. Check that each is "
            'whole and has "type": "Feature", spelt just so.'
        )


def check_shapes(path: Path, count: int, blank: int) -> None:
    """Refuse GeoJSON with a malformed shape, which GDAL gives as `blank` or without some rings."""
    blanked = blank and blank - geojson.count_blank(path, count)
    if lost := max(blanked, geojson.count_not_numbers(path)):
        raise InputError(
            f"{path} has {count:,} features, and the geometry of {lost:,} cannot be read. Check "
            "that no geometry or coordinate is in quotes, that no coordinate is null, and that "
            "the brackets are as deep as the geometry's type needs."
        )


def _truncated(name: str) -> InputError:
    return InputError(f"{name} is truncated: it ends early. Copy, download or export it again.")


def _stated_size(path: Path) -> int:
    """The bytes that the header of a `.shp` or a `.dbf` promises."""
    with path.open("rb") as file:
        header = file.read(28).ljust(28, b"\0")
    if path.suffix.lower() == ".shp":
        return 2 * int.from_bytes(header[24:])
    rows, header_bytes, row_bytes = struct.unpack_from("<IHH", header, 4)
    return header_bytes + rows * row_bytes
