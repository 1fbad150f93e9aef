import cv2
import numpy as np
import pytest
import rasterio.features
import shapely
from affine import Affine
from pyproj import Geod
from rasterio.windows import Window

from landtrace.scene.classes import LandClass
from landtrace.scene.features import concatenate
from landtrace.scene.grid import Grid
from landtrace.vector import coverage
from landtrace.vector.formats import WGS84
from tests.vector.scenes import ArrayLayer, assert_clean, utm_grid

LEGEND = [
    LandClass(0, "sol", "#aa0000"),
    LandClass(7, "eau", "#0000aa"),
    LandClass(300, "=bois", "#00aa00"),
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(coverage, "BLOCK", 32)


def patches(seed, blur, size=80):
    noise = np.random.default_rng(seed).normal(size=(size, size, 3))
    return np.array([0, 7, 300], np.uint16)[cv2.GaussianBlur(noise, None, blur).argmax(axis=2)]


def trace(codes, grid=None, valid=None, **options):
    layer = ArrayLayer(codes[..., None], grid or utm_grid(len(codes) * 2, cell=2), valid)
    return concatenate(list(coverage.trace_classes(layer, LEGEND, **options)))


@pytest.mark.parametrize("min_area", [0, 30])
@pytest.mark.parametrize(("seed", "blur"), [(0, 0.1), (1, 0.8), (2, 2), (3, 5)])
def test_any_map_is_a_valid_coverage_of_its_valid_pixels(seed, blur, min_area):
    valid = patches(seed + 10, blur) != 7 if seed % 2 else np.ones((80, 80), bool)
    found = trace(patches(seed, blur), valid=valid, min_area=min_area)
    assert_clean(found.geometries)
    assert shapely.area(found.geometries).sum() == pytest.approx(valid.sum() * 4)
    assert shapely.area(shapely.union_all(found.geometries)) == pytest.approx(valid.sum() * 4)


def test_polygons_keep_the_pixels_codes_and_names():
    codes, grid = patches(4, 4), utm_grid(160, cell=2)
    found = trace(codes)
    shapes = zip(found.geometries, found.table["class"].to_pylist(), strict=True)
    drawn = rasterio.features.rasterize(shapes, grid.shape, transform=grid.transform)
    assert (drawn == codes).mean() > 0.97
    rows = {(row["class"], row["name"]) for row in found.table.to_pylist()}
    assert rows == {(0, "sol"), (7, "eau"), (300, "=bois")}


def test_region_joins_exactly_the_pieces_of_one_patch():
    codes = patches(5, 3)
    found = trace(codes)
    region = found.table["region"].to_numpy()
    masks = ((codes == item.code).view(np.uint8) for item in LEGEND)
    assert len(set(region)) == sum(cv2.connectedComponents(m, connectivity=4)[0] - 1 for m in masks)
    assert len(set(region)) < len(found)
    for number in set(region):
        assert shapely.union_all(found.geometries[region == number]).geom_type == "Polygon"


def test_specks_go_but_the_tip_of_a_large_patch_stays():
    codes = np.zeros((64, 64), np.uint16)
    codes[5, 5] = 300
    codes[20:22, 10:33] = 7  # Two of its pixels are in the next block
    found = trace(codes, min_area=20)
    assert sorted(found.table["class"].to_pylist()) == [0, 0, 0, 0, 7, 7]


@pytest.mark.parametrize("pixels", [5, 60, 700, 2500])
@pytest.mark.parametrize(("seed", "blur"), [(7, 0.8), (8, 3)])
def test_exactly_the_patches_under_the_least_area_go(monkeypatch, seed, blur, pixels):
    monkeypatch.setattr(coverage, "_without_stairs", lambda points, rings, _: (points, rings))
    monkeypatch.setattr(coverage, "MAX_SIMPLIFIED", 0)
    codes = patches(seed, blur, size=400)[:96]
    codes[40:47] = 7  # A road: large in all, and small near any block
    grid = Grid(utm_grid(800, cell=2).transform, 400, 96, utm_grid(1).crs)
    found = trace(codes, grid, min_area=pixels * 4)
    shapes = zip(found.geometries, found.table["class"].to_pylist(), strict=True)
    drawn = rasterio.features.rasterize(shapes, grid.shape, transform=grid.transform)
    for code in 0, 7, 300:
        labels = cv2.connectedComponents((codes == code).view(np.uint8), connectivity=4)[1]
        assert (drawn[(labels > 0) & (np.bincount(labels.ravel()) >= pixels)[labels]] == code).all()
    regions = found.table.group_by("region").aggregate([("area_m2", "sum")])
    assert min(regions["area_m2_sum"].to_pylist()) >= pixels * 4


def test_areas_in_degrees_are_ground_metres():
    found = trace(patches(6, 4), Grid(Affine(1e-3, 0, 20, 0, -1e-3, 65), 80, 80, WGS84))
    dense = shapely.segmentize(found.geometries, 1e-3)
    true = [Geod(ellps="WGS84").geometry_area_perimeter(polygon)[0] for polygon in dense]
    assert found.table["area_m2"].to_pylist() == pytest.approx(true, rel=1e-4)


def test_no_valid_pixel_gives_an_empty_batch_with_the_fields():
    found = trace(patches(0, 1), valid=np.zeros((80, 80), bool))
    assert len(found) == 0
    assert found.table.column_names == ["class", "name", "area_m2", "region"]


@pytest.mark.parametrize("min_area", [0, 30])
@pytest.mark.parametrize("rows", [33, 36])
def test_a_corner_block_may_be_of_one_or_four_pixels(rows, min_area):
    codes = np.full((rows, 33), 7, np.uint16)
    found = trace(codes, utm_grid(80, cell=2).window(Window(0, 0, 33, rows)), min_area=min_area)
    assert shapely.area(found.geometries).tolist() == [
        4096,
        128,
        (rows - 32) * 128,
        (rows - 32) * 4,
    ]
    assert set(found.table["region"].to_pylist()) == {1}
