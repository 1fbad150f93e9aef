"""The vector formats that can be written, and the files that each one consists of."""

import itertools
from pathlib import Path

from rasterio.crs import CRS

from landtrace.scene.crs import on_earth

VECTOR_FORMATS = (".gpkg", ".geojson", ".fgb", ".shp", ".parquet")
WGS84 = CRS.from_epsg(4326)

# Tells a style file that may be replaced from one that the user made.
STYLE_SIGNATURE = "<!-- Written by landtrace -->"

# Left beside a new file, any of these would describe the one that it replaced.
_SHAPEFILE_COMPANIONS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


def default_crs(path: str | Path, native: CRS | None) -> CRS | None:
    """The CRS to write when the user names none: the data's own, but GeoJSON is in degrees."""
    placed = native is not None and on_earth(native)
    return WGS84 if placed and Path(path).suffix.lower() == ".geojson" else native


def companions(path: str | Path) -> list[Path]:
    """The other files that writing `path` replaces or removes. A user's own style is not one."""
    path = Path(path)
    if path.suffix.lower() == ".gpkg":
        return [path.with_name(path.name + suffix) for suffix in _SQLITE_COMPANIONS]
    files = later_parts(path)
    case = str.upper if path.suffix.isupper() else str.lower
    for part in [path, *files]:
        if path.suffix.lower() == ".shp":
            files += [part.with_suffix(case(suffix)) for suffix in _SHAPEFILE_COMPANIONS]
        if part.exists() and is_our_style(style := part.with_suffix(".qml")):
            files.append(style)
    return files


def is_our_style(path: Path) -> bool:
    """Whether landtrace wrote this QGIS style file."""
    return path.is_file() and path.read_bytes().startswith(STYLE_SIGNATURE.encode())


def shapefile_part(path: Path, number: int) -> Path:
    """The name of a Shapefile's part, counted from 1."""
    return path if number == 1 else path.with_suffix(f".continued{number}{path.suffix}")


def later_parts(path: Path) -> list[Path]:
    """The files in which a Shapefile that was too large goes on."""
    parts = (shapefile_part(path, number) for number in itertools.count(2))
    return list(itertools.takewhile(Path.exists, parts)) if path.suffix.lower() == ".shp" else []
