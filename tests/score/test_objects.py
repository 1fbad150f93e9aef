from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy import ndimage

from landtrace.errors import InputError
from landtrace.vector.matching import overlaps
from tests.rasters import CRS, north_up, write_raster
from tests.score.maps import box, evaluate, patches, spoiled
from tests.vectors import write_vector


def score(folder, predicted, true, **options):
    files = write_vector(folder / "p.gpkg", predicted), write_vector(folder / "t.gpkg", true)
    return evaluate(*files, **options)


def test_overlaps_are_those_of_every_pair_with_area():
    corners = np.random.default_rng(0).integers(0, 30, (2, 40, 2))
    a, b = (np.array([box(*corner, 4, 4) for corner in side]) for side in corners)
    areas = np.zeros((40, 40))
    in_a, in_b, shared = overlaps(a, b)
    areas[in_a, in_b] = shared
    assert (areas == shapely.area(shapely.intersection(a[:, None], b))).all()
    assert shared.min() > 0
    assert [len(each) for each in overlaps(a, [])] == [0, 0, 0]


def test_found_missed_merged_and_split(tmp_path):
    terrace = [box(100 + 10 * n, 0) for n in range(3)]
    true = [box(0, 0), box(20, 0), box(40, 0, 30), *terrace]
    thirds = [box(40 + 10 * n, 0) for n in range(3)]
    predicted = [box(1, 0), box(0, 50), *thirds, box(100, 0, 30)]
    result = score(tmp_path, predicted, true)
    objects = result.objects
    assert (objects.true, objects.predicted, objects.matched) == (6, 6, 1)
    assert (objects.merged, objects.split, objects.f1) == (3, 1, 1 / 6)
    assert objects.iou == pytest.approx(9 / 11)
    assert result.iou == pytest.approx(690 / 910, abs=0.005)
    assert result.oa == pytest.approx(1 - 220 / (130 * 60), abs=0.001)


def test_an_object_is_matched_only_once(tmp_path):
    predicted = [box(0, 0), box(0, 0), box(20, 0, 5), box(25, 0, 5)]
    objects = score(tmp_path, predicted, [box(0, 0), box(20, 0)]).objects
    assert (objects.matched, objects.precision, objects.recall) == (2, 0.5, 1)


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_distance_and_corners_are_true_on_the_ground_in_any_crs(tmp_path, crs):
    ell = box(0, 0, 20, 20) - box(10, 10)
    true = [shapely.segmentize(ell, 1)]
    grown = write_vector(tmp_path / "p.gpkg", [ell.buffer(0.5, join_style="mitre")])
    objects = evaluate(grown, write_vector(tmp_path / "t.gpkg", true, crs=crs)).objects
    assert objects.boundary_distance == pytest.approx(0.5, abs=0.01)
    assert (objects.distance_unit, objects.corners, objects.true_corners) == ("m", 6, 6)


@pytest.mark.parametrize("seed", range(4))
def test_a_rasters_objects_do_not_depend_on_blocks_or_groups(tmp_path, monkeypatch, seed):
    true = patches([0, 0, 1], seed, side=8)
    predicted = spoiled(true, [0, 1], seed + 9)
    files = [
        write_raster(tmp_path / f"{n}.tif", v, crs=None) for n, v in enumerate([predicted, true])
    ]
    whole = evaluate(*files).objects
    monkeypatch.setattr("landtrace.score.placing.BLOCK", 20)
    monkeypatch.setattr("landtrace.score.objects._GROUP", 7)
    pieces = evaluate(*files, threads=2).objects
    assert replace(pieces, boundary_distance=0, iou=0) == replace(whole, boundary_distance=0, iou=0)
    assert pieces.boundary_distance == pytest.approx(whole.boundary_distance)

    (ours, found), (theirs, real) = ndimage.label(predicted), ndimage.label(true)
    shared = np.zeros((real + 1, found + 1))
    np.add.at(shared, (theirs, ours), 1)
    iou = shared / (shared.sum(0) + shared.sum(1, keepdims=True) - shared)
    matched = (iou[1:, 1:] >= 0.5).any(axis=1).sum()
    assert (pieces.true, pieces.predicted, pieces.matched) == (real, found, matched)
    assert pieces.distance_unit == "px"


def test_objects_count_only_where_the_prediction_looked(tmp_path):
    mask = np.zeros((40, 100), np.uint8)
    mask[10:20, 10:20] = mask[10:20, 44:50] = mask[25:35, 48:50] = 1
    mask[:, 50:] = 255
    predicted = write_raster(tmp_path / "p.tif", mask, transform=north_up(1), nodata=255)
    true = [box(10, 10), box(44, 10), box(48, 25), box(70, 10), box(10, 25)]
    result = evaluate(predicted, write_vector(tmp_path / "t.gpkg", true))
    objects = result.objects
    assert (objects.true, objects.predicted, objects.matched, objects.true_left_out) == (3, 2, 2, 2)
    assert objects.iou == pytest.approx(1)
    assert "have no prediction" in result.summary()


def test_a_labelled_area_or_an_aoi_bounds_both_sides(tmp_path):
    area = write_vector(tmp_path / "area.gpkg", [box(-5, -5, 40, 20)])
    for option in ("labelled_area", "aoi"):
        predicted, true = [box(0, 0), box(20, 0), box(60, 0)], [box(0, 0), box(80, 0)]
        result = score(tmp_path, predicted, true, **{option: area})
        assert (result.objects.true, result.objects.predicted) == (1, 2)
        assert result.iou == pytest.approx(0.5, abs=0.005)


def test_finding_nothing_scores_zero(tmp_path):
    result = score(tmp_path, [], [box(0, 0), box(20, 0)])
    assert (result.f1, result.objects.f1, result.objects.recall) == (0, 0, 0)
    assert np.isnan(result.precision)
    tile = write_raster(tmp_path / "t.tif", patches([0, 1]))
    assert evaluate(write_vector(tmp_path / "far.gpkg", [box(-99, -99), box(99, 99)]), tile).f1 == 0


def test_layers_of_two_places_are_refused(tmp_path):
    with pytest.raises(InputError, match="share no ground"):
        score(tmp_path, [box(0, 0)], [box(5000, 0)])
    with pytest.raises(InputError, match="share no ground"):
        evaluate(write_raster(tmp_path / "p.tif", patches([0, 1])), tmp_path / "t.gpkg")


def test_empty_ground_between_polygons_is_counted_without_being_drawn(tmp_path):
    both = [box(0, 0), box(100_000, 100_000)]
    result = score(tmp_path, both, both)
    assert (result.iou, result.objects.matched) == (1, 2)
    assert result.pixels * result.pixel_size_m**2 == pytest.approx(100_010**2, rel=0.02)
    half = write_vector(tmp_path / "half.gpkg", [box(0, 0, 50_000, 100_010)])
    for option in ("aoi", "labelled_area"):
        part = evaluate(tmp_path / "p.gpkg", tmp_path / "t.gpkg", **{option: half})
        assert (part.pixels / result.pixels, part.objects.true) == (pytest.approx(0.5, abs=0.01), 1)
    with pytest.raises(InputError, match="--pixel-size 1e-06 would draw"):
        evaluate(tmp_path / "p.gpkg", tmp_path / "t.gpkg", pixel_size=1e-6)


def test_noise_has_pixel_scores_and_no_objects(tmp_path):
    noise = write_raster(tmp_path / "p.tif", patches([0, 1], side=1))
    result = evaluate(noise, noise)
    assert (result.iou, result.objects) == (1, None)
    assert "speckled" in result.summary()
