from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, calculate_default_transform, reproject
from rasterio.windows import Window

from landtrace.scene import resample as module
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch
from landtrace.scene.resample import resample
from tests.rasters import north_up, texture

SOURCE = Grid(north_up(), 203, 150, CRS.from_epsg(32633))


def moved(change, size=(120, 100)):
    return replace(SOURCE, transform=SOURCE.transform @ change, width=size[0], height=size[1])


def in_degrees(shrink):
    transform, width, height = calculate_default_transform(
        SOURCE.crs, 4326, 203, 150, *SOURCE.bounds
    )
    return Grid(transform, width, height, CRS.from_epsg(4326)).scaled(shrink).padded(5)


TARGETS = {
    **{f"x{f}": SOURCE.scaled(f).padded(7) for f in (0.3125, 0.875, 1, 1.25, 2, 2.5, 3, 7)},
    "x0.5-by-3": SOURCE.scaled(0.5, 3).padded(3),
    "x1.5-by-0.75": SOURCE.scaled(1.5, 0.75).padded(3),
    "shifted": moved(Affine.translation(100.3, -20.6)),
    "odd-scale": moved(Affine.translation(-3.1, 2.2) @ Affine.scale(2.718)),
    "mirrored": moved(Affine(-1.25, 0, 190, 0, -1.25, 160)),
    "transposed": moved(Affine(0, 2, -4, 2, 0, 6)),
    "rotated": moved(Affine.translation(60, -10) @ Affine.rotation(25) @ Affine.scale(1.4)),
    "degrees": in_degrees(1),
    "coarse-degrees": in_degrees(3),
}
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def read(values, target, nearest=False, valid=None):
    valid = np.ones(SOURCE.shape, bool) if valid is None else valid

    def read_window(window):
        assert SOURCE.clip(window) == window
        return Patch(values[window.toslices()], valid[window.toslices()])

    return resample(read_window, SOURCE, target, nearest)


def holes():
    return texture(*SOURCE.shape, bands=1, seed=3)[..., 0] > 70


def centres(target):
    pixels = np.dstack(np.indices(target.shape)[::-1]).reshape(-1, 2) + 0.5
    return SOURCE.to_pixels(target.to_world(pixels), target.crs).reshape(*target.shape, 2)


@each_target
def test_every_pixel_comes_from_its_own_place(target):
    ramp = np.dstack(np.indices(SOURCE.shape)[::-1]).astype(np.float32) + 0.5
    values, valid = read(ramp, target)
    expected = centres(target)
    inner = ((expected > 8) & (expected < np.array([195, 142]))).all(axis=2)
    outer = ((expected < -4) | (expected > np.array([207, 154]))).any(axis=2)
    assert valid[inner].all()
    assert not valid[outer].any()
    assert not values[~valid].any()
    assert np.abs(values - expected)[inner].max() < 0.11


@each_target
@pytest.mark.parametrize("nearest", [False, True])
def test_a_pixel_is_the_same_in_every_window(target, nearest):
    values, valid = texture(*SOURCE.shape), holes()
    whole = read(values, target, nearest, valid)
    random = np.random.default_rng(1)
    for _ in range(12):
        top, bottom = sorted(random.choice(target.height + 1, 2, replace=False).tolist())
        left, right = sorted(random.choice(target.width + 1, 2, replace=False).tolist())
        window = Window(left, top, right - left, bottom - top)
        part = read(values, target.window(window), nearest, valid)
        assert np.array_equal(part.valid, whole.valid[window.toslices()])
        difference = np.abs(part.values.astype(int) - whole.values[window.toslices()])
        assert difference[part.valid].max(initial=0) <= (0 if nearest else 1)


@each_target
def test_holes_do_not_bleed(target):
    valid = holes()
    values = np.where(valid, 12.5, np.nan).astype(np.float32)[..., None]
    patch = read(values, target, valid=valid)
    assert 0 < patch.valid.mean() < 1
    assert patch.values[patch.valid] == pytest.approx(12.5, abs=1e-3)


@each_target
def test_reading_in_parts_changes_nothing(target, monkeypatch):
    values = texture(*SOURCE.shape)
    whole = read(values, target)
    monkeypatch.setattr(module, "_MOST_PIXELS", 900)
    parts = read(values, target)
    assert np.array_equal(parts.valid, whole.valid)
    assert np.abs(parts.values.astype(int) - whole.values).max() <= 1


@pytest.mark.parametrize("name", ["shifted", "odd-scale", "rotated", "degrees", "x3"])
def test_nearest_agrees_with_gdal(name):
    target, codes = TARGETS[name], texture(*SOURCE.shape, bands=1).astype(np.int32) * 100_003
    expected = np.zeros(target.shape, np.int32)
    places = {"src_transform": SOURCE.transform, "dst_transform": target.transform}
    places |= {"src_crs": SOURCE.crs, "dst_crs": target.crs}
    reproject(codes[..., 0], expected, resampling=Resampling.nearest, **places)
    assert (read(codes, target, nearest=True).values[..., 0] == expected).mean() > 0.99


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 7])
def test_shrinking_takes_the_mean_in_any_type(dtype, channels):
    values = (texture(*SOURCE.shape, bands=channels) // 2).astype(dtype)
    patch = read(values, moved(Affine(0, 3, 0, 3, 0, 0), (50, 60)))
    expected = values[:, :180].reshape(50, 3, 60, 3, channels).mean(axis=(1, 3)).swapaxes(0, 1)
    assert patch.values.dtype == dtype
    assert np.abs(patch.values - expected).max() <= 0.51


def test_the_far_side_of_the_earth_is_empty():
    far = Grid(north_up(1e-5, -165, -45), 40, 30, CRS.from_epsg(4326))
    patch = read(texture(*SOURCE.shape), far)
    assert patch.values.shape == (30, 40, 3)
    assert not patch.valid.any()
