"""One block, from files to bytes: a pure function, the same on a thread and on a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from landtrace.model.backends import Runtime, load
from landtrace.model.card import ModelCard
from landtrace.model.folder import Model
from landtrace.predict.blending import Infer, blend
from landtrace.predict.collar import without_white_collar
from landtrace.predict.plan import Block
from landtrace.predict.store import NOTHING, pack
from landtrace.scene.coregister import brightness
from landtrace.scene.grid import Grid
from landtrace.scene.kernels import filtered
from landtrace.scene.scene import UNKNOWN_HEIGHT, Sample, Scene

PROBABILITIES = "probabilities"


class Copy(NamedTuple):
    """A copy of an input, `shrink` times as coarse: in its own bands, or as its brightness."""

    input: str
    shrink: int
    gray: bool

    @property
    def name(self) -> str:
        """That of its layer."""
        return f"{self.input}-gray" if self.gray else self.input


@dataclass(frozen=True)
class BlockTask:
    """Predicts blocks of `grid`, the scene's working grid. It can be pickled."""

    scene: Scene
    model: Model
    grid: Grid
    runtime: Runtime
    copies: tuple[Copy, ...] = ()

    def __call__(self, block: Block, threads: int = 1) -> dict[str, bytes]:
        """The block's files, by the name of their layer, on a cluster's worker of `threads`."""
        # OpenVINO's streams take turns and each keeps its memory, so spare ones are not free.
        backend = load(self.model, self.runtime, threads, threads, sent=True)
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
            return dict.fromkeys([*(each.name for each in self.copies), PROBABILITIES], NOTHING)
        files: dict[str, bytes] = {}
        for name, values in sample.inputs.items():
            copies = [each for each in self.copies if each.input == name]
            files |= _copied(values[rows, columns], valid, copies)
        inputs = {k: _mirrored(v, block) for k, v in self._inputs(block, sample).items()}
        if card.blend:
            planes = blend(card, self.grid.shape, block, Sample(inputs, sample.valid), infer, batch)
        else:
            planes = infer({name: values[None] for name, values in inputs.items()})[0]
        valid = _shrink_mask(valid, card.output_stride)
        top, left = rows.start // card.output_stride, columns.start // card.output_stride
        planes = planes[:, top : top + valid.shape[0], left : left + valid.shape[1]]
        return files | {PROBABILITIES: pack(planes, valid)}

    def _inputs(self, block: Block, sample: Sample) -> dict[str, np.ndarray]:
        card = self.model.card
        inputs = inputs_for(card, sample.inputs)
        if card.task != "landcover":
            left, top, width, height = block.extent.flatten()
            ends = (
                top == 0,
                top + height >= self.grid.height,
                left == 0,
                left + width >= self.grid.width,
            )
            has_holes = not sample.valid.all()
            for name in inputs.keys() - {"height"}:
                inputs[name] = without_white_collar(inputs[name], ends, has_holes)
        return inputs


def inputs_for(card: ModelCard, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those of the inputs that the model reads; heights that are missing are unknown."""
    unknown = np.broadcast_to(np.float32(UNKNOWN_HEIGHT), (*inputs["image"].shape[:2], 1))
    return {name: inputs[name] if name in inputs else unknown.copy() for name in card.inputs}


def _mirrored(values: np.ndarray, block: Block) -> np.ndarray:
    """An input that fills the block, even where that passes the scene's edge."""
    return _pad(values, block.rows.length, block.columns.length, cv2.BORDER_REFLECT)


def _pad(values: np.ndarray, rows: int, columns: int, border: int) -> np.ndarray:
    below, right = rows - values.shape[0], columns - values.shape[1]
    if not (below or right):
        return values
    return filtered(lambda part: cv2.copyMakeBorder(part, 0, below, 0, right, border), values)


def _shrink(values: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of `factor` pixels, which is a power of two."""
    while factor > 1:  # OpenCV halves many times as fast as it shrinks by any other factor.
        rows, columns = (-(-length // 2) for length in values.shape[:2])
        whole = _pad(values, 2 * rows, 2 * columns, cv2.BORDER_REPLICATE)
        halve = partial(cv2.resize, dsize=(columns, rows), interpolation=cv2.INTER_AREA)
        values = filtered(halve, whole)
        factor //= 2
    return values


def _shrink_mask(valid: np.ndarray, factor: int) -> np.ndarray:
    """True where all of a square of `factor` pixels is valid."""
    if valid.all():
        return np.ones([-(-length // factor) for length in valid.shape], bool)
    # A half at a time, since the mean of a large square rounds one gap away.
    while factor > 1:
        valid = _shrink(valid.view(np.uint8)[..., None] * np.uint8(255), 2)[..., 0] == 255
        factor //= 2
    return valid


def _copied(image: np.ndarray, valid: np.ndarray, copies: list[Copy]) -> dict[str, bytes]:
    """The files of one input's copies. Each is shrunk from the next finer one."""
    files, shrunk = {}, 1
    for copy in sorted(copies, key=lambda each: each.shrink):
        factor, shrunk = copy.shrink // shrunk, copy.shrink
        image, valid = _shrink(image, factor), _shrink_mask(valid, factor)
        planes = brightness(image)[None] if copy.gray else np.moveaxis(image, -1, 0)
        files[copy.name] = pack(planes, valid)
    return files
