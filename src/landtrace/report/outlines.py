"""Polygons as SVG paths."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import shapely

from landtrace.report.atlas import Atlas
from landtrace.report.objects import Objects
from landtrace.scene.features import polygon_parts, reproject


def svg_path(geometries: np.ndarray, to_pixels: Callable[[np.ndarray], np.ndarray]) -> str:
    """The `d` of a path through every ring of the polygons."""
    rings = shapely.get_rings(polygon_parts(geometries)[0])
    points, ring = shapely.get_coordinates(rings, return_index=True)
    pattern = "".join("M" + "%.1f,%.1f " * count for count in np.bincount(ring).tolist())
    return pattern % tuple(np.nan_to_num(to_pixels(points), posinf=0, neginf=0).ravel().tolist())


def outlines_by_status(objects: Objects, atlas: Atlas) -> dict[str | None, str]:
    """One path over the whole picture for each status that the objects have."""
    paths: dict[str | None, str] = defaultdict(str)
    if not objects.outlines:
        return paths
    geometries, statuses = (np.array(each, object) for each in zip(*objects.outlines, strict=True))
    geometries = reproject(geometries, objects.crs, atlas.panels[0].grid.crs)
    middles = shapely.bounds(geometries).reshape(-1, 2, 2).mean(axis=1)
    waiting = np.ones(len(geometries), bool)
    for panel in atlas.panels:
        here = waiting & panel.holds(middles)
        waiting &= ~here
        for status in dict.fromkeys(statuses[here]):
            chosen = geometries[here & (statuses == status)]
            paths[status] += svg_path(chosen, panel.locate)
    return paths
