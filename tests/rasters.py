"""Test data made by code: rasters in any encoding, and a small town."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.enums import ColorInterp

CRS = "EPSG:32633"
WEST, NORTH = 500_000.0, 5_000_000.0
ROOF = (230, 70, 50)


def north_up(pixel_size=0.3, west=WEST, north=NORTH):
    return Affine(pixel_size, 0, west, 0, -pixel_size, north)


TRANSFORM = north_up()


def write_raster(path, values, *, transform=TRANSFORM, crs=CRS, **options):
    """Write (rows, columns[, bands]) values and return the path. `crs=None` is a plain picture.

    Options: `colours` (names of ColorInterp), `descriptions`, `mask` (True where valid),
    `colormap`, `units`, and anything that `rasterio.open` takes, such as `nodata` or `compress`.
    """
    path, values = Path(path), np.atleast_3d(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    extras = {
        k: options.pop(k, None) for k in ("colours", "descriptions", "mask", "colormap", "units")
    }
    if crs is not None or transform is not TRANSFORM:
        options.update(transform=transform, crs=crs)
    height, width, count = values.shape
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **options
    ) as dataset:
        if extras["colours"]:
            dataset.colorinterp = [ColorInterp[name] for name in extras["colours"]]
        if extras["descriptions"]:
            dataset.descriptions = extras["descriptions"]
        if extras["units"]:
            dataset.units = [extras["units"]] * count
        if extras["colormap"]:
            dataset.write_colormap(1, extras["colormap"])
        dataset.write(values.transpose(2, 0, 1))
        if extras["mask"] is not None:
            dataset.write_mask(extras["mask"])
    return path


def texture(rows, columns=None, bands=3, seed=0):
    """Smooth uint8 noise that uses most of 1..255."""
    columns = columns or rows
    coarse = np.random.default_rng(seed).integers(1, 256, (bands, rows // 8 + 2, columns // 8 + 2))
    return np.dstack([cv2.resize(band, (columns, rows)) for band in coarse.astype(np.uint8)])


def raw_counts(picture):
    """An RGB picture as a satellite's sensor might count it: linear in light, through blue haze."""
    noise = np.random.default_rng(0).normal(0, 2, picture.shape)
    return ((130, 260, 240) + (picture / 255) ** 2.2 * (800, 950, 600) + noise).astype(np.uint16)


def town(size=256, seed=0, transform=TRANSFORM):
    """Red roofs on dark green ground: (rgb, mask of 0 and 1, the roofs as polygons in the CRS).

    There is one roof of 20 to 40 px in each 64 px square, and none touches another.
    """
    random = np.random.default_rng(seed)
    mask = np.zeros((size, size), np.uint8)
    polygons = []
    for row in range(0, size - 63, 64):
        for column in range(0, size - 63, 64):
            left, top = (random.integers(6, 18, 2) + np.array([column, row])).tolist()
            right, bottom = (random.integers(20, 41, 2) + np.array([left, top])).tolist()
            mask[top:bottom, left:right] = 1
            corners = (left, top), (left, bottom), (right, bottom), (right, top)
            polygons.append(shapely.Polygon([transform @ corner for corner in corners]))
    colours = np.array([(45, 90, 50), ROOF])[mask]
    return (colours + random.integers(-10, 11, colours.shape)).astype(np.uint8), mask, polygons
