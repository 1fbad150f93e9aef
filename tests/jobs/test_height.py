import numpy as np
import pytest
import rasterio

import landtrace
from benchmarks.height_accuracy import error_on_a_slope, error_without_dtm
from landtrace.errors import InputError
from landtrace.scene.height import AboveGround
from tests.rasters import north_up, write_raster

Y, X = np.mgrid[:200, :1200].astype(np.float32)
TERRAIN = 80 + 0.05 * X
HOUSES = np.float32(7) * ((X % 80 > 50) & (Y % 80 > 50))


@pytest.fixture
def dsm(tmp_path):
    values = np.where(Y < 10, np.float32(-9999), TERRAIN + HOUSES)
    return write_raster(tmp_path / "dsm.tif", values, transform=north_up(0.5), nodata=-9999)


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1, masked=True)


def test_the_output_is_metres_on_the_dsms_grid_with_its_holes(dsm, tmp_path):
    result = landtrace.height(dsm, tmp_path / "out.tif", quiet=True)
    with rasterio.open(result.raster) as dataset:
        assert (dataset.transform, dataset.units) == (north_up(0.5), ("m",))
    found = read(result.raster)
    assert np.array_equal(found.mask, Y < 10)
    assert np.abs(found - HOUSES).max() < 0.2
    assert (result.mean_m, result.max_m) == pytest.approx((found.mean(), found.max()), abs=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dsm.tif", "out.tif"]


def test_a_folder_output_with_a_dtm_has_a_report(dsm, tmp_path):
    dtm = write_raster(tmp_path / "dtm.tif", TERRAIN, transform=north_up(0.5))
    result = landtrace.height(dsm, tmp_path / "out", dtm=dtm, quiet=True)
    assert np.abs(read(result.raster) - HOUSES).max() < 0.001
    assert "dtm.tif" in result.report.read_text()


def test_plain_tiles_need_a_pixel_size_and_give_a_raster_each(tmp_path):
    for stem in "ab":
        write_raster(tmp_path / "tiles" / f"{stem}.tif", TERRAIN + HOUSES, crs=None)
    with pytest.raises(InputError, match="--pixel-size"):
        landtrace.height(tmp_path / "tiles", tmp_path / "out", quiet=True)
    assert landtrace.height(tmp_path / "tiles", tmp_path / "out", pixel_size=0.5).tiles == 2
    assert np.abs(read(tmp_path / "out" / "b.tif") - HOUSES).max() < 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"transform": north_up(90)}, "too coarse"), ({"nodata": 1}, "only nodata")],
)
def test_a_dsm_that_shows_no_ground_is_refused(tmp_path, options, cause):
    dsm = write_raster(tmp_path / "dsm.tif", np.ones((50, 50), np.float32), **options)
    with pytest.raises(InputError, match=cause):
        landtrace.height(dsm, tmp_path / "out.tif")


def test_a_picture_or_a_class_map_is_refused(tmp_path):
    codes = np.ones((50, 50), np.uint8)
    photo = write_raster(tmp_path / "photo.tif", np.dstack([codes] * 3))
    classes = write_raster(tmp_path / "classes.tif", codes, colormap={1: (9, 9, 9, 255)})
    for path in (photo, classes):
        with pytest.raises(InputError, match="Give the file of heights"):
            landtrace.height(path, tmp_path / "out.tif")


def test_an_input_is_never_overwritten(dsm):
    with pytest.raises(InputError, match="is an input"):
        landtrace.height(dsm, dsm, overwrite=True)


def test_an_interrupted_run_goes_on_where_it_stopped(dsm, tmp_path, monkeypatch):
    whole = landtrace.height(dsm, tmp_path / "whole.tif", quiet=True)
    widths, original = [], AboveGround.read

    def read_or_stop(layer, grid):
        widths.append(grid.width)
        if len(widths) == 2:
            raise KeyboardInterrupt
        return original(layer, grid)

    monkeypatch.setattr(AboveGround, "read", read_or_stop)
    with pytest.raises(KeyboardInterrupt):
        landtrace.height(dsm, tmp_path / "out.tif", threads=1, quiet=True)
    resumed = landtrace.height(dsm, tmp_path / "out.tif", threads=1, quiet=True)
    assert widths == [1024, 176, 176]
    assert resumed.raster.read_bytes() == whole.raster.read_bytes()


def test_athens_is_within_a_metre_of_its_dtm(shared_data, tmp_path):
    assert np.abs(error_without_dtm(shared_data / "terrain" / "athens", tmp_path)).mean() < 0.3


def test_a_coarser_dsm_on_a_slope_gives_the_ndsm_back(shared_data, tmp_path):
    errors = error_on_a_slope(shared_data / "potsdam/train/ndsm/7_7.tif", tmp_path)
    assert np.abs(errors).mean() < 0.4


def test_heights_are_not_written_among_their_sheets(dsm, tmp_path):
    with pytest.raises(InputError, match="into the input folder"):
        landtrace.height(tmp_path, tmp_path / "height.tif", quiet=True)
