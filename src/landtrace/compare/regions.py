"""Objects in a block of pixels, each cut out with a little room around it."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from landtrace.scene.kernels import widen

Box = tuple[slice, slice]

# Pixels kept around a region, for growing it and for searching beside it.
ROOM = 8


@dataclass(frozen=True)
class Region:
    """The pixels of `mask` inside `box`."""

    box: Box
    mask: np.ndarray

    @property
    def pixels(self) -> int:
        """How many pixels it has."""
        return int(np.count_nonzero(self.mask))

    def of(self, values: np.ndarray) -> np.ndarray:
        """The block's values in the region, as a flat array."""
        return values[self.box][self.mask]

    def grown(self, pixels: int, within: np.ndarray) -> Region:
        """The region widened by some pixels, where the block-sized mask `within` allows."""
        return Region(self.box, widen(self.mask, pixels) & within[self.box])


class Components:
    """The connected parts of a mask. Arrays have an entry for each, and entry 0 is the rest."""

    def __init__(self, mask: np.ndarray) -> None:
        self.count, self.labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
        self._where = np.flatnonzero(mask)
        self._owners = self.labels.ravel()[self._where].astype(np.intp)
        self.pixels = np.bincount(self._owners, minlength=self.count)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of the block's values in each part."""
        sums = np.bincount(self._owners, values.ravel()[self._where], self.count)
        return sums / np.maximum(self.pixels, 1)

    def paint(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the chosen parts."""
        mask = np.zeros(self.labels.shape, bool)
        mask.ravel()[self._where[chosen[self._owners]]] = True
        return mask

    def regions(self, chosen: np.ndarray) -> Iterator[tuple[int, Region]]:
        """Each chosen part, after its number."""
        picked = chosen[self._owners]
        owners = self._owners[picked]
        places = np.divmod(self._where[picked], self.labels.shape[1])
        low, high = np.full((2, self.count), max(self.labels.shape)), np.zeros((2, self.count), int)
        for axis, place in enumerate(places):
            np.minimum.at(low[axis], owners, place)
            np.maximum.at(high[axis], owners, place)
        numbers = np.flatnonzero(chosen & (self.pixels > 0))
        boxes = np.vstack([numbers, np.maximum(low - ROOM, 0)[:, numbers], high[:, numbers]])
        for number, top, left, bottom, right in boxes.T.tolist():
            box = slice(top, bottom + ROOM + 1), slice(left, right + ROOM + 1)
            yield number, Region(box, self.labels[box] == number)


def without_slivers(mask: np.ndarray, width: float) -> np.ndarray:
    """The mask less whatever is narrower than about `width` pixels."""
    square = np.ones((2 * int(width / 2) + 1,) * 2, np.uint8)
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, square).view(bool)
