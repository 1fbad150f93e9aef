import csv

import numpy as np
import pytest
import rasterio
import shapely

import landtrace
from landtrace.errors import InputError
from landtrace.predict.block import BlockTask
from landtrace.scene.classes import LandClass
from landtrace.scene.features import read_features
from tests.models import tiny_model
from tests.rasters import north_up, write_raster
from tests.suburbs import picture, plots
from tests.vectors import box

CLASSES = [
    LandClass(255, "=roof", "#ff0000"),
    LandClass(0, 'pré "vert"', "#00ff00"),
    LandClass(7, "water", "#0000ff"),
]
INDEX = np.repeat([0, 1, 2], [40, 100, 60])[None].repeat(120, axis=0)
PICTURE = (np.eye(3, dtype=np.uint8) * 150 + 30)[INDEX]
CLEAR = box(100, 0, 200, 120)


@pytest.fixture
def image(tmp_path):
    return write_raster(tmp_path / "image.tif", PICTURE)


def model_in(folder, **fields):
    return tiny_model(folder / "model", "landcover", **{"classes": CLASSES} | fields)


@pytest.mark.parametrize("blend", [False, True])
def test_every_output_has_the_users_classes(tmp_path, image, blend):
    model = model_in(tmp_path, blend=blend, window=96)
    result = landtrace.landcover(
        image, tmp_path / "out", model=model, probability=tmp_path / "p.tif"
    )
    with rasterio.open(result.raster) as raster, rasterio.open(result.probability) as chances:
        assert np.array_equal(raster.read(1), np.array([255, 0, 7])[INDEX])
        assert raster.nodata == 254
        assert chances.descriptions == tuple(each.name for each in CLASSES)
        assert np.array_equal(chances.read().argmax(axis=0), INDEX)
    expected = np.array([40, 100, 60]) * 120 * 0.09
    assert np.allclose([each.area_m2 for each in result.classes], expected, rtol=2e-3)
    polygons = read_features(result.vector)
    assert set(polygons.table["name"].to_pylist()) == {each.name for each in CLASSES}
    assert shapely.area(polygons.geometries).sum() == pytest.approx(expected.sum())
    with (result.output / "areas.csv").open(encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=roof", 'pré "vert"', "water"]
    assert "50.0%" in result.summary()


@pytest.mark.parametrize("task", ["landcover", "buildings", "change"])
def test_pixels_of_no_known_size_are_not_called_square_metres(tmp_path, task):
    dates = [picture(240, [])] * (task == "change") + [picture(240, plots(240))]
    images = [write_raster(tmp_path / f"{n}.tif", rgb, crs=None) for n, rgb in enumerate(dates)]
    model = tiny_model(tmp_path / "model", task, pixel_size_m=None)
    result = getattr(landtrace, task)(*images, tmp_path / "out", model=model)
    assert set(read_features(result.vector).table["area_m2"].to_pylist()) == {None}
    assert "m²" not in result.report.read_text("utf-8") + result.summary()


def test_a_vector_layer_alone_takes_another_crs_and_wide_codes(tmp_path, image):
    classes = [LandClass(111 * n, f"c{n}", "#102030") for n in (1, 3, 5)]
    model = model_in(tmp_path, classes=classes)
    result = landtrace.landcover(image, tmp_path / "a.gpkg", model=model, crs="EPSG:4326")
    polygons = read_features(result.vector)
    assert polygons.crs.to_epsg() == 4326
    assert sorted(polygons.table["class"].to_pylist()) == [111, 333, 555]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gpkg", "image.tif", "model"]


def test_areas_in_web_mercator_are_on_the_ground(tmp_path):
    at_60_degrees = north_up(0.6, 0, 8_399_738)
    image = write_raster(tmp_path / "a.tif", PICTURE, crs="EPSG:3857", transform=at_60_degrees)
    result = landtrace.landcover(image, tmp_path / "b.tif", model=model_in(tmp_path))
    assert sum(each.area_m2 for each in result.classes) == pytest.approx(24_000 * 0.09, rel=0.01)


def test_tiles_of_unknown_size_pair_with_heights_by_stem(tmp_path, monkeypatch):
    for stem, metres in (("a", 3), ("b", 9)):
        write_raster(tmp_path / "in" / f"{stem}.tif", PICTURE + metres, crs=None)
        write_raster(tmp_path / "ndsm" / f"{stem}.tif", np.float32(INDEX == 0) * metres, crs=None)
    finish, seen = BlockTask.finish, set()

    def spy(task, block, sample, *rest):
        seen.add((int(sample.inputs["image"].min()), float(sample.inputs["height"].max())))
        return finish(task, block, sample, *rest)

    monkeypatch.setattr(BlockTask, "finish", spy)
    model = model_in(tmp_path, pixel_size_m=None, height="required")
    result = landtrace.landcover(
        tmp_path / "in", tmp_path / "out", model=model, ndsm=tmp_path / "ndsm"
    )
    assert seen == {(33, 3), (39, 9)}
    assert (result.classes[0].pixels, result.classes[0].area_m2) == (2 * 40 * 120, None)


def test_a_model_that_needs_heights_says_so(tmp_path, image):
    with pytest.raises(InputError, match="cannot do without heights"):
        landtrace.landcover(image, tmp_path / "a.tif", model=model_in(tmp_path, height="required"))


@pytest.mark.parametrize(("height", "note"), [("optional", "No heights"), ("none", "not used")])
def test_heights_that_are_absent_or_unused_get_a_note(tmp_path, image, height, note):
    ndsm = write_raster(tmp_path / "h.tif", np.float32(INDEX)) if height == "none" else None
    model = model_in(tmp_path, height=height)
    result = landtrace.landcover(image, tmp_path / "a.tif", model=model, ndsm=ndsm)
    assert note in result.notes[0]
    assert result.classes[1].pixels == 100 * 120


@pytest.mark.parametrize("value", [0, 255])
def test_a_collar_that_counts_as_ground_gets_a_note(tmp_path, image, value):
    collared = PICTURE.copy()
    collared[:, :70] = value
    path, model = write_raster(tmp_path / "collared.tif", collared), model_in(tmp_path)

    def notes(image, **options):
        options |= {"model": model, "overwrite": True}
        return landtrace.landcover(image, tmp_path / "out.tif", **options).notes

    [note] = notes(path)
    assert f"--nodata {value}" in note
    assert note in landtrace.inspect(path, kind="image").findings[0].notes
    assert notes(path, nodata=value) == notes(image) == notes(path, aoi=CLEAR.bounds) == []
    assert notes(write_raster(tmp_path / "declared.tif", collared, nodata=value)) == []
