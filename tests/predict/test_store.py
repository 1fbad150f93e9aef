import numpy as np
import pytest
from rasterio.windows import Window

from landtrace.predict.store import store
from landtrace.predict.work import Work
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch
from tests.rasters import TRANSFORM, texture

GRID = Grid(TRANSFORM, 203, 150)
VALUES = texture(150, 203, bands=5)
VALID = texture(150, 203, seed=1)[..., 0] > 90
VALID[:64, :64], VALID[:64, 64:128] = True, False


def fill(folder, computed, key="key"):
    def compute(window):
        computed.append(window)
        return Patch(VALUES[window.toslices()], VALID[window.toslices()])

    with Work(folder) as work:
        return store(work, key, GRID, list(GRID.blocks(64)), compute, 5, "Storing")


def test_any_window_reads_back(tmp_path):
    layer = fill(tmp_path, [])
    random = np.random.default_rng(0)
    for _ in range(40):
        window = GRID.clip(Window(*random.integers(0, 140, 2), *random.integers(1, 150, 2)))
        values, valid = layer.read(GRID.window(window))
        assert np.array_equal(valid, VALID[window.toslices()])
        assert np.array_equal(values[valid], VALUES[window.toslices()][valid])
        assert np.array_equal(layer.channel(3).read_window(window).values[..., 0], values[..., 3])
        assert valid.all() or not layer.all_valid(window)
    assert layer.all_valid(Window(3, 3, 60, 60))
    assert len(layer.footprints()) == len(layer.windows) - 1


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:-9], lambda data: bytes(len(data))]
)
def test_only_spoiled_blocks_are_computed_again(tmp_path, spoil):
    first = next(fill(tmp_path, []).prefix.parent.glob("*-0_0.*"))
    first.write_bytes(spoil(first.read_bytes()))
    fill(tmp_path, computed := [])
    assert computed == [Window(0, 0, 64, 64)]


def test_another_key_shares_no_block(tmp_path):
    layer = fill(tmp_path, [])
    fill(tmp_path, computed := [], key="other")
    assert computed == layer.windows


def test_a_layer_may_have_a_channel_for_each_of_255_classes(tmp_path):
    grid, values = Grid(TRANSFORM, 9, 7), texture(7, 9, bands=255)
    patch = Patch(values, np.ones(grid.shape, bool))
    with Work(tmp_path) as work:
        layer = store(work, "key", grid, list(grid.blocks(64)), lambda _: patch, 255, "Storing")
    assert np.array_equal(layer.read(grid).values, values)
