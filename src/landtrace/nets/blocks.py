"""Layers and checks that several networks share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from landtrace.errors import InputError
from landtrace.nets.base import Ports, enlarge


def require(architecture: str, ports: Ports, *, height: bool, two_dates: bool) -> None:
    """Raise `InputError` unless `ports` has exactly the inputs that the architecture reads."""
    if two_dates and not ports.two_dates:
        fault = "compares two dates. Use it with `train change`, or choose another --arch"
    elif ports.two_dates and not two_dates:
        fault = "reads one date. For change, choose --arch dsnet or compact"
    elif height and not ports.height:
        fault = "needs heights. Give --ndsm or --dsm, or choose --arch eusa for imagery alone"
    elif ports.height and not height:
        fault = "reads no heights. Leave them out, or choose an --arch that does, such as compact"
    else:
        return
    raise InputError(f"The architecture {architecture} {fault}.")


def normalise_height(height: Tensor) -> Tensor:
    """Metres on a scale that is fine near the ground and keeps towers in range; unknown is < 0."""
    return torch.asinh(height.clamp(min=-1))


def conv_bn(
    inputs: int,
    outputs: int,
    kernel: int | tuple[int, int] = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> nn.Sequential:
    """A convolution that keeps the size (or divides it by `stride`), then batch norm."""
    rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = (dilation * (rows // 2), dilation * (columns // 2))
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def conv_bn_relu(
    inputs: int, outputs: int, kernel: int | tuple[int, int] = 3, **options: int
) -> nn.Sequential:
    """`conv_bn`, then ReLU."""
    return conv_bn(inputs, outputs, kernel, **options).append(nn.ReLU(inplace=True))


def deconv_bn_relu(inputs: int, outputs: int, factor: int = 2) -> nn.Sequential:
    """A transposed convolution that enlarges by `factor`, then batch norm and ReLU."""
    return nn.Sequential(
        nn.ConvTranspose2d(inputs, outputs, factor, factor, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def deconv_decoder(channels: int, stride: int) -> tuple[nn.Sequential, int]:
    """Layers that bring features at `stride` back to the input's size, and their final width."""
    width = 256
    layers = nn.Sequential(conv_bn_relu(channels, width, 1))
    for remaining in reversed(range(stride.bit_length() - 1)):
        narrower = min(width, 16 << remaining)
        layers.extend([deconv_bn_relu(width, narrower), conv_bn_relu(narrower, narrower)])
        width = narrower
    return layers, width


def pool_to(features: Tensor, bins: int) -> Tensor:
    """`adaptive_avg_pool2d` as two matrix products: ONNX has no pooling to uneven bins."""
    rows, columns = (
        features.new_tensor(_bin_weights(int(size), bins)) for size in features.shape[-2:]
    )
    return rows @ (features @ columns.T)


def _bin_weights(size: int, bins: int) -> np.ndarray:
    edges = np.arange(bins + 1)[:, None] * size / bins
    inside = (np.floor(edges[:-1]) <= np.arange(size)) & (np.arange(size) < np.ceil(edges[1:]))
    return inside / inside.sum(axis=1, keepdims=True)


class DilatedBranches(nn.Module):
    """A 1x1 convolution and one 3x3 for each rate, in parallel and concatenated."""

    def __init__(self, channels: int, rates: Sequence[int], width: int = 256) -> None:
        super().__init__()
        self.branches = nn.ModuleList([conv_bn_relu(channels, width, 1)])
        self.branches.extend(conv_bn_relu(channels, width, dilation=rate) for rate in rates)
        self.channels = width * len(self.branches)

    def forward(self, features: Tensor) -> Tensor:
        """The branches' outputs, `channels` wide."""
        return torch.cat([branch(features) for branch in self.branches], dim=1)


class PoolingPyramid(nn.Module):
    """Averages over N grids, each cut to 1/N of the channels, joined with the unpooled features."""

    def __init__(self, channels: int, grids: Sequence[int]) -> None:
        super().__init__()
        self.grids = grids
        width = channels // len(grids)
        # No batch norm: a 1x1 grid would give it one value per crop to take statistics from.
        self.cuts = nn.ModuleList(nn.Conv2d(channels, width, 1) for _ in grids)
        self.channels = channels + width * len(grids)

    def forward(self, features: Tensor) -> Tensor:
        """The features, followed by each grid's summary at their size."""
        levels = [
            enlarge(cut(pool_to(features, bins)).relu(), features)
            for cut, bins in zip(self.cuts, self.grids, strict=True)
        ]
        return torch.cat([features, *levels], dim=1)
