"""The connected pieces of a class map's blocks, and how they meet across the blocks' borders.

A kind is a place in the legend, counted from 1. A kind or a label of 0 is none.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.windows import Window


@dataclass(frozen=True)
class Rim:
    """A block's number of pieces, and the piece (from 0) and kind along each of its sides."""

    count: int
    pieces: list[np.ndarray]
    kinds: list[np.ndarray]


@dataclass(frozen=True)
class Pieces:
    """Each pixel's label, and each label's kind."""

    labels: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> Pieces:
        """Label the pieces of a block of kinds."""
        labels, kinds = np.zeros(pixels.shape, np.int32), [0]
        for kind in (np.flatnonzero(np.bincount(pixels.ravel())[1:]) + 1).tolist():
            mask = (pixels == kind).view(np.uint8)
            found, numbered = cv2.connectedComponents(mask, connectivity=4)
            np.add(numbered, len(kinds) - 1, out=labels, where=mask.view(bool))
            kinds += [kind] * (found - 1)
        return cls(labels, np.array(kinds, np.uint16))

    @property
    def sides(self) -> list[np.ndarray]:
        """The labels along the top, right, bottom and left."""
        return [self.labels[0], self.labels[:, -1], self.labels[-1], self.labels[:, 0]]

    @property
    def rim(self) -> Rim:
        """What the neighbouring blocks need to know."""
        sides = self.sides
        return Rim(len(self.kinds) - 1, [s - 1 for s in sides], [self.kinds[s] for s in sides])

    def touching(self) -> np.ndarray:
        """The (2, N) labels that share a border, each pair both ways round."""
        count, keys = np.int64(len(self.kinds)), []
        for labels in self.labels, self.labels.T:
            border = labels[1:] != labels[:-1]
            a, b = labels[1:][border], labels[:-1][border]
            keys += [a * count + b, b * count + a]
        pairs = np.array(np.divmod(np.unique(np.concatenate(keys)), count))
        return pairs[:, pairs.all(axis=0)]


def seams(
    blocks: list[Window], rims: Iterable[Rim]
) -> tuple[np.ndarray, np.ndarray, dict[Window, list[np.ndarray]]]:
    """The (2, N) pieces that meet with the same kind, those with another, and each block's stops.

    Pieces are numbered on through the blocks. A stop is a corner that a neighbour puts on a
    block's side: a complex number, in the scene's pixels.
    """
    stops: dict[Window, list[np.ndarray]] = {block: [] for block in blocks}
    waiting: dict[tuple[complex, complex], tuple[Window, np.ndarray, np.ndarray]] = {}
    corners = {complex(block.col_off, block.row_off): block for block in blocks}
    links, count = [np.empty((3, 0), np.int64)], 0
    for (corner, block), rim in zip(corners.items(), rims, strict=True):
        starts = corner, corner + block.width, corner + 1j * block.height, corner
        for start, way, own, kinds in zip(starts, (1, 1j) * 2, rim.pieces, rim.kinds, strict=True):
            pieces = own.astype(np.int64) + count
            if (start, way) not in waiting:
                if start != corner and start in corners:  # A later block begins at this side.
                    waiting[start, way] = block, pieces, kinds
                continue
            other, other_pieces, other_kinds = waiting.pop((start, way))
            for stopped, beyond in (block, other_kinds), (other, kinds):
                stops[stopped].append(start + way * (np.flatnonzero(np.diff(beyond)) + 1))
            met = np.array([pieces, other_pieces, kinds == other_kinds])
            links.append(np.unique(met[:, (kinds > 0) & (other_kinds > 0)], axis=1))
        count += rim.count
    met = np.hstack(links)
    return met[:2, met[2] == 1], met[:2, met[2] == 0], stops
