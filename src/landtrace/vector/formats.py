"""The vector formats that can be written, and the files that each one consists of."""

from pathlib import Path

from rasterio.crs import CRS

VECTOR_FORMATS = (".gpkg", ".geojson", ".fgb", ".shp", ".parquet")
WGS84 = CRS.from_epsg(4326)

# Left beside a new file, any of these would describe the one that it replaced.
_SHAPEFILE_COMPANIONS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


def default_crs(path: str | Path, native: CRS | None) -> CRS | None:
    """The CRS to write when the user names none: the data's own, but GeoJSON is in degrees."""
    return WGS84 if native is not None and Path(path).suffix.lower() == ".geojson" else native


def companions(path: str | Path) -> list[Path]:
    """The other files that writing `path` replaces or removes."""
    path = Path(path)
    if path.suffix.lower() == ".shp":
        case = str.upper if path.suffix.isupper() else str.lower
        return [path.with_suffix(case(suffix)) for suffix in _SHAPEFILE_COMPANIONS]
    if path.suffix.lower() == ".gpkg":
        return [path.with_name(path.name + suffix) for suffix in _SQLITE_COMPANIONS]
    return []
