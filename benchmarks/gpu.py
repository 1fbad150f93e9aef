"""Checks and times the GPU path beside eager PyTorch. It needs no data and no OpenVINO.

    python benchmarks/gpu.py [compact] [mdnnet] [dsnet] [train] --threads 8

Ours is a second Python call, from a JPEG GeoTIFF to a class raster. Eager PyTorch is the network
alone, a window at a time in float32. "Differs" is the share of pixels whose class is not that of
float32 PyTorch on the CPU. The papers' networks have random weights, so many of their pixels lie
at the threshold: the check is on the probabilities. It exits with 1 if a check fails.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import scenes
import torch
from harness import Bench, child, main, row, timed
from paper_speed import window_count
from random_models import paper_model

import landtrace
from landtrace.jobs.demo import IMAGE, SAMPLE
from landtrace.model.cuda import TorchBackend
from landtrace.model.folder import open_model
from landtrace.scene.source import open_raster

DEVICE = "cuda"
MOST_MEAN_ERROR = 0.01


def _sample() -> np.ndarray:
    """The bundled image at 0.3 m: 1024 px square."""
    image = open_raster(SAMPLE / IMAGE)
    return image.read(image.grid.scaled(2)).values


def _scene(bench: Bench, side: int) -> Path:
    bands, size = _sample().transpose(2, 0, 1), scenes.CELL

    def cell(row: int, column: int) -> np.ndarray:
        return bands[:, row % 2 * size :, column % 2 * size :][:, :size, :size]

    path = bench.folder / f"sample-{side}.tif"
    return scenes.mosaic(path, side, scenes.resolution(bench), cell, **scenes.JPEG)


def _errors(model: Path | str) -> tuple[float, float]:
    """Half precision on the GPU against float32 on the CPU: mean error, and pixels that differ."""
    opened = open_model(model)
    side = opened.card.window if opened.card.blend else 1024
    image = _sample()[None, :side, :side]
    inputs = {name: {"image": image, "before": image[:, ::-1]}[name] for name in opened.card.inputs}
    expected = TorchBackend(opened, "cpu", half=False)(inputs).astype(int)
    found = TorchBackend(opened, DEVICE, half=True)(inputs).astype(int)
    flipped = (found[:, 0] > 127) != (expected[:, 0] > 127)
    return float(np.abs(found - expected).mean() / 255), float(flipped.mean())


def predict(architecture: str, bench: Bench) -> None:
    model = bench.model if architecture == "compact" else paper_model(bench, architecture, False)
    task = open_model(model).card.task
    images = [_scene(bench, bench.size)] * (1 + (task == "change"))
    options = {"model": model, "device": DEVICE, "threads": bench.threads, "memory": "16GB"}
    for _ in range(2):
        output, started = bench.output("out.tif"), time.perf_counter()
        getattr(landtrace, task)(*images, output, **options, quiet=True)
        ours = time.perf_counter() - started
    each = float(timed(child("eager", model, DEVICE, 10 * bench.repeats)).printed)
    eager = each * window_count(model, bench.size)
    error, flipped = _errors(model)
    timings = f"{ours:.2f}", f"{bench.size**2 / 1e6 / ours:.0f}", f"{eager:.2f}"
    row(f"`{architecture}`", *timings, f"{eager / ours:.1f}x", f"{error:.4f}", f"{flipped:.3%}")
    if not error <= MOST_MEAN_ERROR:
        raise RuntimeError(f"The GPU's probabilities are off by {error:.4f} on average.")


def train(bench: Bench) -> None:
    """The building model is tuned on its own answer, in mixed precision."""
    image, options = (
        _scene(bench, 2048),
        {"device": DEVICE, "threads": bench.threads, "quiet": True},
    )
    labels = landtrace.buildings(image, bench.output("labels.tif"), model=bench.model, **options)
    result = landtrace.train(
        *("buildings", image, labels.output.with_name("model")),
        labels=labels.output,
        start_from=bench.model,
        steps=70 * bench.repeats,
        numerics="float",
        **options,
    )
    iou, pace = result.scores["iou"] or 0, result.steps / result.seconds
    print(
        f"\nTraining: {pace:.1f} steps a second; IoU {iou:.3f} with the labels that it was given."
    )
    if not iou > 0.7:
        raise RuntimeError("Training on the GPU lost what the model knew.")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    parts = {name: partial(predict, name) for name in ("compact", "mdnnet", "dsnet")}
    speeds = "Ours: seconds", "MP/s", "Eager: seconds", "Faster"
    main(__doc__, parts | {"train": train}, ("Network", *speeds, "Mean error", "Differs"))
