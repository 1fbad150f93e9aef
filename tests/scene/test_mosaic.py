import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import calculate_default_transform
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene import handles
from landtrace.scene.bands import RGB
from landtrace.scene.grid import Grid
from landtrace.scene.imagery import open_imagery
from landtrace.scene.layer import occupied
from landtrace.scene.source import Declared, batch_files, open_raster
from tests.rasters import TRANSFORM, WEST, north_up, texture, write_raster

PICTURE = texture(202, 303)


def cut(folder, skip=(), values=PICTURE):
    """The picture as 2 x 3 sheets of 101 px."""
    for row, column in np.ndindex(2, 3):
        if (row, column) not in skip:
            part = values[row * 101 : row * 101 + 101, column * 101 : column * 101 + 101]
            place = TRANSFORM @ Affine.translation(column * 101, row * 101)
            write_raster(folder / f"{row}{column}.tif", part, transform=place)
    return folder


@pytest.mark.parametrize("factor", [0.625, 1, 1.25, 2, 3.5])
def test_sheets_read_as_the_picture_that_they_were_cut_from(tmp_path, factor):
    whole = open_imagery(write_raster(tmp_path / "whole.tif", PICTURE))
    sheets = open_imagery(cut(tmp_path / "sheets"))
    assert sheets.grid == whole.grid
    grid = whole.grid.scaled(factor).padded(9)
    for ours, expected in zip(sheets.read(grid), whole.read(grid), strict=True):
        assert np.array_equal(ours, expected)


def test_a_gap_is_not_valid_and_a_seam_is(tmp_path):
    layer = open_imagery(cut(tmp_path, skip=[(0, 1)]))
    expected = np.ones((202, 303), bool)
    expected[:101, 101:202] = False
    assert np.array_equal(layer.read(layer.grid).valid, expected)
    assert np.array_equal(layer.read_valid(layer.grid), expected)
    assert layer.read(layer.grid.scaled(8)).valid[12:].all()


def test_sheets_may_differ_in_crs_resolution_band_order_and_depth(tmp_path):
    smooth = np.dstack([*np.indices((202, 303)) // 2 + 60, np.full((202, 303), 200)]).astype(
        np.uint8
    )
    whole = open_imagery(write_raster(tmp_path / "whole.tif", smooth))
    folder = cut(tmp_path / "sheets", skip=[(0, 1), (1, 1), (1, 2)], values=smooth)
    hole = whole.grid.window(Window(95, 0, 113, 202))
    mercator = Grid(
        *calculate_default_transform(hole.crs, 3857, 113, 202, *hole.bounds), CRS.from_epsg(3857)
    )
    values, valid = whole.read(mercator)
    options = {"crs": mercator.crs, "transform": mercator.transform, "mask": valid}
    write_raster(folder / "m.tif", values[..., ::-1], colours=["blue", "green", "red"], **options)
    fine = whole.grid.window(Window(202, 101, 101, 101)).scaled(0.8)
    write_raster(
        folder / "f.tif", whole.read(fine).values * np.uint16(257), transform=fine.transform
    )
    layer = open_imagery(folder, bands=RGB)
    values, valid = layer.read(whole.grid)
    assert layer.grid.crs == whole.grid.crs
    assert valid.all()
    assert np.array_equal(layer.read_valid(whole.grid), valid)
    assert np.abs(values.astype(int) - smooth).max() <= 1


@pytest.mark.parametrize(("fill", "nodata"), [(0, 0), (0, None), (255, None)])
def test_a_collar_does_not_hide_the_sheet_under_it(tmp_path, fill, nodata):
    left, right = PICTURE.copy(), PICTURE.copy()
    left[:, 150:] = right[:, :140] = fill
    for name, values in (("a.tif", left), ("b.tif", right)):
        write_raster(tmp_path / name, values, nodata=nodata)
    layer = open_imagery(tmp_path)
    assert np.array_equal(layer.read(layer.grid).values, PICTURE)


@pytest.mark.parametrize(("ground", "collar"), [(252, 0), (3, 255)])
def test_a_collar_does_not_replace_white_or_black_ground(tmp_path, ground, collar):
    for name, value in (("a.tif", ground), ("b.tif", collar)):
        write_raster(tmp_path / name, np.full((9, 9, 3), value, np.uint8))
    layer = open_imagery(tmp_path)
    assert (layer.read(layer.grid).values == ground).all()


def test_zero_is_no_gap_among_codes(tmp_path):
    for name, code in (("a.tif", 0), ("b.tif", 7)):
        write_raster(tmp_path / name, np.full((9, 9), code, np.uint8))
    layer = open_raster(tmp_path)
    assert not layer.read(layer.grid).values.any()


def test_all_sheets_share_one_value_range(tmp_path):
    values = PICTURE.astype(np.uint16) * 16
    values[:101, :101] //= 4
    layer = open_imagery(cut(tmp_path, values=values))
    assert np.abs(layer.read(layer.grid).values - values / 16).max() < 2


def test_sheets_100_km_apart(tmp_path):
    write_raster(tmp_path / "a.tif", PICTURE)
    write_raster(tmp_path / "b.tif", PICTURE, transform=north_up(west=WEST + 1e5, north=4.9e6))
    layer = open_imagery(tmp_path)
    assert len(occupied(layer, layer.grid, 1024)) == 2
    assert 2 <= layer.read(layer.grid.scaled(400)).valid.sum() <= 8


def test_few_files_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(handles, "MOST_IDLE_HANDLES", 3)
    for row in range(12):  # Two pieces each: a file that is decoded at once is never kept open.
        place = north_up(north=5e6 - row * 0.3)
        write_raster(tmp_path / f"{row}.tif", texture(1, 600), transform=place, tiled=True)
    layer = open_raster(tmp_path)
    assert layer.read(layer.grid).valid.all()
    assert len(handles._pool().idle) == 3


def test_sidecars_and_strays_are_passed_over(tmp_path):
    cut(tmp_path)
    for name in ("00.tif.aux.xml", "._00.tif", "Thumbs.db", "readme.txt", "index.shp"):
        (tmp_path / name).write_text("<PAMDataset/>")
    write_raster(tmp_path / "preview.png", texture(20), crs=None)
    write_raster(tmp_path / "old" / "00.tif", texture(20))
    write_raster(tmp_path / "0.tif", np.ones((9, 9), np.uint8), colormap={1: (255, 0, 0, 255)})
    layer = open_imagery(tmp_path, bands=RGB)
    assert batch_files(tmp_path) is None
    assert len(layer.sheets) == 6
    assert np.array_equal(layer.read(layer.grid).values, PICTURE)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (texture(20), {"crs": None}, "has no georeferencing"),
        (np.ones((9, 9), np.float32), {}, "has no red"),
    ],
)
def test_a_raster_that_may_be_meant_is_not_passed_over(tmp_path, values, options, message):
    write_raster(cut(tmp_path) / "odd.tif", values, **options)
    with pytest.raises(InputError, match=f"odd.tif {message}"):
        open_imagery(tmp_path, bands=RGB, accepts_gray=True)


def test_raw_sheets_must_agree_on_units(tmp_path):
    write_raster(tmp_path / "a.tif", np.ones((9, 9), np.float32), units="m")
    write_raster(tmp_path / "b.tif", np.ones((9, 9), np.float32), units="ft")
    with pytest.raises(InputError, match="units"):
        open_raster(tmp_path)


def test_plain_tiles_are_a_batch(tmp_path):
    tiles = {s: write_raster(tmp_path / f"{s}.PNG", texture(20), crs=None) for s in ("a.1", "a.2")}
    assert batch_files(tmp_path) == tiles
    assert batch_files(tiles["a.1"]) is None
    with pytest.raises(InputError, match="no georeferencing"):
        open_imagery(tmp_path)
    write_raster(tmp_path / "a.1.jpg", texture(20), crs=None)
    with pytest.raises(InputError, match="same stem"):
        batch_files(tmp_path)


def test_world_files_make_a_scene_once_the_crs_is_declared(tmp_path):
    for column in range(2):
        write_raster(tmp_path / f"{column}.jpg", texture(20), crs=None)
        (tmp_path / f"{column}.jgw").write_text(f"0.5\n0\n0\n-0.5\n{WEST + 10 * column}\n5e6\n")
    declared = Declared(crs="EPSG:32633")
    assert len(batch_files(tmp_path)) == 2
    assert batch_files(tmp_path, declared) is None
    assert open_imagery(tmp_path, declared).grid.shape == (20, 40)


@pytest.mark.parametrize("placed", ["b.tif", "b.png", "b.1.jpg"])
def test_one_placed_file_among_plain_pictures_is_no_batch(tmp_path, placed):
    for stem in "ac":
        write_raster(tmp_path / f"{stem}.jpg", texture(20), crs=None)
    write_raster(tmp_path / placed, texture(20))
    assert batch_files(tmp_path) is None


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no rasters"):
        open_imagery(tmp_path)


@pytest.mark.parametrize("town", ["banepa", "brazil"])
def test_real_sheets_leave_no_cracks(shared_data, town):
    layer = open_imagery(shared_data / "towns" / town / "sheets")
    for grid in (layer.grid, layer.grid.at_resolution(0.3)):
        assert layer.read(grid.padded(-3)).valid.all()
