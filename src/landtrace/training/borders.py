"""Keeps a network from counting on the border of its crop."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from landtrace.model.card import ModelCard

_COARSE_STRIDE = 32  # Hiding them at 16 as well would treble the cost.


class HiddenBorders(TorchFunctionMode):
    """Inside it, every other crop goes on past its border in the coarsest level.

    There, each place in a crop is within reach of the zeros around it. A network that has seen
    nothing else can take the middle of a wide field, with no zeros in reach, for anything.
    """

    def __init__(self, card: ModelCard, crops: int) -> None:
        super().__init__()
        self.crops = crops
        self.coarse_side = card.window * card.options.get("magnify", 1) // _COARSE_STRIDE

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:
            features, kernel, bias, stride, (reach, _), *rest = args
            if 0 < reach < features.shape[-1] <= self.coarse_side:
                padded = F.pad(features, (reach,) * 4, "reflect")
                # Two dates come as one batch, and a crop's two are to be treated alike.
                hidden = torch.arange(len(features), device=features.device) % self.crops % 2
                inside = F.pad(features.new_ones(features.shape[-2:]), (reach,) * 4)
                kept = inside.maximum(hidden[:, None, None, None].to(inside))
                return func(padded * kept, kernel, bias, stride, (0, 0), *rest)
        return func(*args, **(kwargs or {}))
