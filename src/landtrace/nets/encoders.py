"""Encoders from timm, and the one place where their pretrained weights are fetched."""

from pathlib import Path
from typing import Any, Literal

import huggingface_hub as hub
import timm
from torch import Tensor, nn

from landtrace.errors import InputError

Depth = Literal[18, 34, 50, 101]

_RESNETS = {
    18: "resnet18.a1_in1k",
    34: "resnet34.a1_in1k",
    50: "resnet50.a1_in1k",
    101: "resnet101.tv_in1k",  # the classic ImageNet weights, which the papers' recipes assume
}
_HUB_FILE = "model.safetensors"


class WeightsUnavailable(Exception):
    """The hub cannot be reached, or does not give out these weights."""


class Encoder(nn.Module):
    """A timm network that gives its feature maps, finest first. Building it downloads nothing."""

    def __init__(self, name: str, bands: int, **timm_options: Any) -> None:
        super().__init__()
        self.name = name
        self.bands = bands
        body: Any = timm.create_model(name, features_only=True, in_chans=bands, **timm_options)
        self.body = body
        self.channels: list[int] = body.feature_info.channels()

    def forward(self, image: Tensor) -> list[Tensor]:
        """One feature map for each entry of `channels`."""
        return list(self.body(image))

    def load_pretrained(self, local_file: Path | None) -> None:
        """Take the weights of `local_file`, or else the hub's. Parts removed since are skipped."""
        file = local_file or download(f"timm/{self.name}")
        weights = read_weights(file)
        first = self.body.pretrained_cfg["first_conv"] + ".weight"
        if first in weights and weights[first].shape[1] == 3:
            weights[first] = timm.models.adapt_input_conv(self.bands, weights[first])
        self._refuse_deeper(weights, file)
        fill(self.body, weights, f"{file} does not hold the weights of {self.name}")

    def _refuse_deeper(self, weights: dict[str, Tensor], file: Path) -> None:
        # A ResNet-101 file has every tensor of a ResNet-50, in the same shape, and would load.
        own = self.body.state_dict()
        if any(key.startswith("layer") and key not in own for key in weights):
            raise InputError(
                f"{file} holds a deeper network than {self.name}. "
                "Give that network's weights, or set --option depth to match the file."
            )


def resnet(depth: Depth, bands: int, output_stride: int = 32) -> Encoder:
    """A ResNet whose stages past `output_stride` are dilated instead of strided."""
    return Encoder(_RESNETS[depth], bands, output_stride=output_stride, zero_init_last=False)


def load_pretrained(network: nn.Module, local_file: Path | None = None) -> list[str]:
    """Fill every encoder of `network`, and return the names of those the hub could not give.

    A `local_file` replaces the hub; one that does not fit raises `InputError`.
    """
    unavailable: list[str] = []
    for encoder in network.modules():
        if isinstance(encoder, Encoder) and encoder.name not in unavailable:
            try:
                encoder.load_pretrained(local_file)
            except WeightsUnavailable:
                unavailable.append(encoder.name)
    return unavailable


def download(repository: str) -> Path:
    """The safetensors file of a hub repository. A cached copy is used without any connection."""
    cached = hub.try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # One request first: the download itself retries for a long time when offline.
        address = hub.hf_hub_url(repository, _HUB_FILE)
        hub.get_hf_file_metadata(address, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # the hub's HTTP library, and so its errors, differ by version
        raise WeightsUnavailable(repository) from error


def read_weights(file: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file, read without running any code in it."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give a .safetensors or .pth file of weights.")
    try:
        weights = timm.models.load_state_dict(str(file), weights_only=True)
    except Exception as error:  # unpickling a foreign file can fail in any way
        raise InputError(
            f"{file} cannot be read as plain weights. Give a .safetensors file, or a .pth file "
            "that holds a state dict and no other objects."
        ) from error
    return {key: value for key, value in weights.items() if isinstance(value, Tensor)}


def fill(module: nn.Module, weights: dict[str, Tensor], complaint: str) -> None:
    """Load every tensor that `module` has, or raise `InputError` starting with `complaint`."""
    for key, own in module.state_dict().items():
        fits = key in weights and weights[key].shape == own.shape
        if not fits and not key.endswith("num_batches_tracked"):
            raise InputError(
                f"{complaint}: {key} is missing or has another shape. "
                "Give that network's weights, or choose the encoder that matches the file."
            )
    module.load_state_dict(weights, strict=False)
