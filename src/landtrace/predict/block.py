"""One block, from files to bytes: a pure function, the same on a thread and on a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from landtrace.model.backends import Runtime, load
from landtrace.model.folder import Model
from landtrace.predict.plan import BlendedAxis, Block
from landtrace.predict.store import NOTHING, pack
from landtrace.scene.grid import Grid
from landtrace.scene.scene import UNKNOWN_HEIGHT, Sample, Scene

PROBABILITIES = "probabilities"

Infer = Callable[[Mapping[str, np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class BlockTask:
    """Predicts blocks of `grid`, the scene's working grid. It can be pickled.

    `previews` names the inputs of which a copy is kept too, `shrink` times as coarse.
    """

    scene: Scene
    model: Model
    grid: Grid
    runtime: Runtime
    previews: tuple[str, ...] = ()
    shrink: int = 1

    def __call__(self, block: Block) -> dict[str, bytes]:
        """The block's files, by the name of their layer. This is what a cluster's worker runs."""
        backend = load(self.model, self.runtime)
        return self.finish(block, self.read(block), backend, backend.batch_size)

    def read(self, block: Block) -> Sample:
        """What the scene has of the block's extent."""
        return self.scene.read(self.grid.window(self.grid.clip(block.extent)))

    def finish(self, block: Block, sample: Sample, infer: Infer, batch: int) -> dict[str, bytes]:
        """Run the network on what `read` gave, `batch` windows at a time."""
        card = self.model.card
        top, left = block.rows.starts[0], block.columns.starts[0]
        rows = slice(block.rows.low - top, block.rows.high - top)
        columns = slice(block.columns.low - left, block.columns.high - left)
        valid = sample.valid[rows, columns]
        if not valid.any():
            return dict.fromkeys((*self.previews, PROBABILITIES), NOTHING)
        files = {
            name: _preview(sample.inputs[name][rows, columns], valid, self.shrink)
            for name in self.previews
        }
        inputs = {name: _input(sample, name, block) for name in card.inputs}
        if card.blend:
            planes = self._blend(block, inputs, sample.valid, infer, batch)
        else:
            planes = infer({name: values[None] for name, values in inputs.items()})[0]
        valid = _shrink_mask(valid, card.output_stride)
        top, left = rows.start // card.output_stride, columns.start // card.output_stride
        planes = planes[:, top : top + valid.shape[0], left : left + valid.shape[1]]
        return files | {PROBABILITIES: pack(planes, valid)}

    def _blend(
        self,
        block: Block,
        inputs: dict[str, np.ndarray],
        valid: np.ndarray,
        infer: Infer,
        batch: int,
    ) -> np.ndarray:
        """The weighted sum of the block's windows. Its neighbours' sums make up the rest."""
        card = self.model.card
        size, stride = card.window, card.output_stride
        down, across = (
            {
                start - span.starts[0]: BlendedAxis(length, card).weights(start)
                for start in span.starts
            }
            for span, length in zip(block, self.grid.shape, strict=True)
        )
        corners = [
            (r, c) for r, c in product(down, across) if valid[r : r + size, c : c + size].any()
        ]
        shape = card.outputs, block.rows.length // stride, block.columns.length // stride
        total = np.full(shape, 0.5, np.float32)
        for first in range(0, len(corners), batch):
            group = corners[first : first + batch]
            windows = {
                name: np.stack([values[r : r + size, c : c + size] for r, c in group])
                for name, values in inputs.items()
            }
            for (r, c), planes in zip(group, infer(windows), strict=True):
                part = total[
                    :, r // stride : (r + size) // stride, c // stride : (c + size) // stride
                ]
                part += planes * np.outer(down[r], across[c])
        return total.astype(np.uint8)


def _input(sample: Sample, name: str, block: Block) -> np.ndarray:
    """An input as (rows, columns, channels), mirrored where the block passes the scene's edge."""
    shape = block.rows.length, block.columns.length
    if name == "height" and name not in sample.inputs:
        return np.full((*shape, 1), UNKNOWN_HEIGHT, np.float32)
    return _pad(sample.inputs[name], *shape, cv2.BORDER_REFLECT).reshape(*shape, -1)


def _pad(values: np.ndarray, rows: int, columns: int, border: int) -> np.ndarray:
    below, right = rows - values.shape[0], columns - values.shape[1]
    return cv2.copyMakeBorder(values, 0, below, 0, right, border) if below or right else values


def _shrink(values: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of `factor` pixels, which is a power of two."""
    while factor > 1:  # OpenCV halves many times as fast as it shrinks by any other factor.
        rows, columns = (-(-length // 2) for length in values.shape[:2])
        whole = _pad(values, 2 * rows, 2 * columns, cv2.BORDER_REPLICATE)
        values = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
        factor //= 2
    return values


def _shrink_mask(valid: np.ndarray, factor: int) -> np.ndarray:
    """True where all of a square of `factor` pixels is valid."""
    if valid.all():
        return np.ones([-(-length // factor) for length in valid.shape], bool)
    return _shrink(valid.view(np.uint8) * np.uint8(255), factor) == 255


def _preview(image: np.ndarray, valid: np.ndarray, factor: int) -> bytes:
    small = np.atleast_3d(_shrink(image, factor))
    return pack(np.moveaxis(small, -1, 0), _shrink_mask(valid, factor))
