"""The guarantees: every footprint is one valid polygon, and no two overlap."""

import numpy as np
import shapely

from landtrace.scene.features import polygon_parts, repair

# Vertices closer than this many cells are meant to be the same one.
SNAP = 0.004
# Mending a few footprints can upset their neighbours, which are then mended with them.
_ROUNDS = 7
# Checking a polygon costs its vertices times its neighbours, so a huge one is just mended.
_MOST_CHECKED_VERTICES = 500


def single_valid(geometries: np.ndarray) -> np.ndarray:
    """Each geometry as one valid polygon, its largest part; None if it has no area."""
    polygon = shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON
    fine = polygon & shapely.is_valid(geometries) & ~shapely.is_empty(geometries)
    if fine.all():
        return geometries
    others = np.flatnonzero(~fine)
    parts, rows = polygon_parts(repair(geometries[others]))
    order = np.lexsort((-shapely.area(parts), rows))
    rows, largest = np.unique(rows[order], return_index=True)
    result = np.where(fine, geometries, np.array(None))
    result[others[rows]] = parts[order[largest]]
    return result


def separate(polygons: np.ndarray) -> np.ndarray:
    """The polygons with no overlaps, and with the same vertices wherever two touch.

    A hairline gap is closed too, since rounding could turn it into an overlap. Only those at
    fault are changed. One that loses all its ground becomes None.
    """
    polygons = polygons.copy()
    sizes = shapely.get_num_coordinates(polygons)
    checked = (sizes > 0) & (sizes <= _MOST_CHECKED_VERTICES)
    mended = np.zeros(len(polygons), bool)
    mended[_around(polygons, polygons[sizes > _MOST_CHECKED_VERTICES])] = True
    suspects = np.flatnonzero(checked)
    for round_ in range(_ROUNDS):
        faulty = suspects[_faulty(polygons[suspects], 0 if round_ else SNAP)]
        mended[faulty] = True
        if not (len(faulty) if round_ else mended.any()):
            break
        mended &= shapely.is_geometry(polygons)
        before = polygons[mended]
        with np.errstate(invalid="ignore"):  # Set inside GEOS by slivers, which it handles
            cleaned = shapely.coverage_clean(
                before, snapping_distance=SNAP, merge_strategy="min_area"
            )
        polygons[mended] = single_valid(cleaned)
        suspects = _around(polygons, before)
        suspects = suspects[checked[suspects]]
    return polygons


def _around(polygons: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The indices of the polygons whose boxes meet those of the others."""
    return np.unique(shapely.STRtree(polygons).query(others)[1])


def _faulty(polygons: np.ndarray, gap: float) -> np.ndarray:
    """Which polygons overlap another, or come within `gap` without sharing its vertices."""
    if len(polygons) < 2:
        return np.zeros(len(polygons), bool)
    faulty = ~shapely.is_empty(shapely.coverage_invalid_edges(polygons, gap))
    if faulty.any():  # One that lies inside another shows no fault in the outer one's edges
        faulty[shapely.STRtree(polygons).query(polygons[faulty], "covered_by")[1]] = True
    return faulty
