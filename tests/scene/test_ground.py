import cv2
import numpy as np
import pytest

from landtrace.scene.ground import at_cell_centres, estimate_ground, lowest_of_four
from landtrace.scene.interpolate import interpolate

Y, X = np.mgrid[:600, :600].astype(np.float32)


def hill(height, spread, x=300, y=300):
    return height * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * spread**2))


def box(left, right, top, bottom):
    return (left <= X) & (right > X) & (top <= Y) & (bottom > Y)


def canopy(seed=0):
    bumps = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=X.shape), (0, 0), 2)
    return 18 + 3 * bumps / bumps.std()


def ground_error(ground, objects):
    """At 1 m, with 8 cm of noise."""
    noise = np.random.default_rng(1).normal(0, 0.08, X.shape)
    surface = (300 + ground + objects + noise).astype(np.float32)
    estimate = at_cell_centres(estimate_ground(lowest_of_four(surface), 2.0))
    return np.abs(cv2.resize(estimate, X.shape) - 300 - ground)


@pytest.mark.parametrize(
    "ground",
    [hill(80, 80) + hill(15, 20, 80, 80), -0.6 * np.abs(X - 300 + 0.3 * Y), X + 0.5 * Y],
    ids=["hills", "ridge", "steep"],
)
def test_bare_land_is_all_ground(ground):
    assert np.percentile(ground_error(ground, 0), 99) < 0.5


def test_a_terrace_is_not_a_roof():
    assert ground_error(10.0 * (X > 300), 0)[:, 320:].max() < 0.5


@pytest.mark.parametrize("corner", [(200, 250), (0, 200), (450, 450)])
@pytest.mark.parametrize("slope", [0, 0.15])
def test_a_low_roof_150_m_wide_is_not_ground(corner, slope):
    roof = box(corner[0], corner[0] + 150, corner[1], corner[1] + 150)
    chimneys = (X % 20 < 4) & (Y % 20 < 4)
    assert ground_error(slope * X, roof * (4 + 3 * chimneys))[roof].mean() < 0.5


@pytest.mark.parametrize("side", [18, 60])
def test_what_stands_on_a_wide_roof_is_not_ground(side):
    plant = box(290, 290 + side, 290, 290 + side) * (canopy() - 10) / 3
    assert ground_error(0.01 * X, 10 * box(150, 450, 180, 420) + plant).max() < 0.5


@pytest.mark.parametrize("degrees", [0, 15, 30, 45])
@pytest.mark.parametrize("tooth", [10, 16])
def test_a_saw_tooth_roof_is_not_ground_however_it_is_turned(degrees, tooth):
    place = (X - 300 + 1j * (Y - 300)) * np.exp(1j * np.radians(degrees))
    roof = (abs(place.real) < 75) & (abs(place.imag) < 60)
    assert ground_error(0.01 * X, roof * (7 + 3 * (place.real % tooth) / tooth)).max() < 0.5


def test_blurred_walls_are_still_walls():
    roof = box(200, 350, 200, 380)
    assert ground_error(0.2 * X, cv2.GaussianBlur(8.0 * roof, (0, 0), 2.5))[roof].mean() < 1


@pytest.mark.parametrize("noise", ["0.4 m", "whole metres"])
def test_the_lanes_of_a_noisy_town_lead_up_a_knoll(noise):
    town = 300 + hill(15, 40) + 0.05 * X + 12 * ((X % 50 > 12) & (Y % 50 > 12))
    random = np.random.default_rng(0).normal(0, 0.4, X.shape)
    surface = np.rint(town) if noise == "whole metres" else town + random
    ground = estimate_ground(lowest_of_four(surface.astype(np.float32)), 2.0)
    assert ground[150, 150] == pytest.approx(330, abs=2)


def test_a_roof_that_meets_the_hillside_is_not_ground():
    ground, roof = 0.08 * X, box(200, 350, 200, 400)
    assert ground_error(ground, roof * (28 - ground))[box(200, 280, 200, 400)].mean() < 1


def test_the_ground_goes_on_under_a_forest_on_a_hill():
    forest = box(150, 350, 50, 550)
    assert ground_error(hill(40, 150), forest * canopy())[forest].mean() < 2  # the top is hidden


def test_gaps_in_a_canopy_show_the_hill_under_it():
    forest = np.hypot(X - 300, Y - 300) < 220
    gaps = (X % 30 < 3) & (Y % 30 < 3)
    assert ground_error(hill(70, 120), (forest & ~gaps) * canopy())[forest].mean() < 1.5


def test_blunders_below_the_ground_do_not_pull_it_down():
    assert ground_error(0.05 * X, -40.0 * ((X % 90 == 45) & (Y % 70 == 35))).max() < 0.5


@pytest.mark.parametrize("seed", range(30))
def test_any_shape_with_any_holes_gets_a_finite_ground(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 3, 7, 50], 2)
    lowest = random.normal(100, random.choice([0, 0.1, 20]), shape).astype(np.float32)
    lowest.flat[1:][random.random(lowest.size - 1) < random.random()] = np.nan
    ground = estimate_ground(lowest, 2.0)
    assert ground.shape == lowest.shape and np.isfinite(ground).all()


def test_a_slope_carries_on_across_holes_and_out_to_the_edges():
    plane = 2000 + 0.3 * X - 0.1 * Y
    assert np.abs(interpolate(plane, box(100, 400, 50, 300) & (X % 50 < 9)) - plane).max() < 0.05
