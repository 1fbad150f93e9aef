import pickle

import numpy as np
import pyproj
import pytest
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene.crs import parse_crs, same_crs
from landtrace.scene.grid import Grid
from landtrace.scene.layer import blocks_touching
from tests.rasters import north_up

UTM = CRS.from_epsg(32633)


@pytest.mark.parametrize(
    ("code", "transform"),
    [
        (32633, north_up(0.3)),
        (3857, north_up(0.6, 1.6e6, 8.4e6)),
        (4326, north_up(3e-6, 179.9998, -48)),
        (2240, north_up(1, 2.2e6, 1.4e6)),
        (32633, north_up(0.3) @ Affine.rotation(30)),
    ],
)
def test_sizes_and_areas_are_those_on_the_ellipsoid(code, transform):
    grid = Grid(transform, 100, 60, CRS.from_epsg(code))
    to_degrees = pyproj.Transformer.from_crs(code, 4326, always_xy=True)
    lon, lat = to_degrees.transform(*grid.outline().T)
    earth = pyproj.Geod(ellps="WGS84")
    across, down = earth.line_lengths(lon[:3], lat[:3])
    assert grid.pixel_size == pytest.approx((across / 100, down / 60), rel=1e-4)
    area = grid.ground_area(grid.outline()[:1])[0] * abs(transform.determinant) * 6000
    assert area == pytest.approx(abs(earth.polygon_area_perimeter(lon, lat)[0]), rel=1e-4)


def test_a_plain_picture_has_only_the_size_declared_for_it():
    assert Grid(Affine.identity(), 9, 9).resolution is None
    grid = Grid(Affine.identity(), 100, 100, declared_pixel_size=0.15).at_resolution(0.3)
    assert (grid.shape, grid.resolution) == ((50, 50), 0.3)
    assert grid.ground_area(np.zeros((1, 2))) == pytest.approx(0.15**2)


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [1, -1])
def test_north_up_is_the_same_ground(turn, mirror):
    grid = Grid(north_up() @ Affine.rotation(turn) @ Affine.scale(mirror, 1), 30, 20, UTM)
    upright = grid.north_up()
    assert upright.bounds == pytest.approx(grid.bounds)
    assert (upright.transform.a, upright.transform.e) == pytest.approx((0.3, -0.3))


def test_the_working_grid_is_near_the_resolution_and_meets_the_file_every_32_pixels():
    for size in np.random.default_rng(0).uniform(0.02, 1.2, 100):
        grid = Grid(north_up(size), 1000, 700, UTM)
        working = grid.at_resolution(0.3)
        assert working.resolution == pytest.approx(0.3, rel=0.12)
        pixels = 32 * working.transform.a / size
        assert pixels == pytest.approx(round(pixels))
        assert grid.clip(grid.window_of(working)) == Window(0, 0, 1000, 700)


def test_blocks_tile_the_grid_and_empty_ground_is_free():
    grid = Grid(north_up(), 250, 130, UTM)
    assert sum(block.width * block.height for block in grid.blocks(64)) == 250 * 130
    assert blocks_touching([Window(-5, -5, 999, 999)], grid, 64) == list(grid.blocks(64))
    huge = Grid(north_up(), 10**9, 10**9, UTM)
    assert len(blocks_touching([Window(0, 0, 65, 1), Window(10**8, 10**8, 1, 1)], huge, 64)) == 3


def test_a_grid_finds_another_in_any_crs():
    grid = Grid(north_up(), 1000, 1000, UTM)
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(500150, 4999850)
    speck = Grid(north_up(1e-7, lon + 1e-6, lat - 1e-6), 2, 2, CRS.from_epsg(4326))
    assert grid.window_of(speck) == Window(500, 500, 1, 1)
    assert grid.overlaps(speck)
    assert not grid.overlaps(Grid(north_up(1e-4, -165, -45), 99, 99, speck.crs))
    assert pickle.loads(pickle.dumps(grid)) == grid


def test_crs_are_compared_by_meaning():
    assert same_crs(UTM, parse_crs("EPSG:32633+5773"))
    assert same_crs(UTM, parse_crs("32633"))
    assert not same_crs(UTM, parse_crs(32634))
    with pytest.raises(InputError, match="not a known CRS"):
        parse_crs("utm please")
