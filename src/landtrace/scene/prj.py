"""The CRS in a `.prj` beside a raster, which GDAL reads for few formats."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path


def find_prj(files: Sequence[str]) -> Path | None:
    """The `.prj` of a raster made of these files, unless a Shapefile of the same name owns it."""
    paths = [Path(file) for file in files]
    # GDAL has found the world file, whose name may be in another case than the raster's.
    own = [p for p in paths if p.stem.lower() == paths[0].stem.lower() and p.is_file()]

    def beside(*suffixes: str) -> Path | None:
        names = (path.with_suffix(suffix) for path in own for suffix in suffixes)
        return next(filter(Path.is_file, names), None)

    return None if beside(".shp", ".SHP") else beside(".prj", ".PRJ")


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
