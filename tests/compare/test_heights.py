import cv2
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


ROWS, COLUMNS = np.indices((400, 400))
HOUSES = (ROWS % 40 < 20) & (COLUMNS % 40 < 20)


def test_the_dome_of_a_drone_block_is_removed():
    dome = 47 - 3 * ((ROWS - 150) ** 2 + (COLUMNS - 220) ** 2) / 200**2
    rise, _ = height_change(surface(0 * dome), surface(dome), HOUSES)
    assert np.abs(rise).max() < 0.05


def test_a_tide_or_a_crop_on_most_of_the_ground_is_not_the_bias():
    town = COLUMNS < 120
    later = np.where(town, np.random.default_rng(0).normal(1, 0.1, town.shape), 3.3)
    rise, bias = height_change(surface(0 * later), surface(later), HOUSES & town)
    assert np.abs(rise[town]).max() < 0.6
    assert bias == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_ground_along_one_side_of_a_hall_gives_no_dome(seed):
    hall = COLUMNS > 30
    noise = cv2.resize(np.random.default_rng(seed).normal(0, 0.1, (40, 40)), hall.shape)
    rise, _ = height_change(surface(0 * noise), surface(noise), hall)
    assert np.abs(rise).max() < 1
