"""A large, slow network for `compact` to learn from: DINOv2 for meaning, a ResNet for outlines."""

from pathlib import Path
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Tensor, nn

from landtrace.nets.base import Network, Ports, enlarge, normalise
from landtrace.nets.blocks import conv_bn, require
from landtrace.nets.compact import Decoder, doubling_head
from landtrace.nets.encoders import Encoder, download, fill, read_weights, resnet

Size = Literal["small", "base"]

_PATCH = 14
_TOKENS_PER_STRIDE = 3  # a token for every 10.7 px: a small house is then more than one
_LAYERS = (2, 5, 8, 11)
_RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}


class Dino(Encoder):
    """DINOv2, giving the tokens of four of its layers as maps."""

    def __init__(self, size: Size, bands: int) -> None:
        options = {"out_indices": _LAYERS, "dynamic_img_size": True, "drop_path_rate": 0.1}
        super().__init__(f"vit_{size}_patch14_dinov2", bands, **options)
        self.repository = f"facebook/dinov2-{size}"

    def forward(self, image: Tensor) -> list[Tensor]:
        """Four maps at stride 14. timm's own pass resizes the positions in a way ONNX lacks."""
        model = self.body.model
        patches = model.patch_embed(image)
        grid = [int(side) for side in patches.shape[1:3]]
        positions = resample_abs_pos_embed(model.pos_embed, grid, antialias=False)
        first = model.cls_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([first, patches.flatten(1, 2)], dim=1) + positions
        maps = []
        for index, block in enumerate(model.blocks):
            tokens = block(tokens)
            if index in _LAYERS:
                maps.append(model.norm(tokens)[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2))
        return maps

    def load_pretrained(self, local_file: Path | None) -> None:
        """Take its makers' weights, which are laid out for the transformers library."""
        file = download(self.repository)
        weights = {}
        for key, value in read_weights(file).items():
            for theirs, ours in _RENAMES.items():
                key = key.replace(theirs, ours)
            weights[key] = value
        for key in [key for key in weights if ".query." in key]:
            parts = [weights[key.replace("query", part)] for part in ("query", "key", "value")]
            weights[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
        first = "patch_embed.proj.weight"
        weights[first] = adapt_input_conv(self.bands, weights[first])
        fill(self.body.model, weights, f"{file} does not hold the weights of {self.repository}")


class Teacher(Network):
    """The transformer's tokens join a ResNet-18's coarser levels, before a wide decoder."""

    # The earlier a layer, the more of its pretraining it keeps, which is what carries elsewhere.
    rates: ClassVar[dict[str, float]] = {
        **{f"dino.body.model.blocks.{n}.": 0.06 * 0.85 ** (11 - n) for n in range(12)},
        "dino.": 0.01,
        "detail.": 0.5,
    }

    def __init__(self, ports: Ports, *, size: Size = "small") -> None:
        super().__init__()
        require("teacher", ports, height=False, two_dates=False)
        self.dino = Dino(size, ports.bands)
        self.detail = resnet(18, ports.bands)
        channels = self.detail.channels[1:]
        self.joins = nn.ModuleList(conv_bn(sum(self.dino.channels), c, 1) for c in channels[1:])
        self.decoder = Decoder(channels, (2, 2, 1))
        self.head = doubling_head(channels[0], ports.outputs)

    def logits(
        self, image: Tensor, height: Tensor | None = None, before: Tensor | None = None
    ) -> Tensor:
        """Logits at stride 2."""
        image = normalise(image)
        size = [int(side) // self.stride * _TOKENS_PER_STRIDE * _PATCH for side in image.shape[-2:]]
        tokens = torch.cat(self.dino(F.interpolate(image, size=size, mode="bilinear")), dim=1)
        fine, *coarse = self.detail(image)[1:]
        joined = [
            level + enlarge(join(tokens), level)
            for level, join in zip(coarse, self.joins, strict=True)
        ]
        return self.head(self.decoder([fine, *joined]))
