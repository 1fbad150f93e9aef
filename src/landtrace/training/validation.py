"""Scores a network on validation examples, in the windows that prediction would use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch

from landtrace import progress
from landtrace.model.card import ModelCard
from landtrace.nets.base import Network
from landtrace.predict.blending import Infer, blend
from landtrace.predict.block import inputs_for
from landtrace.predict.plan import BlendedAxis, Block
from landtrace.report.content import ScoredTile
from landtrace.scene.scene import Sample
from landtrace.score.confusion import Confusion, mean
from landtrace.training.dataset import Example
from landtrace.training.export import Probabilities
from landtrace.training.hardware import precision, to_tensors

_WORST_KEPT = 6
_BATCH_PIXELS = 384 * 384


@dataclass(frozen=True)
class Validation:
    """The pixel counts, and the examples with the most wrong pixels."""

    confusion: Confusion
    worst: list[ScoredTile]


def torch_runner(network: Network, card: ModelCard) -> Infer:
    """Runs the network where its weights are: `compact` in float, the slow ones as in fitting."""
    device = next(network.parameters()).device
    graph = Probabilities(network, card).eval()
    short = card.architecture != "compact" and precision(device) == "bf16-mixed"

    @torch.no_grad()
    def run(inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        tensors = to_tensors(inputs, device)
        with torch.autocast(device.type, torch.bfloat16, enabled=short):
            return (255 * graph(*(tensors[name] for name in card.inputs)).float()).cpu().numpy()

    return run


def validate(run: Infer, card: ModelCard, examples: Sequence[Example]) -> Validation:
    """Predict every example and count."""
    confusion = Confusion(len(card.classes))
    worst: list[tuple[int, ScoredTile]] = []
    with progress.task("Validating", len(examples)) as advance:
        for example in examples:
            labelled = example.read()
            inputs = inputs_for(card, labelled.inputs)
            predicted = _classes(run, card, inputs)
            own = Confusion(len(card.classes))
            own.add(labelled.target, predicted)
            confusion.counts += own.counts
            pictures = inputs["image"], labelled.target, predicted, inputs.get("before")
            tile = ScoredTile(example.name, headline(own, card), *pictures)
            worst = sorted([*worst, (own.hits.sum() - own.total, tile)], key=lambda pair: pair[0])
            del worst[_WORST_KEPT:]
            advance()
    return Validation(confusion, [tile for _, tile in worst])


def headline(confusion: Confusion, card: ModelCard) -> float:
    """Mean IoU for land cover, else the IoU of the class sought; 1 if there is none to find."""
    score = mean(confusion.iou) if card.task == "landcover" else confusion.iou[1]
    return float(np.nan_to_num(score, nan=1))


def scores(confusion: Confusion, card: ModelCard) -> dict[str, Any]:
    """The scores for a model's card. Those that are undefined are None."""
    by_class = {name: getattr(confusion, name) for name in ("iou", "f1", "precision", "recall")}
    figures = {"miou": mean(confusion.iou), "oa": confusion.accuracy, "kappa": confusion.kappa}
    for name, values in by_class.items():
        figures[name] = mean(values) if card.task == "landcover" else values[1]
    return {
        "protocol": "every labelled validation pixel, at the model's resolution",
        **{name: _rounded(value) for name, value in figures.items()},
        "classes": {
            each.name: {name: _rounded(values[index]) for name, values in by_class.items()}
            for index, each in enumerate(card.classes)
        },
    }


def _rounded(score: float) -> float | None:
    return round(float(score), 4) if np.isfinite(score) else None


def _classes(run: Infer, card: ModelCard, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    rows, columns = inputs["image"].shape[:2]
    least = card.window if card.blend else 0
    padding = [(0, max(-side % card.stride, least - side)) for side in (rows, columns)]
    padded = {name: np.pad(each, [*padding, (0, 0)], "symmetric") for name, each in inputs.items()}
    shape = padded["image"].shape[:2]
    if card.blend:
        whole = Block(*(BlendedAxis(side, card, group=side).spans()[0] for side in shape))
        batch = getattr(run, "batch_size", max(1, _BATCH_PIXELS // card.window**2))
        coarse = blend(card, shape, whole, Sample(padded, np.ones(shape, bool)), run, batch)
    else:
        coarse = run({name: each[None] for name, each in padded.items()})[0]
    planes = np.stack([cv2.resize(plane, shape[::-1])[:rows, :columns] for plane in coarse])
    return (planes.argmax(0) if card.task == "landcover" else planes[0] > 127.5).astype(np.uint8)
