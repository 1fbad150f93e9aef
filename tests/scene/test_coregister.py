import cv2
import numpy as np
import pytest
from affine import Affine

from landtrace.scene.coregister import Shift, measure_shift
from landtrace.scene.imagery import open_imagery
from landtrace.scene.source import Declared
from landtrace.scene.views import Shifted
from tests.rasters import north_up, write_raster
from tests.suburbs import picture, plots


def layer(path, values, metres=0.5, **options):
    if "crs" not in options:
        options["transform"] = north_up(metres)
    return open_imagery(write_raster(path, values, **options), Declared(pixel_size=metres))


@pytest.mark.parametrize("seed", range(6))
def test_a_relit_tile_of_256_px_is_put_back_exactly(tmp_path, seed):
    across, down = np.random.default_rng(seed).integers(-20, 21, 2)
    ground = picture(320, plots(320, seed), seed)
    relit = (255 * (ground / 255) ** 0.6 * 0.8).astype(np.uint8)
    cut = np.s_[32 - down : 288 - down, 32 - across : 288 - across]
    fixed = layer(tmp_path / "b.tif", ground[32:288, 32:288], crs=None)
    moving = layer(tmp_path / "a.tif", relit[cut], crs=None)

    field = measure_shift(moving, fixed)

    shift = Shift.of(field.metres, field.tried)
    assert (shift.east_m, shift.north_m) == pytest.approx((across / 2, -down / 2), abs=0.15)
    values, valid = Shifted(moving, field).read(fixed.grid)
    moved = np.zeros((320, 320), bool)
    moved[cut] = True
    moved = moved[32:288, 32:288]
    assert np.array_equal(valid, moved | (np.hypot(across, down) / 2 <= 3))
    assert np.array_equal(values[moved], relit[32:288, 32:288][moved])
    assert np.array_equal(Shifted(moving, field).read_valid(fixed.grid), valid)


def test_the_shift_varies_over_the_scene(tmp_path):
    ground = picture(1024, plots(1024))
    columns, rows = np.meshgrid(*[np.arange(1024, dtype=np.float32)] * 2)
    stretched = cv2.remap(ground, columns - (columns - 512) / 128, rows, cv2.INTER_LINEAR)
    fixed, moving = layer(tmp_path / "b.tif", ground, 1), layer(tmp_path / "a.tif", stretched, 1)

    steps = measure_shift(moving, fixed).at(np.array([[128.0, 500], [512, 500], [896, 500]]))

    assert steps == pytest.approx(np.array([[-3, 0], [0, 0], [3, 0]]), abs=0.6)


@pytest.mark.parametrize("kind", ["unrelated", "flat", "stripes"])
def test_nothing_moves_without_one_sure_answer(tmp_path, kind):
    stripes = np.broadcast_to((np.arange(512) % 16 * 12).astype(np.uint8)[:, None], (512, 512, 3))
    first, second = {
        "unrelated": (picture(512, [], 1), picture(512, [], 2)),
        "flat": (np.full((512, 512, 3), 90, np.uint8),) * 2,
        "stripes": (stripes, np.roll(stripes, 5, axis=1)),
    }[kind]
    moving, fixed = layer(tmp_path / "a.tif", first), layer(tmp_path / "b.tif", second)

    field = measure_shift(moving, fixed)

    assert Shift.of(field.metres, field.tried) == Shift(tried=4)
    assert np.array_equal(Shifted(moving, field).read(fixed.grid).values, first)


def test_a_shared_nodata_border_is_not_mistaken_for_ground(tmp_path):
    ground = picture(512, plots(512))
    images = [np.roll(ground, 8, axis=1), ground]
    for image in images:
        image[np.tri(512, dtype=bool)] = 0
    moving, fixed = (layer(tmp_path / f"{i}.tif", v, nodata=0) for i, v in enumerate(images))

    field = measure_shift(moving, fixed)

    assert field.metres == pytest.approx(np.tile([4, 0], (3, 1)), abs=0.2)


def shift_between(tmp_path, moving, fixed, east=0.0, transform=None):
    """The shift of two pictures on one grid, of which the first is placed `east` metres off."""
    transform = transform or north_up(1)
    places = Affine.translation(east, 0) @ transform, transform
    layers = [
        open_imagery(write_raster(tmp_path / f"{name}.tif", values, transform=place), Declared())
        for name, values, place in zip("ab", (moving, fixed), places, strict=True)
    ]
    field = measure_shift(*layers)
    return Shift.of(field.metres, field.tried)


@pytest.mark.parametrize(("metres", "degrees"), [(0.35, 0), (0.7, 0), (1, 30), (1, 160)])
def test_30_m_are_found_and_told_in_east_and_north(tmp_path, metres, degrees):
    ground, turned = picture(512, plots(512)), north_up(metres) @ Affine.rotation(degrees)
    shift = shift_between(tmp_path, ground, ground, 30, turned)
    assert (shift.east_m, shift.north_m) == pytest.approx((30, 0), abs=0.3)


def test_a_shift_out_of_reach_is_not_taken_for_another(tmp_path):
    ground = picture(512, [])
    assert shift_between(tmp_path, ground, ground, 100).matched == 0


def test_one_place_that_looks_like_another_does_not_move_a_scene(tmp_path):
    first, second = picture(512, [], 1), picture(512, [], 2)
    first[170:210, 180:220] = second[170:210, 160:200]
    assert shift_between(tmp_path, first, second).matched == 0


def test_an_island_between_the_first_windows_is_found(tmp_path):
    sea = np.full((2400, 2400, 3), 60, np.uint8)
    sea[920:1260, 920:1260] = picture(340, plots(340))
    assert shift_between(tmp_path, sea, sea, 6).east_m == pytest.approx(6, abs=0.2)
