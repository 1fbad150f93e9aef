import numpy as np
import pytest

from landtrace.compare.heights import height_change
from landtrace.scene.layer import Patch


def surface(metres):
    return Patch(metres.astype(np.float32)[..., None], np.isfinite(metres))


@pytest.mark.parametrize("seed", range(5))
def test_a_tilted_bias_is_removed_though_trees_grew_and_most_roofs_rose(seed):
    random = np.random.default_rng(seed)
    rows, columns = np.indices((200, 300))
    bias = random.uniform(-50, 50) + (rows - 100) * 0.004 - (columns - 150) * 0.003
    roofed = columns % 10 < 6
    grown = ~roofed & (random.random(roofed.shape) < 0.4)
    truth = 3.0 * roofed + grown * random.uniform(1, 6, roofed.shape)
    before = random.normal(300, 0.1, roofed.shape)
    before[:5] = np.nan

    rise, _ = height_change(surface(before), surface(300 + truth + bias), roofed)

    assert np.isnan(rise[:5]).all()
    assert abs(np.mean((rise - truth)[5:])) < 0.05
    assert np.abs(rise - truth)[5:].max() < 0.6
