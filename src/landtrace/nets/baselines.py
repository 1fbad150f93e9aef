"""The one-date networks that the papers compare with, and the usual U-Net."""

import torch
from torch import Tensor, nn

from landtrace.nets.base import Network, Ports, normalise
from landtrace.nets.blocks import deconv_decoder, normalise_height, require
from landtrace.nets.encoders import Depth, resnet


class FCN(Network):
    """A dilated ResNet and a classifier."""

    stride = 8

    def __init__(self, ports: Ports, *, depth: Depth = 101) -> None:
        super().__init__()
        require("fcn", ports, height=False, two_dates=False)
        self.encoder = resnet(depth, ports.bands, self.stride)
        self.classifier = nn.Conv2d(self.encoder.channels[-1], ports.outputs, 1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at stride 8."""
        return self.classifier(self.encoder(normalise(image))[-1])


class ResNetDecoder(Network):
    """A plain ResNet, and transposed convolutions from stride 32 back to the input's size."""

    def __init__(self, ports: Ports, *, depth: Depth = 101) -> None:
        super().__init__()
        require("resnet-decoder", ports, height=False, two_dates=False)
        self.encoder = resnet(depth, ports.bands)
        self.decoder, width = deconv_decoder(self.encoder.channels[-1], self.stride)
        self.classifier = nn.Conv2d(width, ports.outputs, 1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at the input's size."""
        return self.classifier(self.decoder(self.encoder(normalise(image))[-1]))


class UNet(Network):
    """segmentation_models_pytorch's U-Net. A height or an earlier date enters as more bands."""

    def __init__(self, ports: Ports, *, depth: Depth = 34) -> None:
        # That library takes seconds to import, and no other network needs it.
        from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder

        super().__init__()
        bands = ports.bands * (2 if ports.two_dates else 1) + ports.height
        self.encoder = resnet(depth, bands)
        self.decoder = UnetDecoder([bands, *self.encoder.channels], (256, 128, 64, 32, 16))
        self.classifier = nn.Conv2d(16, ports.outputs, 3, padding=1)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at the input's size."""
        layers = [normalise(date) for date in (image, before) if date is not None]
        if height is not None:
            layers.append(normalise_height(height))
        stack = torch.cat(layers, dim=1)
        return self.classifier(self.decoder([stack, *self.encoder(stack)]))
