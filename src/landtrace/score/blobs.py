"""The connected areas of a mask as polygons in pixels, whole across the blocks it is read in."""

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.windows import Window

from landtrace.scene.features import polygon_parts, repair
from landtrace.score.shelf import Shelf

# More areas and holes than one for every so many pixels are noise, which is very slow to compare.
_SPECKLE_PIXELS, _SPECKLE_COUNT = 50, 500


def outline(mask: np.ndarray, block: Window) -> np.ndarray:
    """The areas of a block's mask whose pixels share sides."""
    if mask.all():
        (top, bottom), (left, right) = block.toranges()
        return np.array([shapely.box(left, top, right, bottom)])
    if not mask.any():
        return np.empty(0, object)
    shift = Affine.translation(block.col_off, block.row_off)
    shapes = rasterio.features.shapes(mask.view(np.uint8), mask, transform=shift)
    rings = [[np.array(ring) for ring in shape["coordinates"]] for shape, _ in shapes]
    return repair(np.array([shapely.Polygon(shell, holes) for shell, *holes in rings]))


def is_speckled(mask: np.ndarray) -> bool:
    """Whether the mask is single pixels more than it is objects."""
    most = max(_SPECKLE_COUNT, mask.size // _SPECKLE_PIXELS)
    if np.count_nonzero(mask[1:] != mask[:-1]) < most:
        return False
    parts = (cv2.connectedComponents(m.view(np.uint8), connectivity=4)[0] for m in (mask, ~mask))
    return sum(parts) > most


class Stitcher:
    """Takes the outlines of blocks in row order, and shelves each area once it is whole."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._top = 0
        self._cut = [np.empty(0, object)]

    def add(self, polygons: np.ndarray, block: Window) -> None:
        """Take a block's polygons."""
        (top, bottom), (left, right) = block.toranges()
        if top > self._top:
            self.settle(above=top)
            self._top = top
        cut = (shapely.bounds(polygons) == (left, top, right, bottom)).any(axis=1)
        self._shelf.add(polygons[~cut])
        self._cut.append(polygons[cut])

    def settle(self, above: float = np.inf) -> None:
        """Join the pieces on the blocks' borders, and shelve those that no later row can touch."""
        joined = shapely.disjoint_subset_union_all(np.concatenate(self._cut))
        areas, _ = polygon_parts(np.array([joined]))
        whole = shapely.bounds(areas)[:, 3] < above
        self._shelf.add(areas[whole])
        self._cut = [areas[~whole]]
