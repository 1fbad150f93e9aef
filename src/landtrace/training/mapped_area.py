"""Where a layer of footprints was mapped, when it plainly leaves out much of the imagery."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely

from landtrace.scene.grid import Grid
from landtrace.scene.polygons import PolygonReader, Polygons, box_around

# A layer whose outline holds less of the imagery than this is taken as partly mapped.
_LEAST_COVER = 0.6
_CLUSTER_M = 100.0
_RIM_M = 15.0


def mapped_area(footprints: Polygons, sheets: Sequence[Grid]) -> Polygons | None:
    """The outlines of the footprints' clusters; None if they are spread over the imagery.

    Teaching unmapped roofs as background does more harm than leaving out some open ground.
    """
    left, bottom, right, top = footprints.extent
    middle = np.array([[(left + right) / 2, (bottom + top) / 2]])
    frame = Grid(sheets[0].transform, 1, 1, footprints.crs).ground_frame(middle)[0]
    scale = np.hypot(*frame)

    def in_metres(bounds: np.ndarray) -> np.ndarray:
        return (bounds - np.tile(middle, 2)).astype(np.float32) * np.tile(scale, 2).astype(
            np.float32
        )

    boxes = in_metres(footprints.bounds)
    imagery = shapely.box(*in_metres(np.array([box_around(s, footprints.crs) for s in sheets])).T)
    covered = shapely.area(shapely.intersection(imagery, _outline(boxes))).sum()
    if covered >= _LEAST_COVER * shapely.area(imagery).sum():
        return None
    outlines = np.array([_outline(boxes[rows]) for rows in _clusters(boxes)])
    area = PolygonReader(crs=footprints.crs)
    area.add(shapely.transform(outlines, lambda xy: xy / scale + middle), np.ones(len(outlines)))
    return area.polygons()


def _outline(boxes: np.ndarray) -> shapely.Polygon:
    corners = boxes[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 2)
    hull = shapely.multipoints(cv2.convexHull(corners).reshape(-1, 2).tolist()).convex_hull
    return hull.buffer(_RIM_M, quad_segs=2)


def _clusters(boxes: np.ndarray) -> list[np.ndarray]:
    """The rows of each group of boxes that lie in touching squares of a coarse lattice."""
    places = (boxes[:, :2] // _CLUSTER_M).astype(np.int64)
    squares, square_of = np.unique(places, axis=0, return_inverse=True)
    remaining = {(x, y): row for row, (x, y) in enumerate(squares.tolist())}
    cluster_of = np.zeros(len(squares), int)
    while remaining:
        square, first = remaining.popitem()
        cluster_of[first], frontier = first, [square]
        while frontier:
            x, y = frontier.pop()
            for near in [(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]:
                if near in remaining:
                    cluster_of[remaining.pop(near)] = first
                    frontier.append(near)
    clusters = cluster_of[square_of.ravel()]
    order = np.argsort(clusters, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1)
