import numpy as np
import pytest
from affine import Affine

from landtrace.scene.grid import Grid
from landtrace.training.dataset import open_dataset
from tests.rasters import TRANSFORM, town, write_raster
from tests.training.test_dataset import counted, times_labelled

SIZE, CHIP = 320, 64


def chips(folder, stride, size=CHIP, first=0):
    rgb, mask, _ = town(SIZE)
    for y in range(first, SIZE - size + 1, stride):
        for x in range(first, SIZE - size + 1, stride):
            place = {"transform": TRANSFORM @ Affine.translation(x, y)}
            part = np.s_[y : y + size, x : x + size]
            write_raster(folder / "image" / f"{y}_{x}.tif", rgb[part], **place)
            write_raster(folder / "label" / f"{y}_{x}.tif", mask[part], **place)
    return folder


@pytest.mark.parametrize(("stride", "size"), [(32, 64), (16, 128), (64, 64), (120, 200)])
@pytest.mark.parametrize("seed", range(2))
def test_no_ground_of_overlapping_tiles_is_lost_or_in_both_parts(tmp_path, stride, size, seed):
    dataset = open_dataset("buildings", chips(tmp_path, stride, size), seed=seed)
    scene = Grid(TRANSFORM, SIZE, SIZE, dataset.train[0].grid.crs)
    taught, scored = (times_labelled(each, scene) > 0 for each in (dataset.train, dataset.val))
    assert (taught != scored).all()
    train, val = counted(dataset.train), counted(dataset.val)
    assert val / (train + val) == pytest.approx(0.15, abs=0.05)


def test_a_given_split_that_shares_ground_gets_a_note(tmp_path):
    chips(tmp_path / "train", 128)
    chips(tmp_path / "val", 128, first=64)
    assert "share ground" not in open_dataset("buildings", tmp_path).findings[-1]
    chips(tmp_path / "val", 999, first=32)
    assert "1 of 5 validation tiles share" in open_dataset("buildings", tmp_path).findings[-1]


def test_a_tile_in_both_lists_gets_a_note(tmp_path):
    (chips(tmp_path, 128) / "list").mkdir()
    (tmp_path / "list" / "train.txt").write_text("0_0\n0_128\n128_0")
    (tmp_path / "list" / "val.txt").write_text("0_0\n128_128")
    assert "1 of 2 validation tiles share" in open_dataset("buildings", tmp_path).findings[-1]
