import numpy as np
import pytest
import shapely
from shapely import box

from landtrace.vector.tidy import separate, single_valid
from tests.vector.scenes import assert_clean


def test_only_the_largest_valid_part_is_kept():
    bow_tie = shapely.Polygon([(0, 0), (3, 3), (3, -1), (0, 1)])
    flat = shapely.Polygon([(0, 0), (1, 1), (2, 2)])
    parts = box(0, 0, 1, 1) | box(5, 5, 7, 7)
    kept = single_valid(np.array([bow_tie, flat, None, parts, shapely.Polygon()]))
    assert shapely.area(kept) == pytest.approx([4.8, np.nan, np.nan, 4, np.nan], nan_ok=True)


def test_overlaps_and_hairlines_are_mended_and_the_rest_is_untouched():
    overlapping = [box(0, 0, 10, 10), box(9, 2, 14, 6)]
    nested = [box(20, 0, 30, 10), box(22, 2, 24, 4)]
    hairline = [box(40, 0, 50, 10), box(50 + 1e-12, 2, 55, 6)]
    alone = box(60, 0, 61, 1)
    mended = separate(np.array([*overlapping, *nested, *hairline, alone]))
    assert_clean(mended)
    assert shapely.area(mended) == pytest.approx([96, 20, 96, 4, 100, 20, 1])
    assert mended[4].touches(mended[5])
    assert mended[6] is alone


def test_a_huge_polygon_is_mended_too():
    huge = shapely.Point(0, 0).buffer(100, quad_segs=300)
    mended = separate(np.array([huge, box(99, 0, 105, 5), None]))
    assert_clean(mended[:2])
    assert mended[1].area == pytest.approx(30)
