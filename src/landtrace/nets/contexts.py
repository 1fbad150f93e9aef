"""The published context blocks that the MSFAFNet paper measures its GCAM against."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landtrace.nets.blocks import DilatedBranches, PoolingPyramid, conv_bn, conv_bn_relu


class NonLocal(nn.Module):
    """Every position attends to every other, or to a map pooled by `downsample` (Wang, 2018)."""

    def __init__(self, channels: int, downsample: int = 1) -> None:
        super().__init__()
        self.downsample = downsample
        self.query = nn.Conv2d(channels, channels // 2, 1)
        # A bias on the keys cancels in the softmax, and one on the values in the batch norm.
        self.key = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.value = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.restore = conv_bn(channels // 2, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """The features plus what each position gathered."""
        sources = F.max_pool2d(features, self.downsample, ceil_mode=True)
        query, key, value = (
            part.flatten(2).transpose(1, 2).unsqueeze(1)
            for part in (self.query(features), self.key(sources), self.value(sources))
        )
        gathered = F.scaled_dot_product_attention(query, key, value).squeeze(1).transpose(1, 2)
        return features + self.restore(gathered.reshape(*gathered.shape[:2], *features.shape[2:]))


class ASPP(nn.Module):
    """DeepLab's dilated branches and image-level average, at its rates for stride 8."""

    channels = 256

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = DilatedBranches(channels, (12, 24, 36), self.channels)
        self.whole = nn.Conv2d(channels, self.channels, 1)
        self.project = conv_bn_relu(self.branches.channels + self.channels, self.channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """The projected branches, `channels` wide."""
        whole = self.whole(features.mean((2, 3), keepdim=True)).relu()
        spread = whole.expand(-1, -1, *features.shape[-2:])
        return self.project(torch.cat([self.branches(features), spread], dim=1))


class PPM(nn.Sequential):
    """PSPNet's pooling pyramid and the 3x3 convolution that merges it."""

    channels = 512

    def __init__(self, channels: int) -> None:
        pyramid = PoolingPyramid(channels, (1, 2, 3, 6))
        super().__init__(pyramid, conv_bn_relu(pyramid.channels, self.channels))
