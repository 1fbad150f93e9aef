import errno
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely

import landtrace
from landtrace.errors import InputError
from landtrace.jobs.demo import IMAGE, SAMPLE
from landtrace.predict import budget
from landtrace.predict.store import BlockLayer
from landtrace.scene.features import read_features
from tests.models import tiny_model
from tests.rasters import WEST, north_up, raw_counts, town, write_raster

RGB, MASK, ROOFS = town(640)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def image(tmp_path):
    return write_raster(tmp_path / "in" / "town.tif", RGB)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(budget, "_SIDES", (320,))


def pixels(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def iou(a, b):
    return ((a == 1) & (b == 1)).sum() / ((a == 1) | (b == 1)).sum()


def test_a_folder_holds_the_raster_the_footprints_and_the_report(tmp_path, image, model):
    heights = write_raster(tmp_path / "in" / "ndsm.tif", MASK * np.float32(7))
    result = landtrace.buildings(
        image, tmp_path / "out", model=model, ndsm=heights, probability=tmp_path / "p.tif"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out", "p.tif"]
    assert iou(pixels(result.raster), MASK) > 0.9
    assert np.array_equal(pixels(result.probability) >= 0.5, pixels(result.raster) == 1)
    found = read_features(result.vector)
    assert result.count == len(found.geometries) == len(ROOFS)
    assert result.area_m2 == pytest.approx(shapely.area(ROOFS).sum(), rel=0.1)
    assert np.allclose(found.table["height_m"], 7)
    assert "town.tif" in result.report.read_text()


@pytest.mark.parametrize("pixel_size", [0.1, 0.3, 0.5])
def test_nodata_in_is_nodata_out_pixel_for_pixel(tmp_path, model, pixel_size):
    picture = RGB[:639, :637].copy()
    holes = np.zeros(picture.shape[:2], bool)
    holes[301:, :333] = holes[7, 601] = holes[-1, -1] = True
    picture[holes] = 0
    image = write_raster(tmp_path / "a.tif", picture, nodata=0, transform=north_up(pixel_size))
    result = landtrace.buildings(image, tmp_path / "out.tif", model=model)
    with rasterio.open(result.raster) as raster:
        assert raster.transform == north_up(pixel_size)
        classes = raster.read(1)
    assert np.array_equal(classes == 255, holes)
    assert iou(classes, MASK[:639, :637] * ~holes) > 0.8
    assert result.area_m2 == pytest.approx((classes == 1).sum() * pixel_size**2, rel=2e-3)


def test_sheets_far_apart_are_one_scene(tmp_path, model):
    for name, east in (("a", 0), ("b", 99_999.9)):
        write_raster(tmp_path / "in" / f"{name}.tif", RGB, transform=north_up(west=WEST + east))
    result = landtrace.buildings(tmp_path / "in", tmp_path / "out", model=model)
    assert result.count == 2 * len(ROOFS)
    assert result.raster.stat().st_size < 200_000


def test_plain_tiles_are_a_batch(tmp_path, model):
    (tmp_path / "in").mkdir()
    crops = {f"t.{n}": np.s_[: 100 + 51 * n, 64 * n : 64 * n + 200] for n in range(5)}
    for stem, crop in crops.items():
        cv2.imwrite(str(tmp_path / "in" / f"{stem}.png"), RGB[crop][..., ::-1])
    result = landtrace.buildings(tmp_path / "in", tmp_path / "out", model=model, pixel_size=0.3)
    assert result.tiles == len(list(result.output.glob("*.tif"))) == 5
    for stem, crop in crops.items():
        assert iou(pixels(result.output / f"{stem}.tif"), MASK[crop]) > 0.88


def test_nothing_valid_gives_empty_outputs_and_says_so(tmp_path, model):
    image = write_raster(tmp_path / "a.tif", RGB * 0, nodata=0)
    result = landtrace.buildings(image, tmp_path / "out", model=model)
    assert result.count == 0
    assert (pixels(result.raster) == 255).all()
    assert "no valid pixel" in result.notes[0]


def test_a_model_of_another_task_is_refused(tmp_path, image):
    with pytest.raises(InputError, match="is a change model"):
        landtrace.buildings(image, tmp_path / "a.tif", model=tiny_model(tmp_path / "m", "change"))


def test_a_crs_for_a_plain_picture_is_refused_before_the_work(tmp_path, model):
    image = write_raster(tmp_path / "a.tif", RGB, crs=None)
    with pytest.raises(InputError, match="Leave out --crs"):
        landtrace.buildings(image, tmp_path / "a.gpkg", model=model, pixel_size=0.3, crs=4326)
    assert list(tmp_path.iterdir()) == [image]


def test_the_source_of_a_vrt_is_never_overwritten(tmp_path, image, model):
    rasterio.shutil.copy(image, tmp_path / "a.vrt", driver="VRT")
    with pytest.raises(InputError, match="is an input"):
        landtrace.buildings(tmp_path / "a.vrt", image, model=model, overwrite=True)
    assert np.array_equal(pixels(image), RGB[..., 0])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_an_interrupted_run_goes_on(tmp_path, image, model, monkeypatch, capsys, error):
    put, room = BlockLayer.put, iter(range(4))

    def put_while_there_is_room(*arguments):
        if next(room, None) is None:
            raise error
        put(*arguments)

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(BlockLayer, "put", put_while_there_is_room)
        landtrace.buildings(image, tmp_path / "a.tif", model=model, threads=1)
    assert not (tmp_path / "a.tif").exists()
    for name in ("a.tif", "b.tif"):
        landtrace.buildings(image, tmp_path / name, model=model)
    assert "4 of 9 blocks are done" in capsys.readouterr().err
    assert (tmp_path / "a.tif").read_bytes() == (tmp_path / "b.tif").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "b.tif", "in"]


def test_a_killed_run_leaves_no_output_and_no_lock(tmp_path, image, model):
    program = """if True:
        import os, signal, sys, landtrace, landtrace.scene.cog as cog
        heavy = {"torch", "shapely", "pyarrow", "pyogrio", "jinja2", "dask"}
        def die(file, *_):
            assert not heavy & set(sys.modules), "a raster needs none of these"
            file.write(b"half")
            os.kill(os.getpid(), signal.SIGTERM)
        cog.write_tiff = die
        landtrace.buildings(sys.argv[1], sys.argv[2], model=sys.argv[3])"""
    killed = subprocess.run([sys.executable, "-c", program, image, tmp_path / "a.tif", model])
    assert killed.returncode == -signal.SIGTERM
    assert not (tmp_path / "a.tif").exists()
    assert (
        iou(pixels(landtrace.buildings(image, tmp_path / "a.tif", model=model).raster), MASK) > 0.9
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "in"]


def test_a_raster_says_that_it_keeps_small_buildings(tmp_path, image, model):
    result = landtrace.buildings(image, tmp_path / "a.tif", model=model, min_area=100, threads=1)
    assert "--min-area was not used" in result.notes[0]


def real_picture():
    with rasterio.open(SAMPLE / IMAGE) as sample:
        return sample.read(window=((0, 1024), (0, 1024)), out_shape=(512, 512)).transpose(1, 2, 0)


@pytest.mark.parametrize("batch", [False, True])
def test_the_bundled_model_finds_the_same_buildings_in_raw_counts(tmp_path, batch):
    picture = real_picture()
    found = []
    for name, values in (("picture", picture), ("counts", raw_counts(picture))):
        path = write_raster(tmp_path / name / "a.tif", values, crs=None)
        output = tmp_path / f"{name}-out" / "a.tif"
        landtrace.buildings(
            *(each.parent if batch else each for each in (path, output)), pixel_size=0.3
        )
        found.append(pixels(output) == 1)
    assert iou(*found) > 0.9


JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


@pytest.mark.parametrize("options", [{}, JPEG, JPEG | {"nodata": 255}])
@pytest.mark.parametrize("turns", range(4))
def test_a_white_collar_holds_no_buildings(tmp_path, options, turns):
    rows, columns = np.indices((512, 512))
    picture, collar = real_picture(), np.rot90(columns < 30 + rows // 12, turns)
    picture[collar] = 255
    landtrace.buildings(write_raster(tmp_path / "a.tif", picture, **options), tmp_path / "out.tif")
    found = pixels(tmp_path / "out.tif") == 1
    assert found[collar].mean() < 0.01 < 0.15 < found[~collar].mean()


def test_a_white_roof_that_the_scenes_edge_cuts_is_found(tmp_path):
    picture = real_picture()
    picture[:60, 200:320] = 255
    landtrace.buildings(write_raster(tmp_path / "a.tif", picture), tmp_path / "out.tif")
    assert pixels(tmp_path / "out.tif")[:60, 200:320].mean() > 0.8
