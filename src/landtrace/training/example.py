"""One piece of labelled ground, as the trainer reads it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from landtrace.scene.grid import Grid
from landtrace.scene.labels import Labels
from landtrace.scene.legend import UNLABELLED
from landtrace.scene.scene import Scene


class Labelled(NamedTuple):
    """A network's inputs, the class index of each pixel (255: ignore), and building ids if known.

    Ids are 0 off buildings. Neighbours that share a wall have different ones.
    """

    inputs: dict[str, np.ndarray]
    target: np.ndarray
    instances: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Example:
    """A tile, or a cell of a scene, at the working resolution. It holds no pixels.

    Only the `labelled` windows of `grid` are taught or scored: the rest is there as context.
    `counts` is the number of pixels of each class in them.
    """

    name: str
    scene: Scene
    labels: Labels
    grid: Grid
    labelled: tuple[Window, ...]
    counts: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.grid.shape

    def read(self) -> Labelled:
        """The pixels. Ground with no imagery is ignored, whatever its label."""
        sample, labels = self.scene.read(self.grid), self.labels.read(self.grid)
        used = np.zeros(self.shape, bool)
        for window in self.labelled:
            used[window.toslices()] = True
        target = labels.values[..., 0]
        target[~(used & sample.valid & labels.valid)] = UNLABELLED
        return Labelled(sample.inputs, target, self.labels.instances(self.grid))
