import re

import numpy as np
import pytest

from landtrace.errors import InputError
from landtrace.scene.palettes import GID_CLASSES, ISPRS_CLASSES
from landtrace.scene.source import Declared
from landtrace.training.benchmarks import POTSDAM_TEST, VAIHINGEN_TEST, VAIHINGEN_TRAIN
from landtrace.training.dataset import open_dataset
from tests.rasters import WEST, north_up, texture, town, write_raster

SIDE = 96
STRIPES = np.repeat(np.arange(6), SIDE // 6)[None].repeat(SIDE, axis=0)
ELEVATION = np.full((SIDE, SIDE), 265, "float32")


def painted(classes):
    return np.array([list(bytes.fromhex(each.color[1:])) for each in classes], "uint8")[STRIPES]


def named(dataset):
    return re.search(r"This is the (\S+) benchmark", " ".join(dataset.findings))[1]


def images(dataset):
    return {each.name.split()[0] for each in dataset.train + dataset.val}


def total(dataset):
    return sum(each.counts for each in dataset.train + dataset.val).tolist()


@pytest.fixture
def vaihingen(tmp_path):
    root = tmp_path / "Vaihingen" / "ISPRS_semantic_labeling_Vaihingen"
    eroded = painted(ISPRS_CLASSES) * (np.arange(SIDE) % 16 > 2)[:, None].astype("uint8")
    for area in (1, 2, 3, 9):
        name = f"top_mosaic_09cm_area{area}"
        write_raster(root.parent / f"eroded/{name}_noBoundary.tif", eroded, crs=None)
        if area != 9:
            write_raster(root / f"top/{name}.tif", texture(SIDE), crs=None)
            write_raster(root / f"dsm/dsm_09cm_matching_area{area}.tif", ELEVATION, crs=None)
            write_raster(
                root / f"gts_for_participants/{name}.tif", painted(ISPRS_CLASSES), crs=None
            )
    return root


def test_the_splits_are_the_published_ones():
    assert (len(VAIHINGEN_TRAIN), len(VAIHINGEN_TEST), len(POTSDAM_TEST)) == (16, 17, 14)
    assert not {*VAIHINGEN_TRAIN} & {*VAIHINGEN_TEST}


def test_vaihingen(vaihingen):
    dataset = open_dataset("landcover", vaihingen.parents[1])
    assert images(dataset) == {"top_mosaic_09cm_area1", "top_mosaic_09cm_area3"}
    assert (named(dataset), dataset.pixel_size_m) == ("Vaihingen", 0.09)
    assert (dataset.bands, dataset.classes) == (["nir", "red", "green"], list(ISPRS_CLASSES))
    assert total(dataset) == [2 * 16 * SIDE] * 6
    assert np.abs(dataset.train[0].read().inputs["height"]).max() < 0.1


def test_vaihingen_buildings_with_and_without_full_labels(vaihingen):
    background, building = total(open_dataset("buildings", vaihingen, use_heights=False))
    assert building / background == pytest.approx(1 / 5, abs=0.04)
    (vaihingen / "gts_for_participants/top_mosaic_09cm_area3.tif").unlink()
    assert total(open_dataset("landcover", vaihingen.parent)) == [(16 + 13) * SIDE] * 6
    with pytest.raises(InputError, match=r"area3\.tif has no label"):
        open_dataset("landcover", vaihingen)


def test_potsdam(tmp_path):
    for n, (row, column) in enumerate([(2, 10), (4, 12), (6, 7), (3, 13)]):
        place = {"transform": north_up(0.05, WEST + 100 * n)}
        name = f"top_potsdam_{row}_{column}"
        off = np.random.default_rng(n).integers(0, 9, (SIDE, SIDE, 3), "uint8") * (row in (4, 6))
        write_raster(tmp_path / f"2_Ortho_RGB/{name}_RGB.tif", texture(SIDE), **place)
        write_raster(tmp_path / f"4_Ortho_RGBIR/{name}_RGBIR.tif", texture(SIDE, bands=4), **place)
        write_raster(
            tmp_path / f"5_Labels_all/{name}_label.tif", painted(ISPRS_CLASSES) ^ off, crs=None
        )
        dsm = tmp_path / f"1_DSM/dsm_potsdam_{row:02}_{column:02}.tif"
        write_raster(dsm, ELEVATION[:, 1:], crs=None, **place)
    dataset = open_dataset("landcover", tmp_path)
    assert images(dataset) == {f"top_potsdam_{tile}_RGB" for tile in ("2_10", "4_12", "6_7")}
    assert total(dataset) == [3 * 16 * SIDE] * 6 and dataset.has_height
    four = open_dataset("landcover", tmp_path, declared=Declared(bands="red,green,blue,nir"))
    assert four.train[0].read().inputs["image"].shape[2] == 4


def test_gid(tmp_path):
    root = tmp_path / "Large-scale Classification_5classes"
    for name in ("GF2_PMS1__L1A0000564539-MSS1", "GF2_PMS2_E113.4_N23.3_L1A0000607677-MSS2"):
        write_raster(root / f"image_RGB/{name}.tif", texture(SIDE), crs=None)
        write_raster(root / f"image_NirRGB/{name}.tif", texture(SIDE, bands=4), crs=None)
        write_raster(root / f"label_5classes/{name}_label.tif", painted(GID_CLASSES), crs=None)
    write_raster(tmp_path / "Fine_15classes/image_RGB/other.tif", texture(SIDE), crs=None)
    dataset = open_dataset("landcover", tmp_path)
    assert (dataset.classes, dataset.pixel_size_m) == (list(GID_CLASSES), 4)
    assert total(dataset) == [2 * 16 * SIDE] * 6
    sample = open_dataset("landcover", root, bands=["nir", "red"]).train[0].read()
    assert np.array_equal(sample.inputs["image"], texture(SIDE, bands=4)[..., :2])


def test_whu(tmp_path):
    rgb, mask, _ = town(64)
    for split, values, options in [
        ("train", mask, {"nbits": 1}),
        ("val", mask * 255, {}),
        ("test", mask, {}),
    ]:
        write_raster(tmp_path / f"WHU/{split}/image/{split}.tif", rgb, crs=None)
        write_raster(tmp_path / f"WHU/{split}/label/{split}.tif", values, crs=None, **options)
    dataset = open_dataset("buildings", tmp_path)
    assert (named(dataset), dataset.pixel_size_m, images(dataset)) == ("WHU", 0.3, {"train", "val"})
    assert all(np.array_equal(each.read().target, mask) for each in dataset.train + dataset.val)


@pytest.mark.parametrize("listed", [False, True])
def test_levir(tmp_path, listed):
    root = tmp_path / "LEVIR-CD"
    rgb, mask, _ = town(64)
    for split in ("train", "val", "test"):
        for part, values in {"A": texture(64), "B": rgb, "label": mask * 255}.items():
            write_raster(
                root / ("" if listed else split) / part / f"{split}_1.png", values, crs=None
            )
        if listed:
            (root / "list").mkdir(exist_ok=True)
            (root / "list" / f"{split}.txt").write_text(f"\ufeff{split}_1.png\r\n\r\n", "utf-8")
    dataset = open_dataset("change", root)
    assert [each.name for each in dataset.train + dataset.val] == ["train_1", "val_1"]
    assert (named(dataset), dataset.pixel_size_m) == ("LEVIR-CD", 0.5)
    assert np.array_equal(dataset.val[0].read().inputs["image"], rgb)
