"""`compact`, the network for CPUs: a MobileNetV4 encoder and a decoder of dense convolutions.

In INT8 a dense 3x3 convolution runs near the processor's peak, while a depthwise one waits for
memory. So the decoder is dense and narrow, and does no work above a quarter of the resolution.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landtrace.errors import InputError
from landtrace.nets.base import Network, Ports
from landtrace.nets.blocks import conv_bn, conv_bn_relu, normalise_height
from landtrace.nets.encoders import Encoder
from landtrace.nets.msfafnet import GCAM, HeightGate

_ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
_CHANNELS = (32, 64, 96, 128)  # at strides 4, 8, 16 and 32
_BLOCKS = (1, 1, 2)
_LARGEST_GAIN = 2.0
# Three neighbours in a bilinearly doubled row, as shares of three in the row itself.
_DOUBLING = ((0.75, 0.25, 0), (0.25, 0.75, 0), (0, 0.75, 0.25))


class MobileNet(Encoder):
    """MobileNetV4's levels at strides 4 to 32."""

    def __init__(self, bands: int) -> None:
        super().__init__(_ENCODER, bands, out_indices=(1, 2, 3, 4))
        del self.body.blocks[-1]  # 960 channels that only a classifier needs

    @torch.no_grad()
    def load_pretrained(self, local_file: Path | None) -> None:
        """Take ImageNet's weights, and limit what each block adds to its level.

        ImageNet leaves some channels at stride 16 forty times as strong as the rest. They would
        drown what the decoder adds to them, and leave the rest only a few of INT8's steps.
        """
        super().load_pretrained(local_file)
        for name, norm in self.body.named_modules():
            if name.endswith("pw_proj.bn"):
                norm.weight.clamp_(-_LARGEST_GAIN, _LARGEST_GAIN)
                norm.bias.zero_()


class Residual(nn.Module):
    """Two 3x3 convolutions around a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_bn_relu(channels, channels), conv_bn(channels, channels))
        nn.init.constant_(self.body.get_parameter("1.1.weight"), 0.3)

    def forward(self, features: Tensor) -> Tensor:
        """The refined features."""
        return (features + self.body(features)).relu()


class Decoder(nn.Module):
    """Adds each level to the next finer one, which is half its stride, and refines the sum."""

    def __init__(self, channels: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(conv_bn(wide, thin, 1) for thin, wide in pairwise(channels))
        self.refine = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(count)))
            for width, count in zip(channels, blocks, strict=False)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Features like the first and finest of `levels`."""
        features = levels[-1]
        for index in reversed(range(len(self.narrow))):
            coarse = F.interpolate(self.narrow[index](features), scale_factor=2.0, mode="nearest")
            features = self.refine[index](levels[index] + coarse)
        return features


def doubling_head(channels: int, outputs: int) -> nn.Sequential:
    """A classifier that gives 2x2 answers for each position."""
    return nn.Sequential(nn.Conv2d(channels, 4 * outputs, 3, padding=1), nn.PixelShuffle(2))


class HeightBranch(nn.Module):
    """A light encoder of height that gates the image's features, as in MSFAFNet, and joins them."""

    def __init__(self, magnify: int) -> None:
        super().__init__()
        widths = (16, 16, 32, 48)
        # A shorter stride does for enlarging the heights, which would cost more than the branch.
        self.stem = conv_bn_relu(2, widths[0], stride=2 // magnify)
        self.stages = nn.ModuleList(conv_bn_relu(*pair, stride=2) for pair in pairwise(widths))
        pairs = list(zip(_CHANNELS, widths[1:], strict=False))
        # The finest level has no gate: one there would cost as much as all the rest of the branch.
        self.gates = nn.ModuleList(HeightGate(image, own, hidden=16) for image, own in pairs[1:])
        self.joins = nn.ModuleList(conv_bn(own, image, 1) for image, own in pairs)

    def forward(self, levels: list[Tensor], height: Tensor) -> list[Tensor]:
        """The image's levels, fused with two channels: the height, and whether it is known."""
        features = self.stem(height)
        fused = list(levels)
        for index, (stage, join) in enumerate(zip(self.stages, self.joins, strict=True)):
            features = stage(features)
            gated = self.gates[index - 1](levels[index], features) if index else levels[index]
            fused[index] = gated + join(features)
        return fused


class Compact(Network):
    """One date with or without height, or two dates through one encoder.

    `context` adds MSFAFNet's global context. `magnify` enlarges the input first, for objects of a
    few pixels. `learn_height` also learns to guess the height wherever it is withheld.
    """

    def __init__(
        self,
        ports: Ports,
        *,
        context: bool = False,
        magnify: Literal[1, 2] = 1,
        learn_height: bool = False,
    ) -> None:
        super().__init__()
        if learn_height and not ports.height:
            raise InputError("The option learn_height needs heights. Give --ndsm or --dsm.")
        self.global_context = context
        self.magnify = magnify
        self.encoder = MobileNet(ports.bands)
        self.heights = HeightBranch(magnify) if ports.height else None
        self.compare = (
            nn.ModuleList(conv_bn_relu(2 * width, width, 1) for width in _CHANNELS)
            if ports.two_dates
            else None
        )
        self.context = GCAM(_CHANNELS[-1], reduction=4) if context else nn.Identity()
        self.decoder = Decoder(_CHANNELS, _BLOCKS)
        self.head = doubling_head(_CHANNELS[0], ports.outputs)
        self.height_head = doubling_head(_CHANNELS[0], 1) if learn_height else None

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at stride 2, or at stride 1 when magnifying."""
        return self.head(self._features(image, height, before))

    def supervised_logits(self, **inputs: Tensor) -> list[Tensor]:
        """The logits; with `learn_height`, the guessed height is one more channel."""
        features = self._features(**inputs)
        heads = [self.head] if self.height_head is None else [self.head, self.height_head]
        return [torch.cat([head(features) for head in heads], dim=1)]

    def _features(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        levels = self._encode(image) if before is None else self._compare(image, before)
        if self.heights is not None:
            assert height is not None
            channels = torch.cat([normalise_height(height), (height + 1).clamp(0, 1)], dim=1)
            levels = self.heights(levels, channels)
        return self.decoder([*levels[:-1], self.context(levels[-1])])

    def _encode(self, image: Tensor) -> list[Tensor]:
        # No normalising: the first batch norm does it, and INT8 then takes the bytes as they are.
        body = self.encoder.body
        features = body.act1(body.bn1(self._stem(image)))
        levels = []
        for stage in body.blocks:
            features = stage(features)
            levels.append(features)
        return levels

    def _compare(self, after: Tensor, before: Tensor) -> list[Tensor]:
        assert self.compare is not None
        if self.training:  # one batch, so that both dates share the batch norms' statistics
            pairs = [level.chunk(2) for level in self._encode(torch.cat([after, before]))]
        else:
            pairs = list(zip(self._encode(after), self._encode(before), strict=True))
        return [
            merge(torch.cat([(one - other).abs(), one + other], dim=1))
            for merge, (one, other) in zip(self.compare, pairs, strict=True)
        ]

    def _stem(self, image: Tensor) -> Tensor:
        stem = self.encoder.body.conv_stem
        if self.magnify == 1:
            return stem(image)
        # Doubling the image and then striding by two is one convolution of the image as it is.
        taps = stem.weight.new_tensor(_DOUBLING)
        kernel = taps.T @ stem.weight @ taps
        if torch.jit.is_tracing():  # INT8 needs a graph that holds the kernel, not its making
            kernel = torch.tensor(kernel.tolist())
        return F.conv2d(image, kernel, padding=1)
