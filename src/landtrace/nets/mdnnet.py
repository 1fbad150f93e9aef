"""MDNNet: buildings of many sizes.

image -> dilated ResNet -> dilated branches -> pooling pyramid -> decoder -> classifier
"""

from torch import Tensor, nn

from landtrace.nets.base import Network, Ports, normalise
from landtrace.nets.blocks import DilatedBranches, PoolingPyramid, deconv_decoder, require
from landtrace.nets.encoders import Depth, resnet

RATES = (6, 12, 18)
GRIDS = (1, 3, 6, 12)


class MDNNet(Network):
    """The paper's four parts in series; each option set to false leaves one out."""

    def __init__(
        self,
        ports: Ports,
        *,
        depth: Depth = 101,
        dilation: bool = True,
        branches: bool = True,
        pyramid: bool = True,
        decoder: bool = True,
    ) -> None:
        super().__init__()
        require("mdnnet", ports, height=False, two_dates=False)
        self.stride = 8 if dilation else 32
        self.encoder = resnet(depth, ports.bands, self.stride)
        channels = self.encoder.channels[-1]
        self.branches: nn.Module = nn.Identity()
        self.pyramid: nn.Module = nn.Identity()
        self.decoder: nn.Module = nn.Identity()
        if branches:
            self.branches = DilatedBranches(channels, RATES)
            channels = self.branches.channels
        if pyramid:
            self.pyramid = PoolingPyramid(channels, GRIDS)
            channels = self.pyramid.channels
        if decoder:
            self.decoder, channels = deconv_decoder(channels, self.stride)
        self.classifier = nn.Conv2d(channels, ports.outputs, 1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at the input's size, or at the encoder's stride when there is no decoder."""
        features = self.encoder(normalise(image))[-1]
        return self.classifier(self.decoder(self.pyramid(self.branches(features))))
