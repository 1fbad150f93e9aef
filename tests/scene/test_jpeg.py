from functools import partial

import cv2
import numpy as np
import pytest
import rasterio

from landtrace.scene import decode
from landtrace.scene.imagery import open_imagery
from landtrace.scene.source import Declared, open_raster
from tests.rasters import texture, write_raster

YCBCR = {"compress": "jpeg", "photometric": "ycbcr"}
PICTURE = cv2.GaussianBlur(texture(603, 1101), (0, 0), 3)
LAYOUTS = {
    "tiles.tif": {**YCBCR, "tiled": True},
    "strips.tif": YCBCR,
    "own-tables.tif": {**YCBCR, "tiled": True, "jpegtablesmode": 0},
    "cog.tif": {"driver": "COG", "compress": "jpeg", "overviews": "none"},
    "plain.jpg": {},
}


@pytest.fixture
def fell_back(monkeypatch):
    """Gets, for each direct read of JPEG, whether it was left to GDAL."""
    outcomes = []

    def watched(read, *arguments):
        values = read(*arguments)
        outcomes.append(values is None)
        return values

    for name in ("read_jpeg", "read_small_jpeg"):
        monkeypatch.setattr(decode, name, partial(watched, getattr(decode, name)))
    return outcomes


@pytest.mark.parametrize("factor", [1, 2, 6, 8])
@pytest.mark.parametrize("name", LAYOUTS)
def test_opencv_agrees_with_gdal(tmp_path, fell_back, name, factor):
    path = write_raster(tmp_path / name, PICTURE, **LAYOUTS[name])
    with rasterio.open(path) as dataset:
        plain = open_raster(write_raster(tmp_path / "gdal.tif", dataset.read().transpose(1, 2, 0)))
    grid = plain.grid.scaled(factor)
    values, valid = open_raster(path).read(grid)
    assert fell_back and not any(fell_back)
    assert valid.all()
    assert np.abs(values.astype(int) - plain.read(grid).values).mean() <= (1.5 if factor > 1 else 0)


def test_bands_masks_and_ranges_still_apply(tmp_path):
    mask = PICTURE[..., 0] > 120
    path = write_raster(tmp_path / "a.tif", PICTURE, mask=mask, **LAYOUTS["tiles.tif"])
    imagery = open_imagery(path, Declared(value_range=(0, 510)), ["blue", "red"])
    values, valid = imagery.read(imagery.grid)
    assert np.array_equal(valid, mask)
    assert np.abs(values - PICTURE[..., [2, 0]] / 2)[mask].mean() < 2


def test_what_opencv_cannot_judge_is_left_to_gdal(tmp_path, fell_back):
    path = write_raster(tmp_path / "a.jpg", PICTURE)
    path.write_bytes(path.read_bytes() + b"a camera's own notes")
    layer = open_raster(path)
    assert np.abs(layer.read(layer.grid).values.astype(int) - PICTURE).mean() < 4
    assert fell_back and all(fell_back)
