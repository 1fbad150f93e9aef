import pickle

import cv2
import numpy as np
import pytest

from landtrace.errors import InputError
from landtrace.model.backends import choose_runtime, load
from landtrace.model.folder import open_model
from landtrace.predict import block, budget, plan
from landtrace.predict.block import BlockTask
from landtrace.predict.run import predict
from landtrace.predict.work import Work
from landtrace.scene.grid import Grid
from landtrace.scene.imagery import open_imagery
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared
from tests.models import tiny_model
from tests.rasters import TRANSFORM, texture, write_raster

PICTURE = texture(928, 1184)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(budget, "_SIDES", (512,))


def scene_of(path, picture=PICTURE, **options):
    return Scene(open_imagery(write_raster(path, picture, **options), Declared()))


def run(scene, model, folder, threads=1, **options):
    folder.mkdir(exist_ok=True)
    with Work(folder, threads) as work:
        return predict(scene, model, work, **options)


def whole(layer):
    return layer.read(layer.grid).values


def one_pass(model, picture=PICTURE):
    backend = load(model, choose_runtime(model, "cpu", "auto"), 1, 1)
    return backend({"image": picture[None]})[0].transpose(1, 2, 0)


@pytest.mark.parametrize("one_shape", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_give_the_pixels_of_one_pass(tmp_path, monkeypatch, threads, one_shape):
    if one_shape:
        monkeypatch.setattr(plan, "_ONE_SHAPE_FROM", 0)
    model = open_model(tiny_model(tmp_path / "model"))
    prediction = run(scene_of(tmp_path / "a.tif"), model, tmp_path / "work", threads)
    assert len(prediction.windows) == 6
    assert np.array_equal(whole(prediction), one_pass(model))


@pytest.mark.parametrize("shape", [(928, 1184), (50, 700)])
def test_blended_windows_leave_no_seam(tmp_path, shape):
    picture = PICTURE[: shape[0], : shape[1]]
    scene = scene_of(tmp_path / "a.tif", picture)
    model = open_model(tiny_model(tmp_path / "blend", "landcover", blend=True, window=128))
    prediction = run(scene, model, tmp_path / "one", previews=True, grays=True)
    expected = one_pass(open_model(tiny_model(tmp_path / "plain", "landcover")), picture)
    assert cv2.absdiff(whole(prediction), expected).max() <= 2
    assert np.array_equal(whole(prediction), whole(run(scene, model, tmp_path / "two", 2)))
    halved = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.abs(whole(prediction.grays["image"])[..., 0] - halved.mean(axis=2)).max() < 1
    assert np.array_equal(whole(prediction.previews["image"]), picture)


def test_the_bundled_model_gives_the_same_pixels_on_any_threads(tmp_path):
    scene, model = scene_of(tmp_path / "a.tif", PICTURE[:400, :700]), open_model("buildings")
    one, two = (whole(run(scene, model, tmp_path / str(n), n)) for n in (1, 2))
    assert np.array_equal(one, two)


def test_the_network_skips_blocks_with_nothing_valid(tmp_path):
    picture = np.zeros_like(PICTURE)
    picture[:100, :100] = 200
    model = open_model(tiny_model(tmp_path / "model"))
    prediction = run(scene_of(tmp_path / "a.tif", picture, nodata=0), model, tmp_path / "work")
    assert len(prediction.footprints()) == 1
    assert prediction.read(prediction.grid).valid.sum() == 50 * 50


def test_blocks_are_reused_until_the_image_or_the_model_changes(tmp_path, monkeypatch):
    read, reads = BlockTask.read, []
    monkeypatch.setattr(BlockTask, "read", lambda *args: reads.append(1) or read(*args))

    def blocks_read(scene, model):
        reads.clear()
        run(scene, open_model(model), tmp_path / "work")
        return len(reads)

    scene, model = scene_of(tmp_path / "a.tif"), tiny_model(tmp_path / "model")
    assert blocks_read(scene, model) == 6
    next((tmp_path / "work").glob("*-0_0.block")).unlink()
    assert blocks_read(scene, model) == 1
    assert blocks_read(scene, tiny_model(model, licence="other")) == 6
    assert blocks_read(scene_of(tmp_path / "a.tif", PICTURE[::-1]), model) == 6


def test_a_pickled_task_gives_the_same_bytes(tmp_path):
    scene, model = scene_of(tmp_path / "a.tif"), open_model(tiny_model(tmp_path / "model"))
    task = BlockTask(scene, model, scene.grid, choose_runtime(model, "cpu", "auto"))
    one = plan.plan_blocks(scene.grid, scene.blocks(scene.grid, 256), model.card, 512)[4]
    assert pickle.loads(pickle.dumps(task))(one) == task(one)


def test_memory_lowers_the_streams_and_then_refuses(tmp_path):
    model = open_model(tiny_model(tmp_path / "m", architecture="unet", blend=True, window=512))
    runtime = choose_runtime(model, "cpu", "auto")
    grid = Grid(TRANSFORM, 4000, 4000)
    blocks = plan.plan_blocks(grid, grid.blocks(512), model.card, 512)
    assert budget.budget(model, runtime, blocks, Work(tmp_path, 8, 8000)).streams == 8
    assert budget.budget(model, runtime, blocks, Work(tmp_path, 8, 700)).streams == 2
    with pytest.raises(InputError, match=r"too little for the model .* at least \d+MB"):
        budget.budget(model, runtime, blocks, Work(tmp_path, 8, 400))


def test_only_a_very_low_memory_changes_the_blocks(tmp_path, monkeypatch):
    monkeypatch.undo()
    model = open_model("buildings")
    runtime = choose_runtime(model, "cpu", "auto")
    works = [Work(tmp_path, *each) for each in ((1, None), (16, None), (2, 600), (2, 64_000))]
    assert {budget.largest_side(model, runtime, work) for work in works} == {2176}
    assert budget.largest_side(model, runtime, Work(tmp_path, 2, 450)) < 2176


def test_more_bands_than_opencv_takes_are_padded_and_shrunk():
    values = texture(9, 11, bands=130)
    padded = block._pad(values, 12, 12, cv2.BORDER_REFLECT)
    assert np.array_equal(padded, np.pad(values, [(0, 3), (0, 1), (0, 0)], "symmetric"))
    means = padded.reshape(6, 2, 6, 2, -1).mean(axis=(1, 3))
    assert np.abs(block._shrink(padded, 2) - means).max() <= 0.5


@pytest.mark.parametrize("shrink", [1, 2, 32])
def test_copies_made_together_are_those_made_alone(shrink):
    image, valid = PICTURE[:301, :203], np.ones((301, 203), bool)
    valid[40, 70] = False
    copies = [block.Copy("image", shrink, False), block.Copy("image", 2, True)]
    first, second = (block._copied(image, valid, [each]) for each in copies)
    assert block._copied(image, valid, copies) == first | second
    assert np.argwhere(~block._shrink_mask(valid, shrink)).tolist() == [
        [40 // shrink, 70 // shrink]
    ]
