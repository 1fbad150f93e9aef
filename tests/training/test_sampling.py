from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pytest

from landtrace.model.card import ModelCard
from landtrace.scene.classes import BUILDING_CLASSES
from landtrace.scene.legend import UNLABELLED
from landtrace.training import augment
from landtrace.training.example import Labelled
from landtrace.training.recipes import Recipe
from landtrace.training.sampling import EDGE, MAYBE_EDGE, NO_EDGE, Crops, Pool, edges
from tests.rasters import texture, town

RECIPE = Recipe(crop=64)


@dataclass
class Tile:
    inputs: dict
    target: np.ndarray
    reads: int = 0

    @property
    def shape(self):
        return self.target.shape

    @property
    def counts(self):
        return np.bincount(self.target.ravel(), minlength=2)[:2]

    def read(self):
        self.reads += 1
        return Labelled(self.inputs, self.target, None)


def tile(seed=0, size=128):
    image, mask, _ = town(size, seed)
    return Tile({"image": image, "height": 6 * mask[..., None].astype(np.float32)}, mask)


def crops(tiles, recipe=RECIPE, seed=0, cache_mb=100, **fields):
    running = {"window": 64, "margin": 0, "stride": 32, "output_stride": 2, "blend": False}
    card = ModelCard(
        task="buildings",
        architecture="compact",
        bands=["red", "green", "blue"],
        pixel_size_m=0.3,
        classes=BUILDING_CLASSES,
        **running | fields,
    )
    return Crops([Pool(tiles)], card, recipe, seed, cache_mb)


@pytest.mark.parametrize("seed", range(5))
def test_labels_and_heights_stay_on_their_pixels(seed):
    batch = crops([tile(seed)], replace(RECIPE, colour=0), seed, height="required").batch(0, 16)
    labelled, roofs = batch["target"] != UNLABELLED, batch["target"] == 1
    assert roofs.any()
    assert ((batch["image"][..., 0] > 137) == roofs)[labelled].mean() > 0.99
    assert ((batch["height"][..., 0] > 3) == roofs)[labelled].mean() > 0.99


def test_a_batch_depends_on_seed_and_number_alone():
    tiles = [tile(seed) for seed in range(3)]
    on_threads = list(islice(crops(tiles).batches(4, 1, 2, threads=3), 3))
    assert np.array_equal(on_threads[2]["image"], crops(tiles).batch(5, 4)["image"])
    assert not np.array_equal(on_threads[2]["image"], crops(tiles, seed=1).batch(5, 4)["image"])


def test_data_larger_than_the_cache_is_read_seldom_and_widely():
    tiles = [tile(seed, 64) for seed in range(200)]
    list(islice(crops(tiles, cache_mb=0.2).batches(8, 0, 1, threads=1), 100))
    assert sum(each.reads for each in tiles) < 130
    assert sum(each.reads > 0 for each in tiles) > 60


def test_a_rare_class_is_in_many_crops():
    target = np.zeros((1024, 1024), np.uint8)
    target[501:503, 701:703] = 1
    rare = [Tile({"image": texture(1024)}, target)]
    plain = replace(RECIPE, mix=0)
    seen = [
        (crops(rare, recipe).batch(0, 200)["target"] == 1).any(axis=(1, 2)).mean()
        for recipe in (plain, replace(plain, balance=False))
    ]
    assert seen[0] > 0.1 > 0.03 > seen[1]


def test_an_optional_height_is_sometimes_withheld():
    heights = crops([tile()], replace(RECIPE, mix=0), height="optional").batch(0, 100)["height"]
    assert 0.15 < (heights < 0).all(axis=(1, 2, 3)).mean() < 0.45


def test_a_shared_wall_is_an_edge_only_when_the_labels_show_it():
    ids = np.zeros((40, 60), np.uint16)
    ids[10:30, 10:30], ids[10:30, 30:50] = 1, 2
    target = (ids > 0).astype(np.uint8)
    assert edges(target, ids)[20, [2, 10, 20, 30]].tolist() == [NO_EDGE, EDGE, NO_EDGE, EDGE]
    assert edges(target, None)[20, [2, 10, 30]].tolist() == [NO_EDGE, EDGE, MAYBE_EDGE]


@pytest.mark.parametrize("bands", [1, 3, 4, 8])
def test_relighting_keeps_the_shape_and_leaves_nodata_black(bands):
    image = texture(64, bands=bands)
    image[:20] = 0
    random = np.random.default_rng(bands)
    for _ in range(60):
        lit = augment.relight(image, 1, True, random)
        assert (lit.shape, lit.dtype) == (image.shape, np.uint8)
        assert not lit[:20].any()
        assert np.corrcoef(lit[20:].sum(2).ravel(), image[20:].sum(2).ravel())[0, 1] > 0.7
