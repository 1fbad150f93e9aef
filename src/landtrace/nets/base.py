"""What every network has in common, so that one trainer, exporter and predictor serve them all."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

_IMAGENET_MEAN = 114.5
_IMAGENET_SPREAD = 57.6


@dataclass(frozen=True)
class Ports:
    """What goes into a network and what comes out."""

    bands: int
    outputs: int
    height: bool = False
    two_dates: bool = False


class Network(nn.Module):
    """Maps named inputs to logits.

    `image` and `before` are (N, bands, H, W) on a scale of 0 to 255. `height` is (N, 1, H, W) in
    metres above ground, and negative where it is unknown.
    """

    stride = 32
    """`logits` takes sizes that are multiples of this; `forward` takes any."""

    global_context = True
    """Whether a pixel's answer depends on the whole window, so that windows must be blended."""

    rates: ClassVar[dict[str, float]] = {}
    """Factors on the learning rate, for the parameters whose names start with each key."""

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """The prediction at the network's own resolution, which may be coarser than the input."""
        raise NotImplementedError

    def supervised_logits(self, **inputs: Tensor) -> list[Tensor]:
        """Every output that the loss applies to, the predicting one first."""
        return [self.logits(**inputs)]

    def forward(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits of the input's size."""
        rows, columns = image.shape[-2:]
        padding = (0, -columns % self.stride, 0, -rows % self.stride)
        given = {"image": image, "height": height, "before": before}
        padded = {
            name: F.pad(value, padding, mode="replicate")
            for name, value in given.items()
            if value is not None
        }
        return enlarge(self.logits(**padded), padded["image"])[..., :rows, :columns]


def normalise(image: Tensor) -> Tensor:
    """Bring 0..255 to the range that ImageNet encoders expect, alike for every band."""
    return (image - _IMAGENET_MEAN) / _IMAGENET_SPREAD


def enlarge(features: Tensor, like: Tensor) -> Tensor:
    """Resize bilinearly to the rows and columns of `like`."""
    return F.interpolate(features, size=like.shape[-2:], mode="bilinear", align_corners=False)
