"""The area of interest: a box or a layer of polygons outside which nothing is worked on."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.crs import CRS

from landtrace.errors import InputError, OutsideAreaError
from landtrace.scene.crs import on_earth
from landtrace.scene.grid import Grid
from landtrace.scene.location import Location, display_name, locate

if TYPE_CHECKING:
    from landtrace.scene.region import Region

AoiValue = Location | Sequence[float]


def open_aoi(value: AoiValue | None, grid: Grid) -> Region | None:
    """The area over `grid` that a vector file or `W,S,E,N` means; None for None.

    A box is in longitude and latitude, or else in the grid's own coordinates: whichever meets it.
    """
    if value is None:
        return None
    box = _box(value)
    if box is None:
        return _from_file(str(value), grid)
    return _from_box(box, grid)


def _box(value: AoiValue) -> list[float] | None:
    """The four numbers of a box; None if the value names a file."""
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        if os.path.lexists(text) or "," not in text or Path(text).suffix[1:].isalpha():
            return None
        parts: Sequence[str | float] = text.split(",")
    else:
        parts = value
    try:
        west, south, east, north = map(float, parts)
    except TypeError, ValueError:
        west = south = east = north = math.nan
    if not (-math.inf < west < east < math.inf and -math.inf < south < north < math.inf):
        raise InputError(
            f"--aoi is {display_name(str(value))}. Give a vector file, or four numbers W,S,E,N "
            "with west under east and south under north."
        )
    return [west, south, east, north]


def _from_box(box: list[float], grid: Grid) -> Region:
    import shapely

    from landtrace.scene.region import Region

    degrees = (
        grid.georeferenced and max(map(abs, box[::2])) <= 180 and max(map(abs, box[1::2])) <= 90
    )
    site_grid = grid.crs is not None and not on_earth(grid.crs)
    for crs in [CRS.from_epsg(4326)] * (degrees and not site_grid) + [grid.crs]:
        if region := Region.over(grid, np.array([shapely.box(*box)]), crs):
            return region
    raise OutsideAreaError(
        f"--aoi {_text(box)} does not meet the image, which covers {_text(grid.bounds)} in its own "
        "coordinates. Give W,S,E,N in those, or in degrees of longitude and latitude."
    )


def _from_file(path: str, grid: Grid) -> Region:
    from landtrace.scene.features import is_mirrored, polygon_parts, read_features, repair
    from landtrace.scene.region import Region

    name = display_name(locate(path))
    features = read_features(path, columns=())
    if features.crs is None and is_mirrored(path, grid):
        features = features.mirrored()
    polygons = polygon_parts(repair(features.geometries))[0]
    if not len(polygons):
        raise InputError(f"{name} holds no polygons. Give --aoi a layer of polygons, or W,S,E,N.")
    if region := Region.over(grid, polygons, features.crs or grid.crs, paths=(name,)):
        return region
    raise OutsideAreaError(
        f"{name} does not meet the image, which covers {_text(grid.bounds)} in its own "
        "coordinates. Check that --aoi is of this place and that its CRS is right."
    )


def _text(box: Iterable[float]) -> str:
    return ",".join(f"{number:.10g}" for number in box)
