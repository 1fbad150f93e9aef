"""From probabilities to rasters on the input's own grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from rasterio.windows import Window

from landtrace.predict.run import Prediction
from landtrace.predict.work import Work
from landtrace.progress import task
from landtrace.scene.classes import LandClass
from landtrace.scene.cog import BLOCK, TILE, Bands, write_cog
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch
from landtrace.scene.scene import Scene

Classify = Callable[[Grid], Patch]
"""Gives, on any grid, each pixel's place in a list of classes, as uint8."""

_NO_CLASS = 255
_NO_PROBABILITY = -1.0


@dataclass(frozen=True)
class ClassArea:
    """How much of a raster a class covers. `area_m2` is None if a pixel's size is unknown."""

    code: int
    name: str
    pixels: int
    area_m2: float | None


def above(prediction: Prediction, scene: Scene, threshold: float) -> Classify:
    """1 where the first output reaches `threshold`, else 0."""
    layer = prediction.channel(0).unmasked()
    least = np.uint8(math.ceil(threshold * 255))

    def classify(grid: Grid) -> Patch:
        inside = layer.read(grid).values >= least
        return Patch(inside.view(np.uint8), seen(prediction, scene, grid))

    return classify


def most_likely(prediction: Prediction, scene: Scene) -> Classify:
    """The output with the highest probability; the first of equals."""
    layers = [prediction.channel(index).unmasked() for index in range(prediction.count)]

    def classify(grid: Grid) -> Patch:
        # A channel at a time is several times as fast as `argmax`, and holds only two.
        highest, index = np.zeros((2, *grid.shape), np.uint8)
        for number, layer in enumerate(layers):
            values = layer.read(grid).values[..., 0]
            np.maximum(index, (values > highest).view(np.uint8) * np.uint8(number), out=index)
            np.maximum(highest, values, out=highest)
        return Patch(index[..., None], seen(prediction, scene, grid))

    return classify


def seen(prediction: Prediction, scene: Scene, grid: Grid) -> np.ndarray:
    """Where the scene is valid on a part of its own grid, without reading it if that is known."""
    if prediction.working_grid == scene.grid and prediction.all_valid(
        prediction.grid.window_of(grid)
    ):
        return np.ones(grid.shape, bool)
    return scene.valid(grid)


def write_classes(
    path: Path, scene: Scene, classify: Classify, bands: Bands, work: Work
) -> list[ClassArea]:
    """Write a class COG on the scene's grid, and measure each of `bands.classes`."""
    grid, classes = scene.grid, bands.classes
    windows = scene.blocks(grid, BLOCK)
    codes = np.full(256, bands.nodata, bands.dtype)
    codes[: len(classes)] = [each.code for each in classes]
    renumbered = codes[_NO_CLASS] != _NO_CLASS or any(e.code != i for i, e in enumerate(classes))
    counts = {}

    with task("Writing the raster", len(windows)) as advance:

        def compute(window: Window) -> np.ndarray:
            values, valid = classify(grid.window(window))
            index = values[..., 0]
            if not valid.all():
                index = np.where(valid, index, np.uint8(_NO_CLASS))
            counts[window] = [np.count_nonzero(index == i) for i in range(len(classes))]
            advance()
            return cv2.LUT(index, codes) if renumbered else index

        write_cog(path, grid, windows, compute, bands, work.map)
    table = np.array([counts[window] for window in windows], np.int64).reshape(-1, len(classes))
    return _areas(grid, windows, table, classes)


def write_probabilities(
    path: Path, prediction: Prediction, scene: Scene, names: Sequence[str], work: Work
) -> None:
    """Write the first outputs, one band for each of `names`, as float32 from 0 to 1."""
    layer = (prediction.channel(0) if len(names) == 1 else prediction).unmasked()
    windows = scene.blocks(scene.grid, BLOCK if len(names) == 1 else TILE)
    with task("Writing the probabilities", len(windows)) as advance:

        def compute(window: Window) -> np.ndarray:
            grid = scene.grid.window(window)
            values = layer.read(grid).values / np.float32(255)
            values[~seen(prediction, scene, grid)] = _NO_PROBABILITY
            advance()
            return values

        bands = Bands.of_floats(*names, nodata=_NO_PROBABILITY)
        write_cog(path, scene.grid, windows, compute, bands, work.map)


def _areas(
    grid: Grid, windows: list[Window], counts: np.ndarray, classes: Sequence[LandClass]
) -> list[ClassArea]:
    """Totals from each window's counts, at the true size of a pixel in its middle."""
    middles = [(each.col_off + each.width / 2, each.row_off + each.height / 2) for each in windows]
    points = grid.to_world(np.reshape(middles, (-1, 2)))
    areas = grid.ground_area(points) * abs(grid.transform.determinant) @ counts
    known = grid.resolution is not None
    return [
        ClassArea(each.code, each.name, int(pixels), round(float(area), 2) if known else None)
        for each, pixels, area in zip(classes, counts.sum(axis=0), areas, strict=True)
    ]
