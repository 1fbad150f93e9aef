"""The end of a run: validate, export, try INT8, and write the model folder."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from landtrace import progress
from landtrace.model.backends import Runtime, load
from landtrace.model.card import ModelCard
from landtrace.model.folder import CARD_FILE, Model
from landtrace.nets.base import Network
from landtrace.nets.stored import save_network
from landtrace.training.dataset import Example
from landtrace.training.export import export_graph, quantise
from landtrace.training.sampling import Crops
from landtrace.training.validation import Validation, headline, scores, torch_runner, validate

MAX_INT8_LOSS = 0.005
_CALIBRATION_CROPS = 128
_FEWEST_CROPS = 8
_SMALL_GRAPH_BYTES = 10e6


def finish(
    network: Network, crops: Crops, val: Sequence[Example], folder: Path, half: bool = False
) -> tuple[Model, Validation]:
    """Write a float model into `folder`; with `half`, its weights file in 16 bits."""
    card = crops.card
    validation = validate(torch_runner(network, card), card, val)
    model = Model(folder, card.model_copy(update={"scores": scores(validation.confusion, card)}))
    with progress.task("Exporting"):
        save_network(network, model.weights, half)
        export_graph(network, card, model.graph(int8=False))
    return with_card(model), validation


def try_int8(
    model: Model, crops: Crops, val: Sequence[Example], in_float: Validation, threads: int
) -> Model:
    """Add an INT8 graph, unless it costs more than `MAX_INT8_LOSS` of validation IoU."""
    with progress.task("Calibrating INT8"):
        quantise(model.graph(int8=False), model.graph(int8=True), _calibration(model, crops))
    trial = with_card(model, int8=True)
    backend = load(trial, Runtime("cpu", "int8"), streams=1, threads=threads)
    score = headline(validate(backend, model.card, val).confusion, model.card)
    loss = headline(in_float.confusion, model.card) - score
    kept = loss <= MAX_INT8_LOSS
    progress.say(f"INT8 changes validation IoU by {-loss:+.4f}: {'kept' if kept else 'not kept'}.")
    if not kept:
        model.graph(int8=True).unlink()
    return with_card(model, int8=kept, scores=model.card.scores | {"iou_int8": round(score, 4)})


def with_card(model: Model, **changes: object) -> Model:
    """Write the model's card, with these fields changed."""
    card = ModelCard.model_validate(model.card.model_dump() | changes)
    (model.folder / CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return replace(model, card=card)


def _calibration(model: Model, crops: Crops) -> Iterator[dict[str, np.ndarray]]:
    # Half are augmented, so that the ranges also cover brighter and duller imagery than the data's.
    # A channel that answers only to rare things needs many crops, but a large network gets fewer.
    largeness = max(1, model.graph(int8=False).stat().st_size / _SMALL_GRAPH_BYTES)
    count = max(_FEWEST_CROPS, round(_CALIBRATION_CROPS / largeness**2))
    plain = copy(crops)
    plain.recipe = replace(crops.recipe, colour=0, mix=0)
    for number in range(count):
        batch = (plain if number % 2 else crops).batch(number, 1)
        yield {name: batch[name].transpose(0, 3, 1, 2) for name in crops.card.inputs}
