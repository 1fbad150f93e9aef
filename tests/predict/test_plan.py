import numpy as np
import pytest
from rasterio.windows import Window

from landtrace.model.card import ModelCard
from landtrace.predict.plan import BlendedAxis, MarginAxis, in_one_shape, plan_blocks
from landtrace.scene.classes import BUILDING_CLASSES
from landtrace.scene.grid import Grid
from tests.rasters import TRANSFORM


def card(**fields):
    usual = {"window": 256, "margin": 64, "stride": 32, "output_stride": 2, "blend": False}
    return ModelCard(
        task="buildings",
        architecture="compact",
        bands=["red"],
        pixel_size_m=0.3,
        classes=BUILDING_CLASSES,
        **usual | fields,
    )


def lengths(seed):
    return [
        1,
        31,
        256,
        257,
        2176,
        2177,
        *np.random.default_rng(seed).integers(1, 9000, 30).tolist(),
    ]


@pytest.mark.parametrize("margin", [0, 40, 64, 400])
def test_spans_tile_the_axis_each_with_its_margin(margin):
    for length in lengths(margin):
        spans = MarginAxis(length, card(margin=margin), 2176).spans()
        assert [span.low for span in spans] + [length] == [0] + [span.high for span in spans]
        for (start,), size, low, high in spans:
            assert start % 32 == size % 32 == 0
            assert low < high
            assert 0 <= start <= max(low - margin, 0)
            assert min(high + margin, length) <= start + size < length + 32
            assert size <= 2176


@pytest.mark.parametrize("margin", [0, 17, 64, 120])
def test_the_shares_of_blended_windows_add_up_to_one(margin):
    for length in lengths(margin)[:12]:
        axis = BlendedAxis(length, card(margin=margin, blend=True))
        total = np.zeros(length // 2 + 256)
        for start in axis.starts():
            total[start // 2 : start // 2 + 128] += axis.weights(start)
        assert np.allclose(total[: -(-length // 2)], 1)


def test_a_large_scene_runs_in_one_shape_with_little_overlap():
    grid = Grid(TRANSFORM, 10240, 10240)
    blocks = in_one_shape(plan_blocks(grid, grid.blocks(2048), card(), 2176), grid, card())
    assert {(block.extent.height, block.extent.width) for block in blocks} == {(2176, 2176)}
    assert len(blocks) * 2176**2 < 1.13 * 10240**2


def test_small_sheets_far_apart_get_small_blocks():
    grid = Grid(TRANSFORM, 333_000, 333_000)
    sheets = [Window(0, 0, 256, 256), Window(300_032, 300_032, 256, 256)]
    blocks = plan_blocks(grid, sheets, card(), 2176)
    assert sum(block.answer().width * block.answer().height for block in blocks) == 2 * 256**2
    assert max(span.size for block in blocks for span in block) <= 512
    assert in_one_shape(blocks, grid, card()) is None
