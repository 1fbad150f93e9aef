"""The CRS in a `.prj` beside a raster, which GDAL reads for few formats."""

import os
from functools import lru_cache
from pathlib import Path


def find_prj(location: str) -> Path | None:
    """The raster's `.prj`, unless a Shapefile of the same name owns it."""

    def beside(*suffixes: str) -> Path | None:
        return next(filter(os.path.isfile, map(Path(location).with_suffix, suffixes)), None)

    is_alone = Path(location).is_file() and not beside(".shp", ".SHP")
    return beside(".prj", ".PRJ") if is_alone else None


def read_prj(path: Path) -> str | None:
    """Its WKT. None if it holds something else, such as ArcInfo's list of keywords."""
    text = path.read_text("utf-8-sig", errors="replace")
    return text if _is_wkt(text) else None


@lru_cache(maxsize=64)
def _is_wkt(text: str) -> bool:
    import pyproj  # In rasterio, a failed parse makes the next call on the dataset fail too.

    try:
        pyproj.CRS.from_wkt(text)
    except pyproj.exceptions.CRSError:
        return False
    return True
