import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights, open_heights
from landtrace.scene.source import Declared, open_raster
from landtrace.scene.surface import read_metres
from tests.rasters import CRS, WEST, north_up, write_raster

METRE = north_up(1.0)
GRID = Grid(METRE, 240, 240, rasterio.CRS.from_string(CRS))
Y, X = np.mgrid[:240, :240].astype(np.float32)
TERRAIN = 200 + 0.1 * X + 0.04 * Y
HOUSES = np.float32(9) * ((X % 60 > 30) & (Y % 60 > 35))


@pytest.fixture
def write(tmp_path):
    def write(name, values, **options):
        return write_raster(tmp_path / name, values, **{"transform": METRE} | options)

    return write


def heights(grid=GRID, declared=None, **files):
    return read_metres(open_heights(Heights(**files), grid, declared or Declared()), grid)


def test_no_heights_give_no_layer():
    assert not Heights(unit="ft")
    assert open_heights(Heights(), GRID, Declared()) is None


def test_a_dsm_alone_gives_the_houses(write):
    assert np.abs(heights(dsm=write("dsm.tif", TERRAIN + HOUSES)) - HOUSES).max() < 0.2


def test_a_dtm_in_another_datum_or_with_no_ground_under_roofs_is_named(write):
    dsm = write("dsm.tif", np.where(X + Y < 100, 0, TERRAIN + HOUSES))

    def notes(name, terrain):
        return open_heights(Heights(dsm=dsm, dtm=write(name, terrain)), GRID, Declared()).notes

    assert notes("plain.tif", TERRAIN) == []
    assert notes("part.tif", np.where(X < 100, TERRAIN, np.nan)) == []
    assert "lies +3.0 m from" in notes("low.tif", TERRAIN - 3)[0]
    assert "lies -1.5 m from" in notes("high.tif", TERRAIN + 1.5)[0]
    assert "holes under most roofs" in notes("cut.tif", np.where(HOUSES, np.nan, TERRAIN))[0]


def test_a_dtm_may_be_in_degrees_and_feet(write):
    transform, width, height = calculate_default_transform(CRS, "EPSG:4326", 80, 80, *GRID.bounds)
    feet = np.full((height, width), -9999, np.float32)
    places = {"src_transform": METRE, "src_crs": CRS, "dst_transform": transform}
    reproject(
        TERRAIN / 0.3048,
        feet,
        dst_crs="EPSG:4326",
        dst_nodata=-9999,
        resampling=Resampling.bilinear,
        **places,
    )
    dtm = write("dtm.tif", feet, transform=transform, crs="EPSG:4326", nodata=-9999, units="ft")
    found = heights(dsm=write("dsm.tif", TERRAIN + HOUSES), dtm=dtm)
    assert np.abs(found - HOUSES)[8:-8, 8:-8].max() < 0.1


@pytest.mark.parametrize(
    ("metres", "options", "unit"),
    [
        (0.3048, {"units": "foot"}, None),
        (0.3048, {"units": "feet above NAVD88"}, None),
        (0.01, {"units": "Elevation (cm)"}, None),
        (0.3048, {"units": "metre"}, "ft"),
        (1200 / 3937, {"crs": f"{CRS}+6360"}, None),
        (0.01, {}, "cm"),
        (0.1, {}, 0.1),
    ],
)
def test_units_are_declared_by_the_band_the_crs_or_the_user(write, metres, options, unit):
    ndsm = write("ndsm.tif", HOUSES / metres, **options)
    assert np.abs(heights(ndsm=ndsm, unit=unit) - HOUSES).max() < 1e-4


def test_scale_and_offset_are_applied(write):
    dsm = write("dsm.tif", np.rint((TERRAIN + HOUSES - 100) * 100).astype(np.uint16))
    with rasterio.open(dsm, "r+") as dataset:
        dataset.scales, dataset.offsets = [0.01], [100]
    assert np.abs(heights(dsm=dsm, dtm=write("dtm.tif", TERRAIN)) - HOUSES).max() < 0.01


@pytest.mark.parametrize("hole", [np.nan, -9999, -32767, -3.4e38, 0, -1, -99])
def test_undeclared_holes_stay_holes_and_spoil_nothing(write, hole):
    holes = (X < 41) | ((abs(X - 131) < 3) & (abs(Y - 131) < 3))
    found = heights(dsm=write("dsm.tif", np.where(holes, np.float32(hole), TERRAIN + HOUSES)))
    assert np.array_equal(np.isnan(found), holes)
    assert np.nanmax(np.abs(found - HOUSES)) < 0.3


@pytest.mark.parametrize("hole", [-99, -999])
def test_an_undeclared_hole_in_feet_stays_a_hole_on_low_land(write, hole):
    feet = (TERRAIN - TERRAIN.min() + 25 + HOUSES) / 0.3048
    found = heights(dsm=write("dsm.tif", np.where(X < 141, hole, feet), units="ft"))
    assert np.array_equal(np.isnan(found), np.broadcast_to(X < 141, found.shape))


def test_land_just_below_the_sea_in_scaled_integers_is_no_fill(write):
    ground = np.broadcast_to(np.where(X < 200, -99, -100), HOUSES.shape)
    dsm = write("dsm.tif", (ground + HOUSES * 100).astype(np.int16))
    with rasterio.open(dsm, "r+") as dataset:
        dataset.scales = [0.01]
    assert np.abs(heights(dsm=dsm) - HOUSES).max() < 0.1


def test_a_unit_in_a_tag_counts(write):
    ndsm = write("ndsm.tif", HOUSES / 0.3048)
    with rasterio.open(ndsm, "r+") as dataset:
        dataset.update_tags(1, units="ft")
    assert np.abs(heights(ndsm=ndsm) - HOUSES).max() < 1e-4


def test_a_sheet_in_another_unit_than_the_first_is_refused(write, tmp_path):
    write("dsm/a.tif", TERRAIN)
    feet = write("dsm/b.tif", TERRAIN / 0.3048, transform=north_up(1.0, WEST + 240))
    with rasterio.open(feet, "r+") as dataset:
        dataset.update_tags(1, units="ft")
    with pytest.raises(InputError, match=r"b\.tif differs from .*a\.tif in its unit"):
        heights(dsm=tmp_path / "dsm")


def test_undeclared_centimetres_are_named_as_a_cause(write):
    with pytest.raises(InputError, match="cm or mm, give --height-unit"):
        heights(dsm=write("dsm.tif", TERRAIN * 100))


def test_the_images_nodata_is_not_that_of_the_heights(write):
    found = heights(declared=Declared(nodata=0), ndsm=write("ndsm.tif", HOUSES))
    assert np.array_equal(found, HOUSES)


def test_heights_with_no_crs_take_that_of_the_image(write):
    assert np.array_equal(heights(ndsm=write("ndsm.asc", HOUSES, crs=None)), HOUSES)


def test_plain_tiles_pair_by_stem_and_cover_the_same_ground(tmp_path):
    write_raster(tmp_path / "dsm" / "a.tif", TERRAIN + HOUSES, crs=None)
    tile = Grid(rasterio.Affine.identity(), 480, 480, None, 0.5)
    folder = Heights(dsm=tmp_path / "dsm")
    found = read_metres(open_heights(folder.for_stem("a"), tile, Declared()), tile.scaled(2))
    assert np.abs(found - HOUSES).max() < 0.2
    with pytest.raises(InputError, match="no file for the tile b"):
        folder.for_stem("b")


@pytest.mark.parametrize("ground", [TERRAIN, 12 + 0 * X, 0.05 * X, TERRAIN - 600])
def test_elevations_given_as_an_ndsm_are_refused(write, ground):
    with pytest.raises(InputError, match=r"dsm\.tif holds absolute elevations.*--dsm"):
        heights(ndsm=write("dsm.tif", ground + HOUSES))


@pytest.mark.parametrize(
    ("values", "options"),
    [(HOUSES * 8, {}), (HOUSES, {"nodata": 0}), (np.float32(12) * ((X > 40) & (Y > 40)), {})],
    ids=["towers", "buildings alone", "one wide roof"],
)
def test_unusual_ndsms_are_not_refused(write, values, options):
    assert np.nanmax(heights(ndsm=write("ndsm.tif", values, **options))) == values.max()


@pytest.mark.parametrize("role", ["ndsm", "dsm", "dtm"])
@pytest.mark.parametrize("empty", [False, True])
def test_heights_that_miss_the_image_are_refused(write, role, empty):
    place = {"nodata": 5} if empty else {"transform": north_up(1.0, WEST + 5000)}
    files = {role: write("far.tif", 5 + 0 * X, **place)}
    files |= {"dsm": write("dsm.tif", TERRAIN)} if role == "dtm" else {}
    with pytest.raises(InputError, match=r"far\.tif does not overlap"):
        heights(**files)


def test_a_swapped_pair_or_another_datum_is_refused(write):
    dsm, dtm = write("dsm.tif", TERRAIN + HOUSES), write("dtm.tif", TERRAIN)
    with pytest.raises(InputError, match="Swap them"):
        heights(dsm=dtm, dtm=dsm)
    with pytest.raises(InputError, match="datums differ"):
        heights(dsm=dsm, dtm=write("geoid.tif", TERRAIN - 45))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ndsm": "a.tif", "dsm": "b.tif"}, "--ndsm alone"),
        ({"dtm": "a.tif"}, "with --dsm"),
        ({"dsm": "a.tif", "unit": "cubit"}, "not a unit"),
    ],
)
def test_options_that_do_not_go_together_are_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        Heights(**fields)


def test_the_ground_has_no_seam_and_does_not_depend_on_the_reader(write):
    y, x = np.mgrid[:300, :3300].astype(np.float32)
    roofs = np.float32(6) * ((abs(x % 1536 - 768) > 690) & (abs(y - 150) < 75) & (x > 200))
    dsm = write("long.tif", 500 + 30 * np.sin(x / 400) + roofs)
    grid = open_raster(dsm).grid
    layer = open_heights(Heights(dsm=dsm), grid, Declared())
    whole = read_metres(pickle.loads(pickle.dumps(layer)), grid)
    windows = [Window(left, 0, 300, 300) for left in range(3000, -1, -300)]
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda window: read_metres(layer, grid.window(window)), windows))
    assert np.array_equal(np.hstack(parts[::-1]), whole)
    assert np.abs(whole - roofs).max() < 0.5


def test_real_dsms_are_refused_as_ndsms_and_real_ndsms_are_not(shared_data):
    for path in shared_data.glob("terrain/*/dsm.tif"):
        with pytest.raises(InputError, match="absolute"):
            heights(open_raster(path).grid, ndsm=path)
    for path in shared_data.glob("potsdam/train/ndsm/*.tif"):
        assert np.nanmax(heights(open_raster(path).grid, ndsm=path)) > 10


@pytest.mark.parametrize(("role", "ground"), [("dsm", TERRAIN), ("ndsm", 0)])
def test_whole_decimetres_need_their_unit(write, role, ground):
    houses = np.float32(9) * ((X % 30 > 15) & (Y % 30 > 15))
    files = {role: write("dm.tif", (10 * (ground + houses)).astype("int16"))}
    with pytest.raises(InputError, match="too often for metres"):
        heights(**files)
    assert np.abs(heights(**files, unit="dm") - houses).max() < 0.3
    assert heights(**{role: write("m.tif", (ground + houses).astype("int16"))}).max() < 12


def site_in(around, site, corner):
    """2 km at 2 m, of which 480 m are the site."""
    values = np.broadcast_to(around, (1024, 1024)).astype(np.float32)
    values[corner : corner + 240, :240] = site
    return values


@pytest.mark.parametrize("corner", [0, 256, 512, 768])
def test_a_wide_collar_is_a_hole_wherever_the_site_lies(write, corner):
    dsm = write("dsm.tif", site_in(0, TERRAIN + HOUSES, corner), transform=north_up(2.0))
    found = heights(open_raster(dsm).grid, dsm=dsm)
    np.testing.assert_allclose(found, site_in(np.nan, HOUSES, corner), atol=0.3)


@pytest.mark.parametrize("corner", [0, 256, 512, 768])
def test_a_village_in_a_closed_forest_is_not_refused(write, corner):
    above = site_in(np.random.default_rng(0).normal(25, 2, (1024, 1024)), HOUSES, corner)
    ndsm, dsm, dtm = (
        write(f"{n}.tif", values, transform=north_up(2.0))
        for n, values in enumerate([above, above + 200, 0 * above + 200])
    )
    for files in ({"ndsm": ndsm}, {"dsm": dsm, "dtm": dtm}):
        np.testing.assert_allclose(heights(open_raster(ndsm).grid, **files), above, atol=0.001)


@pytest.mark.parametrize("level", [3, 12, 45])
def test_a_collar_of_zeros_is_a_hole_on_low_land(write, level):
    collar = abs(X - 120) + abs(Y - 120) > 140
    dsm = np.where(collar, 0, level + 0.01 * X + HOUSES)
    found = heights(dsm=write("dsm.tif", dsm))
    np.testing.assert_allclose(found, np.where(collar, np.nan, HOUSES), atol=0.3)


def test_ground_at_exactly_zero_is_no_collar(write):
    hall = (X < 140) & (Y > 20) & (Y < 140)
    roofs = np.where(hall, 8 + 0.02 * X, HOUSES * (Y > 150))
    np.testing.assert_allclose(heights(dsm=write("dsm.tif", roofs)), roofs, atol=0.3)


def test_real_heights_above_ground_keep_their_zeros_as_a_dsm(shared_data, write):
    dsm, dtm = (open_raster(shared_data / "terrain/athens" / f"{n}.tif") for n in ("dsm", "dtm"))
    above = write("above.tif", read_metres(dsm, dsm.grid) - read_metres(dtm, dsm.grid))
    for path in (above, *shared_data.glob("potsdam/train/ndsm/*.tif")):
        assert (
            0 not in open_heights(Heights(dsm=path), open_raster(path).grid, Declared()).top.fills
        )


def warped(values, method):
    turned = METRE @ Affine.translation(0.4, 0.3) @ Affine.rotation(3, (120, 120))
    result = np.full(values.shape, np.nan, np.float32)
    places = {"src_transform": METRE, "dst_transform": turned, "src_crs": CRS, "dst_crs": CRS}
    return reproject(values, result, dst_nodata=np.nan, resampling=Resampling[method], **places)[0]


@pytest.mark.parametrize("method", ["bilinear", "cubic"])
@pytest.mark.parametrize("fill", [0, -9999])
def test_a_collar_that_was_warped_as_if_it_were_land_spoils_only_its_rim(write, fill, method):
    from_middle = abs(X - 120) + abs(Y - 120)
    dsm = warped(np.where(from_middle > 140, fill, TERRAIN + HOUSES), method)
    errors = heights(dsm=write("dsm.tif", dsm)) - np.maximum(warped(HOUSES, method), 0)
    assert np.nanmax(np.abs(errors[from_middle < 125])) < 1.5


def test_a_cubic_warp_does_not_lower_the_ground_of_a_dense_town(write):
    blocks = np.float32(25) * ((X % 40 > 7) & (Y % 40 > 7))
    found = heights(dsm=write("dsm.tif", warped(TERRAIN + blocks, "cubic")))
    errors = found - warped(blocks, "cubic")
    assert abs(np.nanmean(errors[warped(blocks, "nearest") > 0])) < 0.5


def test_a_lone_building_on_ground_at_zero_is_no_island_in_a_collar(write):
    roofs = np.float32(6) * ((abs(X - 120) < 80) & (abs(Y - 120) < 60)) * (1 + (X > 120))
    dsm = write("dsm.tif", roofs, transform=north_up(0.3))
    np.testing.assert_allclose(heights(open_raster(dsm).grid, dsm=dsm), roofs, atol=0.3)


@pytest.mark.parametrize("margin", [2, 3])
def test_a_dsm_that_is_clipped_close_to_a_building_keeps_its_ground(write, margin):
    outside = np.maximum(abs(X - 100) - 14, abs(Y - 100) - 9)
    house = np.where(outside > margin, np.nan, np.float32(8) * (outside <= 0))
    np.testing.assert_allclose(heights(dsm=write("dsm.tif", 100 + house)), house, atol=0.3)
