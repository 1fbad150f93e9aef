"""Which polygons of one layer lie on which of another."""

import numpy as np
import shapely


def overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every pair that shares area: indices into `a`, indices into `b`, and the shared areas.

    Both are arrays of valid shapely geometries in one CRS, whose units the areas have. Pairs come
    in the order of `a`; those that only touch are left out.
    """
    a, b = np.asarray(a, dtype=object), np.asarray(b, dtype=object)
    in_a, in_b = shapely.STRtree(b).query(a, predicate="intersects")
    areas = shapely.area(shapely.intersection(a[in_a], b[in_b]))
    shared = areas > 0
    return in_a[shared], in_b[shared], areas[shared]
