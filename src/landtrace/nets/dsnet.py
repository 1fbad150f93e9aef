"""DSNet: change between two dates, by a deeply supervised UNet++ of MultiRes blocks.

X(i, 0) is the difference between the dates at level i, and every later node is
X(i, j) = block([X(i, 0), ..., X(i, j - 1), up(X(i + 1, j - 1))]).
The last node of each of the four upper levels gives F1..F4 at full size; their concatenation is
Fc, and F = NAM(Fc).
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landtrace.errors import InputError
from landtrace.nets.base import Network, Ports, normalise
from landtrace.nets.blocks import conv_bn, conv_bn_relu, deconv_bn_relu, require

WIDTHS = (32, 64, 128, 256, 512)
SIDE_WIDTH = 32

Block = Callable[[int, int], nn.Module]
Heads = Literal["F1", "Fc", "F", "all"]


class MultiRes(nn.Module):
    """Three ever wider convolutions in series, which see 3, 5 and 7 pixels, plus a shortcut."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        first, second, third = outputs // 4, outputs // 2, outputs
        self.square = conv_bn_relu(inputs, first)
        self.asymmetric = nn.Sequential(
            conv_bn_relu(first, second, (1, 3)), conv_bn_relu(second, second, (3, 1))
        )
        self.separable = nn.Sequential(
            nn.Conv2d(second, second, 3, padding=1, groups=second, bias=False),
            conv_bn_relu(second, third, 1),
        )
        self.adjust = conv_bn(first + second + third, outputs, 1)
        self.shortcut = conv_bn(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Features of the same size, `outputs` wide."""
        near = self.square(features)
        middle = self.asymmetric(near)
        far = self.separable(middle)
        return F.relu(self.adjust(torch.cat([near, middle, far], dim=1)) + self.shortcut(features))


def plain_block(inputs: int, outputs: int) -> nn.Module:
    """UNet++'s own block: two 3x3 convolutions."""
    return nn.Sequential(conv_bn_relu(inputs, outputs), conv_bn_relu(outputs, outputs))


class NAM(nn.Module):
    """Normalisation-based attention: a channel counts by its share of the batch norm's scales."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)

    def shares(self) -> Tensor:
        """Each channel's weight. They sum to one."""
        scales = self.norm.weight.abs()
        return scales / scales.sum()

    def forward(self, features: Tensor) -> Tensor:
        """The features, each scaled by 0 to 1."""
        shares = self.shares().to(features.dtype)  # mixing types would double a step's time
        return features * torch.sigmoid(self.norm(features) * shares[:, None, None])


class SiameseUNetPlusPlus(nn.Module):
    """The weight-shared encoder and the nested nodes."""

    def __init__(self, bands: int, block: Block) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(block, (bands, *WIDTHS[:-1]), WIDTHS, strict=True))
        self.nodes = nn.ModuleDict()
        self.ups = nn.ModuleDict()
        for i, (width, below) in enumerate(pairwise(WIDTHS)):
            for j in range(1, len(WIDTHS) - i):
                self.ups[f"{i}_{j}"] = nn.ConvTranspose2d(below, below, 2, 2, bias=False)
                self.nodes[f"{i}_{j}"] = block(j * width + below, width)

    def forward(self, before: Tensor, after: Tensor) -> list[Tensor]:
        """X(0, 4), X(1, 3), X(2, 2) and X(3, 1)."""
        x = [[difference] for difference in self._differences(before, after)]
        for j in range(1, len(WIDTHS)):
            for i in range(len(WIDTHS) - j):
                below = self.ups[f"{i}_{j}"](x[i + 1][j - 1])
                x[i].append(self.nodes[f"{i}_{j}"](torch.cat([*x[i], below], dim=1)))
        return [level[-1] for level in x[:-1]]

    def _differences(self, before: Tensor, after: Tensor) -> list[Tensor]:
        # One batch, so that batch norm treats both dates alike in training, as it does later.
        both = torch.cat([before, after])
        differences = []
        for level, block in enumerate(self.encoder):
            both = block(F.max_pool2d(both, 2) if level else both)
            earlier, later = both.chunk(2)
            differences.append((later - earlier).abs())
        return differences


class DSNet(Network):
    """`heads` names the maps that are trained; with "all", F is the one that predicts.

    Without `supervision` there are no side outputs, fusion or NAM: X(0, 4) is classified.
    """

    stride = 16

    def __init__(
        self,
        ports: Ports,
        *,
        blocks: Literal["multires", "plain"] = "multires",
        supervision: bool = True,
        heads: Heads = "all",
    ) -> None:
        super().__init__()
        require("dsnet", ports, height=False, two_dates=True)
        if not supervision and heads != "all":
            raise InputError("dsnet has no heads without supervision. Give one of the two options.")
        block: Block = MultiRes if blocks == "multires" else plain_block
        self.trunk = SiameseUNetPlusPlus(ports.bands, block)
        if not supervision:
            self.sides = nn.ModuleList([nn.Identity()])
        else:
            self.sides = nn.ModuleList(_side(block, i) for i in range(1 if heads == "F1" else 4))
        fused = SIDE_WIDTH * len(self.sides)
        self.nam = NAM(fused) if supervision and heads in ("F", "all") else nn.Identity()
        self.classifier = nn.Conv2d(fused, ports.outputs, 1)
        self.side_classifiers = nn.ModuleList(
            nn.Conv2d(SIDE_WIDTH, ports.outputs, 1)
            for _ in range(4 if supervision and heads == "all" else 0)
        )

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """The predicting head's logits, at the input's size."""
        return self._predict(self._side_features(image, before))

    def supervised_logits(self, **inputs: Tensor) -> list[Tensor]:
        """The predicting head's logits, then those of F1..F4 when they are trained too."""
        sides = self._side_features(inputs["image"], inputs["before"])
        extra = [classify(sides[i]) for i, classify in enumerate(self.side_classifiers)]
        return [self._predict(sides), *extra]

    def _side_features(self, image: Tensor, before: Tensor | None) -> list[Tensor]:
        assert before is not None
        nodes = self.trunk(normalise(before), normalise(image))
        return [side(nodes[i]) for i, side in enumerate(self.sides)]

    def _predict(self, sides: list[Tensor]) -> Tensor:
        return self.classifier(self.nam(torch.cat(sides, dim=1)))


def _side(block: Block, level: int) -> nn.Module:
    width = WIDTHS[level]
    return nn.Sequential(block(width, width), deconv_bn_relu(width, SIDE_WIDTH, 2**level))
