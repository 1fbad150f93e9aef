"""Coordinate systems: comparing them, moving points between them, and measuring the ground."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from landtrace.errors import InputError

if TYPE_CHECKING:
    import pyproj

_EQUATORIAL_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def same_crs(a: CRS | None, b: CRS | None) -> bool:
    """Whether horizontal coordinates mean the same in both. Having no CRS matches only itself."""
    if a is None or b is None:
        return a is b
    return a.wkt == b.wkt or _equivalent(a.wkt, b.wkt)


def on_earth(crs: CRS) -> bool:
    """Whether it is more than a site's own grid, which is flat and has no known place."""
    return crs.is_projected or crs.is_geographic


def transform_points(points: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Move (N, 2) points to another CRS; those with no place there become infinite.

    Where either side has no CRS, the coordinates are taken as they are.
    """
    if source is None or target is None or same_crs(source, target):
        return points
    return np.column_stack(_transformer(source.wkt, target.wkt).transform(*points.T))


def ground_frame(points: np.ndarray, crs: CRS) -> np.ndarray:
    """For (N, 2) points, (N, 2, 2) matrices that turn a step in `crs` into metres east and north.

    The result is NaN if a point is not on the Earth.
    """
    if not on_earth(crs):
        return np.tile(np.eye(2) * crs.units_factor[1], (len(points), 1, 1))
    step = 1e-5 if crs.is_geographic else 1.0
    probes = points + np.array([[[0, 0]], [[step, 0]], [[0, step]]])
    try:  # Through GDAL, since every job gets here and pyproj is slow to import.
        degrees = rasterio.warp.transform(crs, "EPSG:4326", *probes.reshape(-1, 2).T)
    except CPLE_BaseError:
        return np.full((len(points), 2, 2), np.nan)
    lon, lat = np.radians(degrees).reshape(2, 3, -1)
    lat = np.where(np.abs(lat) <= np.pi / 2, lat, np.nan)
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(lat[0]) ** 2
    normal = _EQUATORIAL_RADIUS / np.sqrt(flattening)
    east = ((lon[1:] - lon[0] + np.pi) % (2 * np.pi) - np.pi) * normal * np.cos(lat[0])
    north = (lat[1:] - lat[0]) * normal * (1 - _ECCENTRICITY_SQUARED) / flattening
    return np.stack([east.T, north.T], axis=1) / step


def parse_crs(value: CRS | str | int) -> CRS:
    """A CRS from what a user gives: `EPSG:32633`, `32633`, WKT or a PROJ string."""
    try:
        with rasterio.Env():
            crs = CRS.from_user_input(int(value) if str(value).isdigit() else value)
    except ValueError:
        crs = CRS()
    if not crs:
        raise InputError(f"{value!r} is not a known CRS. Give a code such as EPSG:32633, or WKT.")
    return crs


@lru_cache(maxsize=256)
def _equivalent(a: str, b: str) -> bool:
    import pyproj

    return pyproj.CRS(a).to_2d().equals(pyproj.CRS(b).to_2d(), ignore_axis_order=True)


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    import pyproj

    ends = pyproj.CRS(source).to_2d(), pyproj.CRS(target).to_2d()
    try:
        return pyproj.Transformer.from_crs(*ends, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"No transformation is known between the inputs' coordinate systems, '{ends[0].name}' "
            f"and '{ends[1].name}'. Save the inputs in one CRS."
        ) from error
