"""The guarantees: every footprint is one valid polygon, and no two overlap."""

import numpy as np
import shapely

from landtrace.scene.features import polygon_parts, repair

# Vertices closer than this many cells are meant to be the same one.
SNAP = 0.004
# Mending a few footprints can upset their neighbours, which are then mended with them.
_ROUNDS = 6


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

    Only those at fault are changed. One that loses all its ground becomes None.
    """
    polygons = polygons.copy()
    mended = np.zeros(len(polygons), bool)
    for _ in range(_ROUNDS):
        present = np.flatnonzero(shapely.is_geometry(polygons))
        faulty = present[_faulty(polygons[present])] if len(present) else present
        if not len(faulty):
            break
        mended[faulty] = True
        mended &= shapely.is_geometry(polygons)
        cleaned = shapely.coverage_clean(
            polygons[mended], snapping_distance=SNAP, merge_strategy="min_area"
        )
        polygons[mended] = single_valid(cleaned)
    return polygons


def _faulty(polygons: np.ndarray) -> np.ndarray:
    """Which polygons overlap another, or meet it without sharing its vertices."""
    faulty = ~shapely.is_empty(shapely.coverage_invalid_edges(polygons))
    if faulty.any():  # One that lies inside another shows no fault in the outer one's edges
        faulty[shapely.STRtree(polygons).query(polygons[faulty], "covered_by")[1]] = True
    return faulty
