"""MSFAFNet: land cover from image and height. EUSA is its half for imagery alone.

image  -> dilated ResNet -+
                          +-> MAB -> GCAM -> classifier
height -> dilated ResNet -+
"""

from typing import Literal

import torch
from timm.layers import SqueezeExcite
from torch import Tensor, nn

from landtrace.nets.base import Network, Ports, normalise
from landtrace.nets.blocks import conv_bn, normalise_height, require
from landtrace.nets.contexts import ASPP, PPM, NonLocal
from landtrace.nets.encoders import Depth, resnet

Fusion = Literal["add", "concat", "mab"]
Context = Literal["none", "se", "nonlocal", "nonlocal2", "aspp", "ppm", "gcam"]


class HeightGate(nn.Module):
    """MAB's gate: both modalities decide how much of each *image* feature passes."""

    def __init__(self, channels: int, height_channels: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels + height_channels, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 3, padding=1),
            nn.Sigmoid(),
        )

    def forward(self, image: Tensor, height: Tensor) -> Tensor:
        """The image features, each scaled by 0 to 1."""
        return image * self.gate(torch.cat([image, height], dim=1))


class MAB(nn.Module):
    """The modality adaptation fusion block: the gate, a 3x3 convolution and batch norm."""

    def __init__(self, channels: int, height_channels: int, hidden: int) -> None:
        super().__init__()
        self.gate = HeightGate(channels, height_channels, hidden)
        self.mix = conv_bn(channels, channels)

    def forward(self, image: Tensor, height: Tensor) -> Tensor:
        """The fused features, as wide as the image's."""
        return self.mix(self.gate(image, height))


class GCAM(nn.Module):
    """The global context aggregation module: one attention map decides a gain for each channel."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = channels // reduction
        self.attention = nn.Conv2d(channels, 1, 1, bias=False)  # a bias cancels in the softmax
        self.gains = nn.Sequential(
            nn.Linear(channels, hidden),  # a 1x1 convolution of a single position
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, channels),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        """The features, scaled alike at every position."""
        weights = self.attention(features).flatten(2).softmax(dim=2)
        context = (weights @ features.flatten(2).transpose(1, 2)).squeeze(1)
        return features * self.gains(context)[:, :, None, None]


def context_block(context: Context, channels: int) -> tuple[nn.Module, int]:
    """The named block for features of this width, and the width that it gives."""
    match context:
        case "none":
            return nn.Identity(), channels
        case "se":
            return SqueezeExcite(channels, rd_ratio=1 / 16), channels
        case "nonlocal":
            return NonLocal(channels), channels
        case "nonlocal2":
            return NonLocal(channels, downsample=2), channels
        case "aspp":
            return ASPP(channels), ASPP.channels
        case "ppm":
            return PPM(channels), PPM.channels
        case "gcam":
            return GCAM(channels), channels


class MSFAFNet(Network):
    """Two dilated ResNets with separate weights, a fusion, a context block and a classifier."""

    stride = 8

    def __init__(
        self, ports: Ports, *, depth: Depth = 101, fusion: Fusion = "mab", context: Context = "gcam"
    ) -> None:
        super().__init__()
        require("msfafnet", ports, height=True, two_dates=False)
        self.image_encoder = resnet(depth, ports.bands, self.stride)
        self.height_encoder = resnet(depth, 1, self.stride)
        channels = self.image_encoder.channels[-1]
        self.fusion = fusion
        if fusion == "mab":
            self.mab = MAB(channels, channels, hidden=channels // 8)
        self.context, width = context_block(context, channels * (2 if fusion == "concat" else 1))
        self.classifier = nn.Conv2d(width, ports.outputs, 1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at stride 8."""
        return self.classifier(self.context(self._fuse(*self.encode(image, height))))

    def encode(self, image: Tensor, height: Tensor | None) -> tuple[Tensor, Tensor]:
        """The deepest features of the image and of the height."""
        assert height is not None
        return (
            self.image_encoder(normalise(image))[-1],
            self.height_encoder(normalise_height(height))[-1],
        )

    def _fuse(self, image: Tensor, height: Tensor) -> Tensor:
        match self.fusion:
            case "add":
                return image + height
            case "concat":
                return torch.cat([image, height], dim=1)
            case "mab":
                return self.mab(image, height)


class EUSA(Network):
    """One dilated ResNet, a context block and a classifier."""

    stride = 8

    def __init__(self, ports: Ports, *, depth: Depth = 101, context: Context = "gcam") -> None:
        super().__init__()
        require("eusa", ports, height=False, two_dates=False)
        self.encoder = resnet(depth, ports.bands, self.stride)
        self.context, width = context_block(context, self.encoder.channels[-1])
        self.classifier = nn.Conv2d(width, ports.outputs, 1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at stride 8."""
        return self.classifier(self.context(self.encoder(normalise(image))[-1]))
