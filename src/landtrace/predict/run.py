"""Runs a model over a scene: plan the blocks, skip those already done, map over the rest."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Semaphore

import numpy as np
from rasterio.windows import Window

from landtrace.model.backends import choose_runtime, load
from landtrace.model.folder import Model
from landtrace.predict.block import PROBABILITIES, BlockTask, Copy
from landtrace.predict.budget import budget, largest_side
from landtrace.predict.plan import Block, in_one_shape, plan_blocks
from landtrace.predict.store import BlockLayer
from landtrace.predict.work import Work
from landtrace.progress import say, task
from landtrace.report.content import preview_factor
from landtrace.scene.grid import Grid
from landtrace.scene.layer import digest
from landtrace.scene.scene import Sample, Scene
from landtrace.version import __version__

# Beyond this many pixels, telling ground from gaps finely would cost more than it saves.
_FINELY_PLANNED_PIXELS = 4e9
_MOST_AHEAD = 10


@dataclass(frozen=True)
class Prediction(BlockLayer):
    """Probabilities from 0 to 255, with a channel for each of the model's outputs.

    A pixel is valid if all the imagery under it is. `previews` and `grays` have copies of the
    imagery by the name of the input, if they were asked for.
    """

    previews: Mapping[str, BlockLayer] = field(default_factory=dict)
    grays: Mapping[str, BlockLayer] = field(default_factory=dict)
    working_grid: Grid | None = None


def predict(
    scene: Scene, model: Model, work: Work, previews: bool = False, grays: bool = False
) -> Prediction:
    """The model's probabilities over the scene, kept in the work folder. It resumes by itself.

    `previews` keeps the imagery too, at the size that a report shows, and `grays` its brightness
    at half the working resolution.
    """
    card = model.card
    runtime = choose_runtime(model, work.device, work.numerics)
    grid = scene.working_grid(card.pixel_size_m)
    blocks = plan_blocks(grid, _occupied(scene, grid), card, largest_side(model, runtime, work))
    if alike := in_one_shape(blocks, grid, card):
        blocks, runtime = alike, replace(runtime, shape=(alike[0].rows.size, alike[0].columns.size))
    factors = {False: _preview_factor(blocks)} if previews else {}
    factors |= {True: 2} if grays else {}
    images = [name for name in card.inputs if name != "height"]
    copies = [Copy(name, factor, gray) for gray, factor in factors.items() for name in images]
    job = BlockTask(scene, model, grid, runtime, tuple(copies))
    key = digest(__version__, scene.fingerprint, model.fingerprint, runtime, grid, blocks)

    def layer(name: str, shrink: int, channels: int) -> BlockLayer:
        windows = [block.answer(shrink) for block in blocks]
        return BlockLayer(
            grid.scaled(shrink), work.folder / f"{key}-{name}-{shrink}", windows, channels
        )

    layers = {
        c.name: layer(c.name, c.shrink, 1 if c.gray else card.inputs[c.input]) for c in copies
    }
    result = layer(PROBABILITIES, card.output_stride, card.outputs)
    _fill(job, blocks, layers | {PROBABILITIES: result}, work)
    return Prediction(
        *(result.grid, result.prefix, result.windows, result.count),
        additive=card.blend,
        previews={each.input: layers[each.name] for each in copies if not each.gray},
        grays={each.input: layers[each.name] for each in copies if each.gray},
        working_grid=grid,
    )


def _occupied(scene: Scene, grid: Grid) -> list[Window]:
    scale = grid.width * grid.height / (scene.grid.width * scene.grid.height)
    pixels = scale * sum(each.width * each.height for each in scene.image.footprints())
    return scene.blocks(grid, 256 if pixels < _FINELY_PLANNED_PIXELS else 2048)


def _preview_factor(blocks: list[Block]) -> int:
    """At most a report's: every block must start on a pixel of the preview."""
    pixels = sum(block.answer().width * block.answer().height for block in blocks)
    starts = (span.low for block in blocks for span in block)
    return math.gcd(preview_factor(pixels), *starts)


def _fill(job: BlockTask, blocks: list[Block], layers: dict[str, BlockLayer], work: Work) -> None:
    """Compute and store the blocks that no earlier run has."""
    places = {block: index for index, block in enumerate(blocks)}

    def missing(block: Block) -> bool:
        return not all(layer.has(layer.windows[places[block]]) for layer in layers.values())

    def keep(block: Block, files: dict[str, bytes]) -> None:
        for name, layer in layers.items():
            layer.put(layer.windows[places[block]], files[name])

    todo = list(filter(missing, blocks))
    if len(todo) < len(blocks):
        say(f"Resuming: {len(blocks) - len(todo):,} of {len(blocks):,} blocks are done.")
    if not todo:
        return
    with task("Predicting", len(todo)) as advance:
        if work.cluster is None:
            finished = _on_threads(job, todo, keep, work)
        else:
            pixel = Window(todo[0].columns.low, todo[0].rows.low, 1, 1)
            probe = partial(job.scene.read, job.grid.window(pixel))
            work.cluster.check([*job.scene.paths, *map(str, job.model.paths)], probe)
            on_worker = partial(work.cluster.with_threads, job)
            finished = map(keep, todo, work.cluster.map(on_worker, todo), strict=True)
        for _ in finished:
            advance()


def _on_threads(
    job: BlockTask,
    blocks: Sequence[Block],
    keep: Callable[[Block, dict[str, bytes]], None],
    work: Work,
) -> Iterator[None]:
    limits = budget(job.model, job.runtime, blocks, work)
    loading = work.submit(lambda: load(job.model, job.runtime, limits.streams, work.threads))
    # Compiling keeps one core busy, so another decodes the first blocks meanwhile.
    early: dict[Block, Sample] = {}
    for block in blocks[: min(limits.ahead, _MOST_AHEAD) if work.threads > 1 else 0]:
        if loading.done():
            break
        early[block] = job.read(block)
    backend = loading.result()

    def infer(inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        work.stop_if_asked()
        return backend(inputs)

    turns = Semaphore(limits.in_flight)

    def run(block: Block) -> None:
        with turns:
            sample = early.pop(block, None) or job.read(block)
            keep(block, job.finish(block, sample, infer, backend.batch_size))

    yield from work.map(run, blocks)
    if not work.nested:
        backend.rest()
