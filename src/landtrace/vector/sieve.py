"""Gives each small patch of a class map to its largest neighbour, however many blocks it spans.

A block settles the patches that lie wholly inside it. The rest are settled over the whole scene,
from their sizes and from which of them touch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from rasterio.windows import Window

from landtrace.scene.cog import Map
from landtrace.vector.pieces import Pieces, Rim, seams
from landtrace.vector.ragged import components


@dataclass
class Sieve:
    """Reads blocks in which no patch is under `least` pixels, unless it has no neighbour."""

    read: Callable[[Window], Pieces]
    least: int
    _changes: dict[Window, np.ndarray] = field(default_factory=dict)

    def survey(self, blocks: list[Window], map: Map) -> None:
        """Settle the patches that reach a block's border. Call it before any block is read."""
        nodes, pairs = [], []

        def rims() -> Iterator[Rim]:
            count = 0
            for rim, its_nodes, its_pairs in map(self._unsettled, blocks):
                nodes.append(its_nodes)
                pairs.append(its_pairs + count)
                count += rim.count
                yield rim

        joined, touching, _ = seams(blocks, rims())
        _, kinds, sizes = np.hstack(nodes)
        patch = components(len(sizes), *joined)
        pairs = patch[np.hstack([*pairs, touching, touching[::-1]])]
        new = kinds[_owners(np.bincount(patch, sizes), pairs, self.least)[0][patch]]
        ends = np.cumsum([each.shape[1] for each in nodes])
        for block, (labels, old, _), kind in zip(blocks, nodes, np.split(new, ends), strict=False):
            self._changes[block] = np.stack([labels, kind])[:, kind != old]

    def __call__(self, block: Window) -> Pieces:
        pieces, owner, _, _ = self._within(block)
        labels, kinds = self._changes[block]
        pieces.kinds[labels] = kinds
        return Pieces.of(pieces.kinds[owner][pieces.labels])

    def _within(self, block: Window) -> tuple[Pieces, np.ndarray, np.ndarray, np.ndarray]:
        """A block's pieces, each one's owner and size, and the pairs that touch."""
        pieces = self.read(block)
        pairs, sizes = pieces.touching(), np.bincount(pieces.labels.ravel())
        inside = ~np.isin(pairs[0], np.concatenate(pieces.sides))
        return pieces, *_owners(sizes, pairs[:, inside], self.least), pairs

    def _unsettled(self, block: Window) -> tuple[Rim, np.ndarray, np.ndarray]:
        """The pieces that the scene must settle, as rows of label, kind and size, and their pairs.

        The rim and the pairs number them anew, so that a block's many other pieces take no memory.
        """
        pieces, owner, sizes, pairs = self._within(block)
        pairs = owner[pairs]
        pairs = np.unique(pairs[:, (sizes[pairs[0]] < self.least) & (pairs[0] != pairs[1])], axis=1)
        kept = np.setdiff1d(np.concatenate([*pieces.sides, *pairs]), 0)
        rim = Rim(len(kept), [kept.searchsorted(s) for s in pieces.sides], pieces.rim.kinds)
        nodes = np.array([kept, pieces.kinds[kept], sizes[kept]], np.int32)
        return rim, nodes, kept.searchsorted(pairs)


def _owners(sizes: np.ndarray, pairs: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The patch that each ends up in, and the sizes then. A pair's first may join its second."""
    count = len(sizes)
    owner = np.arange(count)
    while True:
        # A patch only joins one of a higher rank, so no two can join each other.
        order = np.argsort(sizes, kind="stable")
        rank = np.argsort(order)
        pairs = pairs[:, (sizes[pairs[0]] < least) & (pairs[0] != pairs[1])]
        best = rank.copy()
        np.maximum.at(best, pairs[0], rank[pairs[1]])
        if np.array_equal(best, rank):
            return owner, sizes
        step = order[best]
        while not np.array_equal(further := step[step], step):
            step = further
        # Those that may not move, at a block's border, do not take on the pairs of their gains.
        pairs = step[pairs[:, np.isin(step[pairs[0]], pairs[0])]]
        owner, sizes = step[owner], np.bincount(step, sizes, count)
