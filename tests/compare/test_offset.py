import numpy as np
import pytest
import shapely
from shapely import box

from landtrace.compare.offset import measure_offset
from landtrace.compare.shelf import Shapes, Shelf, middles
from tests.vector.scenes import UTM, placed, probabilities, utm_grid


def steps_to(roofs, footprints, metres, tmp_path):
    """How far each footprint is moved, in metres east and north."""
    grid = utm_grid(metres)
    shelf = Shelf(tmp_path / "old.sqlite", grid)
    polygons = shapely.transform(placed(footprints), lambda xy: grid.to_pixels(xy, UTM))
    shelf.add(Shapes(np.arange(len(polygons)), polygons))
    field = measure_offset(shelf, probabilities(placed(roofs), grid))
    return field.at(middles(polygons)) * (0.6, -0.6)


def houses(places, step=(0, 0)):
    return [box(x, y, x + 8, y + 10) for x, y in np.add(places, step)]


@pytest.mark.parametrize("step", [(10, 0), (0, -10)])
def test_an_offset_of_10_m_is_found(tmp_path, step):
    places = [(30, 30), (70, 45), (50, 80)]
    steps = steps_to(houses(places, step), houses(places), 120, tmp_path)
    assert np.abs(steps - step).max() < 0.3


@pytest.mark.parametrize("step", [(2.5, 0), (-4, 0), (3, -2)])
def test_like_houses_are_matched_to_the_nearest(tmp_path, step):
    places = [(x, y) for x in range(-24, 430, 12) for y in range(-18, 430, 18)]
    steps = steps_to(houses(places, step), houses(places), 400, tmp_path)
    assert np.abs(steps - step).max() < 0.5


def test_a_lone_footprint_is_not_slid_onto_the_house_next_door(tmp_path):
    village = [(x, 350) for x in (20, 60, 110, 170, 200)]
    roofs, footprints = houses([*village, (359, 40)]), houses([*village, (350, 40)])
    assert np.abs(steps_to(roofs, footprints, 400, tmp_path)).max() < 0.3
