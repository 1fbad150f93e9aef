"""FC-EF, FC-Siam-conc and FC-Siam-diff (Daudt, 2018): the small U-Nets that DSNet compares with."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landtrace.nets.base import Network, Ports, normalise
from landtrace.nets.blocks import conv_bn_relu, require

# The widths of each level's convolutions: going down, and coming back up.
_DOWN = ((16, 16), (32, 32), (64, 64, 64), (128, 128, 128))
_UP = ((128, 128, 64), (64, 64, 32), (32, 16), (16,))


def _convs(*widths: int) -> nn.Sequential:
    return nn.Sequential(
        *(conv_bn_relu(*pair).append(nn.Dropout2d(0.2)) for pair in pairwise(widths))
    )


class _SmallUNet(Network):
    """The body of all three. They differ in what they encode and in what the skips carry."""

    stride = 16

    def __init__(self, name: str, ports: Ports, *, bands: int, maps_per_skip: int) -> None:
        super().__init__()
        require(name, ports, height=False, two_dates=True)
        widths = [level[-1] for level in _DOWN]
        self.encoder = nn.ModuleList(
            _convs(inputs, *level) for inputs, level in zip([bands, *widths], _DOWN, strict=False)
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1)
            for width in reversed(widths)
        )
        self.decoder = nn.ModuleList(
            _convs(width * (1 + maps_per_skip), *level)
            for width, level in zip(reversed(widths), _UP, strict=True)
        )
        self.classifier = nn.Conv2d(_UP[-1][-1], ports.outputs, 3, padding=1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at the input's size."""
        assert before is not None
        features = self._join(normalise(before), normalise(image))
        skips = []
        for level in self.encoder:
            features = level(features)
            skips.append(self._skip(features))
            features = F.max_pool2d(features, 2)
        features = features[-image.shape[0] :]  # a Siamese network decodes from the later date
        for up, level in zip(self.ups, self.decoder, strict=True):
            features = level(torch.cat([up(features), skips.pop()], dim=1))
        return self.classifier(features)

    def _join(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.cat([before, after])

    def _skip(self, features: Tensor) -> Tensor:
        return features


class FCEarlyFusion(_SmallUNet):
    """FC-EF: the two dates are stacked as bands."""

    def __init__(self, ports: Ports) -> None:
        super().__init__("fc-ef", ports, bands=2 * ports.bands, maps_per_skip=1)

    def _join(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.cat([before, after], dim=1)


class FCSiamConc(_SmallUNet):
    """FC-Siam-conc: a shared encoder, and skips that carry both dates."""

    def __init__(self, ports: Ports) -> None:
        super().__init__("fc-siam-conc", ports, bands=ports.bands, maps_per_skip=2)

    def _skip(self, features: Tensor) -> Tensor:
        return torch.cat(features.chunk(2), dim=1)


class FCSiamDiff(_SmallUNet):
    """FC-Siam-diff: a shared encoder, and skips that carry the absolute difference."""

    def __init__(self, ports: Ports) -> None:
        super().__init__("fc-siam-diff", ports, bands=ports.bands, maps_per_skip=1)

    def _skip(self, features: Tensor) -> Tensor:
        before, after = features.chunk(2)
        return (after - before).abs()
