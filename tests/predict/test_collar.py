import numpy as np

from landtrace.predict.collar import without_white_collar
from tests.rasters import texture

ALL_ENDS = [True] * 4


def ground():
    return texture(400).clip(1, 190)


def test_white_along_a_side_is_a_collar_only_where_the_scene_ends():
    image = ground()
    image[:, :30] = 255
    assert np.array_equal(without_white_collar(image, ALL_ENDS, False), image * (image < 255))
    assert np.array_equal(without_white_collar(image, [True, True, False, True], False), image)


def test_a_white_roof_in_a_corner_stays():
    image = ground()
    image[:120, :150] = 255
    assert np.array_equal(without_white_collar(image, ALL_ENDS, True), image)


def test_a_white_roof_with_burnt_out_holes_stays():
    image = ground()
    image[50:250, 50:250] = 249
    image[60:240:9, 60:240:9] = image[100:180, 100:180] = 0
    assert np.array_equal(without_white_collar(image, ALL_ENDS, True), image)
