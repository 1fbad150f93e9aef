"""Runs a network on overlapping windows, and fades their answers into each other."""

from collections.abc import Callable, Mapping
from itertools import batched, product

import numpy as np

from landtrace.model.card import ModelCard
from landtrace.predict.plan import BlendedAxis, Block
from landtrace.scene.scene import Sample

Infer = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""From inputs of (N, rows, columns, channels) to probabilities of 0..255, (N, outputs, ...)."""


def blend(
    card: ModelCard, shape: tuple[int, int], block: Block, sample: Sample, infer: Infer, batch: int
) -> np.ndarray:
    """The weighted sum of a block's windows, in a scene of `shape`. Its neighbours add the rest."""
    size, stride = card.window, card.output_stride
    down, across = (
        {start - span.starts[0]: BlendedAxis(length, card).weights(start) for start in span.starts}
        for span, length in zip(block, shape, strict=True)
    )
    corners = [(r, c) for r, c in product(down, across) if sample.valid[r:, c:][:size, :size].any()]
    planes = card.outputs, block.rows.length // stride, block.columns.length // stride
    total = np.full(planes, 0.5, np.float32)
    for group in batched(corners, batch, strict=False):
        windows = {
            name: np.stack([values[r : r + size, c : c + size] for r, c in group])
            for name, values in sample.inputs.items()
        }
        for (r, c), answer in zip(group, infer(windows), strict=True):
            part = total[:, r // stride : (r + size) // stride, c // stride : (c + size) // stride]
            part += answer * np.outer(down[r], across[c])
    return total.astype(np.uint8)
