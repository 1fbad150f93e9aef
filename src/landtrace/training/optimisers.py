"""The optimiser that a recipe names, and its learning rate over a run."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from landtrace.nets.base import Network
from landtrace.training.hardware import has_bfloat16
from landtrace.training.recipes import Recipe

_WARM_UP = 0.03
_SETTLED = 0.9
_NARROWEST_ORTHOGONAL = 16
# Keller Jordan's quintic, which drives every singular value to about one in five steps.
_QUINTIC = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.AdamW):
    """AdamW, but groups marked `orthogonal` follow their momentum made orthogonal (Jordan, 2024).

    Every direction of a kernel then learns at one pace, which gets much further in a short run.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One update."""
        loss = closure() if closure else None
        for group in self.param_groups:
            if group["orthogonal"]:
                self._step_orthogonally(group)
        super().step()
        return loss

    @torch.no_grad()
    def _step_orthogonally(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            gradients = torch.stack([weight.grad for weight in weights])
            state = self.state[weights[0]]
            momentum = state.setdefault("momentum", torch.zeros_like(gradients))
            state.setdefault("step", torch.zeros(()))  # AdamW expects one when it resumes
            momentum.lerp_(gradients, 0.05)
            direction = orthogonalise(gradients.lerp_(momentum, 0.95).flatten(2))
            size = 0.2 * math.sqrt(max(direction.shape[1:]))  # as large as AdamW's steps
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            for weight, change in zip(weights, direction.reshape(gradients.shape), strict=True):
                weight.add_(change, alpha=-group["lr"] * size)
                weight.grad = None  # so that AdamW passes it over


def orthogonalise(matrices: Tensor) -> Tensor:
    """Roughly the nearest orthogonal matrix to each of a stack."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x


def make_optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    """The recipe's optimiser. Each group's `peak` is its highest learning rate."""
    groups = defaultdict(list)
    for name, weight in network.named_parameters():
        factor = next((f for start, f in network.rates.items() if name.startswith(start)), 1)
        spared = recipe.optimiser in ("adamw", "muon") and weight.ndim == 1
        wide = weight.ndim == 4 and min(weight.shape[:2]) >= _NARROWEST_ORTHOGONAL
        groups[factor, spared, wide and "head" not in name].append(weight)
    options = [
        {
            "params": weights,
            "peak": recipe.learning_rate * factor,
            "weight_decay": 0 if spared else recipe.weight_decay,
            "orthogonal": orthogonal,
        }
        for (factor, spared, orthogonal), weights in groups.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(options, momentum=recipe.momentum)
    betas = recipe.momentum, 0.999
    if recipe.optimiser == "muon":  # not fused, which in float16 would get scaled gradients
        return Muon(options, betas=betas, foreach=True)
    kind = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return kind(options, betas=betas, fused=True)


def rate_factor(recipe: Recipe, done: float) -> float:
    """The share of the learning rate in force when `done` (0 to 1) of the run is over."""
    if recipe.schedule == "poly":
        return (1 - done) ** recipe.poly_power
    if recipe.schedule == "halve":
        return 0.5 ** int(done * (recipe.epochs or 1) / recipe.halve_epochs)
    return min(1, 0.05 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def norm_momentum(steps: int, done: float) -> float:
    """The weight of one batch in batch norm's statistics: less as the weights come to rest.

    The last ten batches may all come from the few examples that are in memory, and be unlike the
    rest. So the statistics are a mean over the end of the run, or its last hundred batches or so.
    """
    since_settled = steps * (1 - _SETTLED / done) if done > _SETTLED else 0
    return 1 / min(10 + since_settled, 100)
