"""What the networks minimise. Unlabelled pixels count for nothing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from landtrace.model.card import ModelCard
from landtrace.nets.base import enlarge
from landtrace.nets.blocks import normalise_height
from landtrace.scene.legend import UNLABELLED
from landtrace.training.sampling import EDGE, MAYBE_EDGE

_EDGE_WEIGHT = 0.7
_MAYBE_EDGE_WEIGHT = 0.1
_HEIGHT_WEIGHT = 0.5


def label_loss(logits: Tensor, batch: dict[str, Tensor], card: ModelCard, dice: bool) -> Tensor:
    """Cross-entropy, and perhaps Dice, of one output against the labels."""
    target = batch["target"]
    logits = logits.float().contiguous()
    if card.task == "landcover" or 2 * logits.shape[-1] < target.shape[-1]:
        logits = enlarge(logits, target)
    if card.task == "landcover":
        loss = _classes(logits[:, : card.outputs], target, dice)
    else:
        loss = _binary(logits[:, 0], target == 1, (target != UNLABELLED).float(), dice)
    if card.task == "buildings":
        edge = batch["edge"]
        weights = torch.where(edge == MAYBE_EDGE, _MAYBE_EDGE_WEIGHT, (edge != UNLABELLED).float())
        loss = loss + _EDGE_WEIGHT * _binary(logits[:, 1], edge == EDGE, weights, dice)
    if logits.shape[1] > card.outputs:
        loss = loss + _HEIGHT_WEIGHT * _guessed_height(logits[:, -1:], batch)
    return loss


def teacher_loss(logits: Tensor, taught: Tensor, card: ModelCard) -> Tensor:
    """Cross-entropy against a teacher's probabilities, labelled or not."""
    logits = enlarge(logits[:, : card.outputs].float(), taught)
    if card.task == "landcover":
        return F.cross_entropy(logits, taught.float().softmax(1))
    return card.outputs * F.binary_cross_entropy_with_logits(logits, taught.float().sigmoid())


def _binary(logits: Tensor, truth: Tensor, weights: Tensor, dice: bool) -> Tensor:
    # Against each cell's share of true pixels: a quarter of the work.
    cell = truth.shape[-1] // logits.shape[-1]
    hits, weights = (_cell_sums(plane, cell) for plane in (truth * weights, weights))
    truth = hits / weights.clamp(min=1e-6)
    loss = F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
    loss = loss / weights.sum().clamp(min=1)
    if dice:
        found = logits.sigmoid() * weights
        loss = loss + _dice((found * truth).sum(), found.sum(), hits.sum())
    return loss


def _cell_sums(plane: Tensor, cell: int) -> Tensor:
    if cell == 1:
        return plane
    rows = plane[:, ::2] + plane[:, 1::2]
    return rows[..., ::2] + rows[..., 1::2]


def _classes(logits: Tensor, target: Tensor, dice: bool) -> Tensor:
    labelled = target != UNLABELLED
    logs = logits.log_softmax(1)
    index = (target * labelled).long()
    right = logs.gather(1, index[:, None])[:, 0]
    loss = -(right * labelled).sum() / labelled.sum().clamp(min=1)
    if dice:
        zeros = logits.new_zeros(len(logits), logits.shape[1], logits.shape[2])
        # Summed row by row first: a GPU is slow when every pixel adds to the same few numbers.
        hits, true = (
            zeros.mT.scatter_add(2, index, each).sum((0, 1))
            for each in (right.exp() * labelled, labelled.float())
        )
        found = (logs.exp() * labelled[:, None]).sum((0, 2, 3))
        present = true > 0
        loss = loss + (_dice(hits, found, true) * present).sum() / present.sum().clamp(min=1)
    return loss


def _dice(hits: Tensor, found: Tensor, true: Tensor) -> Tensor:
    return 1 - (2 * hits + 1) / (found + true + 1)


def _guessed_height(guess: Tensor, batch: dict[str, Tensor]) -> Tensor:
    withheld = (batch["height"] < 0) & (batch["true_height"] >= 0)
    truth = normalise_height(batch["true_height"])
    errors = F.smooth_l1_loss(enlarge(guess, truth), truth, reduction="none")
    return (errors * withheld).sum() / withheld.sum().clamp(min=1)
