from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import Geod
from rasterio.crs import CRS
from shapely import affinity, box

from landtrace.scene.features import read_features, reproject
from landtrace.scene.grid import Grid
from landtrace.vector import buildings, parting
from landtrace.vector.formats import VECTOR_FORMATS, WGS84
from landtrace.vector.write import write_features
from tests.vector.scenes import (
    UTM,
    ArrayLayer,
    assert_clean,
    best_ious,
    placed,
    probabilities,
    traced,
    utm_grid,
)


def turned(polygons, degrees, about=(40, 40)):
    return placed([affinity.rotate(polygon, degrees, about) for polygon in polygons])


def turns(polygon):
    """The change of direction at each vertex of the outer ring, in degrees."""
    sides = np.diff(shapely.get_coordinates(polygon.exterior) @ [1, 1j])
    return np.abs(np.angle(sides / np.roll(sides, 1), deg=True))


def one(polygon, **options):
    [found] = traced(probabilities(np.array([polygon]), utm_grid(80)), **options).geometries
    return found, best_ious(np.array([polygon]), np.array([found]))[0]


def terraces(seed=0, degrees=17):
    """Rows of houses of differing widths and depths, wall to wall and back to back."""
    random, houses = np.random.default_rng(seed), []
    for back in range(45, 140, 36):
        for way in (1, -1):
            walls = 30 + np.cumsum(random.uniform(6, 11, 13))
            for left, right in pairwise(walls):
                houses.append(box(left, back, right, back + way * random.choice([9, 12, 14])))
    return turned(houses, degrees, (90, 90))


def blobs(seed, blur):
    noise = np.random.default_rng(seed).normal(size=(160, 160, 2))
    noise = cv2.GaussianBlur(noise, None, blur)
    values = np.clip(noise / noise.std() * 90 + (150, 70), 0, 255).astype(np.uint8)
    return ArrayLayer(values, utm_grid(96))


@pytest.mark.parametrize("degrees", [0, 3, 30, 45, 71])
@pytest.mark.parametrize(
    ("shape", "corners"),
    [
        (box(30, 30, 34, 35), 4),
        (box(30, 30, 42, 38), 4),
        (box(10, 38, 70, 42), 4),
        (box(25, 25, 50, 35) | box(25, 25, 33, 50), 6),
        (box(25, 25, 55, 45) - box(35, 35, 45, 45), 8),
    ],
)
def test_right_angled_buildings_get_their_corners(shape, corners, degrees):
    found, iou = one(turned([shape], degrees)[0])
    assert turns(found) == pytest.approx([90] * corners, abs=0.01)
    assert iou > 0.93


def test_a_courtyard_is_kept_and_a_pinhole_is_not():
    found, iou = one(
        turned([box(20, 20, 60, 55) - box(30, 30, 42, 45) - box(50, 30, 51.6, 31.6)], 25)[0]
    )
    assert [len(ring.coords) - 1 for ring in found.interiors] == [4]
    assert iou > 0.98


@pytest.mark.parametrize(("min_area", "holes"), [(8, 1), (30, 0), (100, 0)])
def test_a_roof_within_a_roof_leaves_no_hole_when_it_is_too_small(min_area, holes):
    hall, plant = box(20, 20, 60, 55), box(30, 30, 35, 35)
    layer = probabilities(turned([hall - plant, plant], 25), utm_grid(80))
    found = traced(layer, min_area=min_area).geometries
    assert len(found) == 1 + holes
    assert shapely.get_num_interior_rings(found).sum() == holes


@pytest.mark.parametrize("degrees", [0, 12])
def test_a_rounded_tip_gets_no_spike(degrees):
    triangle = shapely.Polygon([(20, 20), (44, 20), (20, 50)])
    [wedge] = turned([triangle.buffer(-2.5).buffer(2.5)], degrees)
    assert one(wedge)[0].hausdorff_distance(wedge) < 1.8


@pytest.mark.parametrize("radius", [2.5, 4, 10, 30])
def test_a_round_building_stays_round(radius):
    found, iou = one(placed([shapely.Point(40, 40).buffer(radius)])[0])
    assert turns(found).max() < 60
    assert iou > 0.88 + 0.09 * (radius > 5)


@pytest.mark.parametrize(
    "corners",
    [
        [(20, 20), (45, 20), (53, 36), (28, 36)],
        [(20, 20), (55, 20), (20, 45)],
        [(20, 20), (50, 20), (50, 32), (43, 39), (20, 39)],
    ],
)
def test_oblique_walls_stay_oblique(corners):
    shape = turned([shapely.Polygon(corners)], 12)[0]
    found, iou = one(shape)
    assert sorted(turns(found)) == pytest.approx(sorted(turns(shape)), abs=3)
    assert iou > 0.97


def test_unsquared_outlines_follow_the_probabilities():
    found, iou = one(turned([box(30, 30, 42, 38)], 30)[0], square=False)
    assert len(turns(found)) > 4
    assert iou > 0.95


@pytest.mark.parametrize("block", [1024, 48])
def test_terraces_are_parted_and_share_their_walls(monkeypatch, block):
    monkeypatch.setattr(buildings, "BLOCK", block)
    truth = terraces()
    found = traced(probabilities(truth, utm_grid(180), noise=0.2)).geometries
    assert len(found) == len(truth)
    assert best_ious(truth, found).min() > 0.8
    assert_clean(found)
    assert np.median(shapely.get_num_coordinates(found) - 1) <= 8
    rows = shapely.get_parts(shapely.coverage_union_all(found))
    assert len(rows) == 3
    assert shapely.length(rows).sum() == pytest.approx(
        shapely.union_all(shapely.buffer(truth, 0.01)).length, rel=0.05
    )


def test_blocks_and_threads_do_not_change_the_result(monkeypatch):
    layer = probabilities(terraces(1), utm_grid(180), noise=0.3)
    whole = traced(layer)
    monkeypatch.setattr(buildings, "BLOCK", 100)
    cut = traced(layer)
    with ThreadPoolExecutor(3) as pool:
        threaded = traced(layer, map=pool.map)
    assert best_ious(whole.geometries, cut.geometries).min() > 0.97
    assert cut.table["id"].to_pylist() == list(range(1, len(whole) + 1))
    assert threaded.table == cut.table
    assert shapely.equals_identical(threaded.geometries, cut.geometries).all()


def test_a_building_much_larger_than_a_block_is_whole(monkeypatch):
    monkeypatch.setattr(buildings, "BLOCK", 64)
    truth = placed([box(10, 10, 230, 220) - box(30, 30, 210, 240), box(100, 30, 112, 40)])
    found = traced(probabilities(truth, utm_grid(240))).geometries
    assert len(found) == 2
    assert best_ious(truth, found).min() > 0.95


def test_an_endless_roof_is_cut_but_loses_no_ground(monkeypatch):
    monkeypatch.setattr(buildings, "BLOCK", 64)
    monkeypatch.setattr(parting, "MAX_EXTENT", 100)
    found = traced(ArrayLayer(np.full((256, 256, 1), 255, np.uint8), utm_grid(256, 1))).geometries
    assert len(found) == 16
    assert_clean(found)
    assert shapely.area(found).sum() == pytest.approx(256**2, rel=1e-3)


@pytest.mark.parametrize("square", [True, False])
@pytest.mark.parametrize(("seed", "blur"), [(0, 0.3), (1, 1), (2, 2), (3, 4)])
def test_any_probabilities_give_clean_polygons(monkeypatch, seed, blur, square):
    monkeypatch.setattr(buildings, "BLOCK", 64)
    layer = blobs(seed, blur)
    found = traced(layer, square=square, min_area=1).geometries
    assert_clean(found)
    assert shapely.covered_by(found, box(*layer.grid.bounds).buffer(1e-6)).all()
    roofs = (layer.values[..., 0] > 127).sum() * 0.36
    assert shapely.area(found).sum() == pytest.approx(roofs, rel=0.25)


@pytest.mark.parametrize("suffix", VECTOR_FORMATS)
def test_neighbours_stay_apart_when_written_in_degrees(tmp_path, suffix):
    write_features(tmp_path / f"out{suffix}", [traced(blobs(5, 2))], crs=WGS84)
    assert_clean(read_features(tmp_path / f"out{suffix}").geometries)


@pytest.mark.parametrize(
    ("code", "cell"), [(4326, (7e-6, 6e-6)), (3857, (0.9, 0.9)), (2263, (2, 2))]
)
def test_angles_and_areas_are_those_of_the_ground(code, cell):
    crs, truth = CRS.from_epsg(code), turned([box(30, 30, 50, 42)], 33)
    shape = reproject(truth, UTM, crs)
    x, y = shapely.get_coordinates(shapely.centroid(shape))[0]
    transform = Affine(cell[0], 0, x - 60 * cell[0], 0, -cell[1], y + 60 * cell[1])
    found = traced(probabilities(shape, Grid(transform, 120, 120, crs)))
    assert turns(found.to_crs(UTM).geometries[0]) == pytest.approx([90] * 4, abs=0.05)
    true, _ = Geod(ellps="WGS84").geometry_area_perimeter(found.to_crs(WGS84).geometries[0])
    assert found.table["area_m2"][0].as_py() == pytest.approx(true, rel=1e-3)
    assert true == pytest.approx(240, rel=0.02)


def test_a_checkerboard_in_the_probabilities_changes_nothing():
    layer = probabilities(turned([box(30, 30, 50, 42)], 20), utm_grid(80), blur=2)
    layer.values = (layer.values * 0.7 + 38).astype(np.uint8)
    plain = traced(layer, square=False).geometries
    layer.values[::2] += 20
    layer.values[1::2] -= 20
    assert best_ious(plain, traced(layer, square=False).geometries) > 0.99


def test_threshold_and_min_area_choose_buildings():
    layer = probabilities(placed([box(10, 10, 20, 20), box(30, 30, 45, 45)]), utm_grid(60))
    layer.values[:60, :, 0] = layer.values[:60, :, 0] * 0.7
    assert len(traced(layer)) == 2
    assert traced(layer, min_area=120).table["area_m2"].to_pylist() == [pytest.approx(215, abs=10)]
    assert traced(layer, threshold=0.8).table.num_rows == 1
    faint, sure = traced(layer).table["confidence"].to_pylist()
    assert 1 >= sure > faint > 0


def test_height_is_the_roofs_median_or_null():
    grid = utm_grid(60)
    layer = probabilities(placed([box(10, 40, 22, 52), box(30, 10, 45, 25)]), grid)
    metres = (layer.values[..., :1] / 255 * 7.5).astype(np.float32)
    metres[20:23, 22:25] = 30  # A tree over the roof
    heights = ArrayLayer(metres, grid, np.indices(grid.shape)[0] < 50)
    assert traced(layer, heights=heights).table["height_m"].to_pylist() == [7.5, None]


def test_nodata_holds_no_building():
    layer = probabilities(placed([box(10, 10, 50, 22)]), utm_grid(60))
    layer.valid = np.indices(layer.grid.shape)[1] < 50
    assert traced(layer).table["area_m2"].to_pylist() == [pytest.approx(240, rel=0.02)]
    layer.valid[:] = False
    empty = traced(layer, heights=layer)
    assert len(empty) == 0
    assert empty.table.column_names == ["id", "area_m2", "confidence", "height_m"]
