import numpy as np
import pytest
from PIL import Image

from landtrace.scene.label_rasters import open_raster_keys
from landtrace.scene.labels import Labels, scan, with_legend
from landtrace.scene.legend import Rules
from landtrace.scene.source import Declared

COLOURS = np.array([(0, 0, 0), (60, 16, 152), (132, 41, 246), (254, 221, 58)], np.uint8)


def indexed(classes):
    picture = Image.fromarray(classes)
    picture.putpalette(COLOURS.tobytes())
    return picture


def optimised(values):
    return Image.fromarray(values).convert("RGB").convert("P", palette=Image.Palette.ADAPTIVE)


SPELLINGS = {
    "indexed and RGB": [indexed, lambda c: indexed(c).convert("RGB")],
    "grey and RGB": [Image.fromarray, lambda c: Image.fromarray(c).convert("RGB")],
    "grey and optimised": [lambda c: Image.fromarray(c * 50), lambda c: optimised(c * 50)],
    "optimised": [lambda c: optimised(COLOURS[c] + 1)],
}


def read_together(folder, pictures, task):
    layers = []
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
        layers.append(Labels(open_raster_keys(folder / f"{number}.png", task, Declared())))
    layers = with_legend(layers, [scan(each.keys) for each in layers], Rules(task, "labels"))
    return np.array([each.read(each.grid).values[..., 0] for each in layers])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("savers", SPELLINGS.values(), ids=SPELLINGS)
def test_a_class_is_one_class_however_each_file_is_saved(tmp_path, savers, seed):
    random = np.random.default_rng(seed)
    truth = np.zeros((12, 16, 16), np.uint8)
    truth[:, :4] = 1 + np.arange(12)[:, None, None] % 3
    savers = [savers[n] for n in random.integers(len(savers), size=12)]
    pictures = [save(each) for save, each in zip(savers, truth, strict=True)]
    read = read_together(tmp_path, pictures, "landcover")
    assert len(set(zip(truth.flat, read.flat, strict=True))) == len(np.unique(read)) == 4
    assert read.max() == 3


def test_one_mask_saved_as_rgb_is_like_the_rest(tmp_path):
    mask = Image.fromarray(np.tri(16, dtype=np.uint8) * 255)
    read = read_together(tmp_path, [mask, mask.convert("RGB")], "buildings")
    assert (read == np.tri(16)).all()
