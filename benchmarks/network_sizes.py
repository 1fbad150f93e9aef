"""Print the parameters and operations of every network and context block, as Markdown tables.

    python benchmarks/network_sizes.py

Operations are PyTorch's count for convolutions and matrix products, two for each multiply-add.
Nothing is computed: the tensors have shapes and no values.
"""

from typing import get_args

import torch
from torch.utils.flop_counter import FlopCounterMode

from landtrace.nets import build
from landtrace.nets.base import Ports
from landtrace.nets.msfafnet import Context, context_block

LAND = Ports(bands=3, outputs=6)
LAND_AND_HEIGHT = Ports(bands=3, outputs=6, height=True)
BUILDINGS = Ports(bands=3, outputs=2)
CHANGE = Ports(bands=3, outputs=1, two_dates=True)

NETWORKS = [
    ("msfafnet", {}, LAND_AND_HEIGHT, 512),
    ("msfafnet", {"fusion": "add"}, LAND_AND_HEIGHT, 512),
    ("msfafnet", {"fusion": "concat"}, LAND_AND_HEIGHT, 512),
    ("eusa", {}, LAND, 512),
    ("mdnnet", {}, BUILDINGS, 512),
    ("fcn", {}, BUILDINGS, 512),
    ("resnet-decoder", {}, BUILDINGS, 512),
    ("unet", {}, BUILDINGS, 512),
    ("dsnet", {}, CHANGE, 256),
    ("dsnet", {"blocks": "plain"}, CHANGE, 256),
    ("dsnet", {"supervision": False}, CHANGE, 256),
    ("dsnet", {"blocks": "plain", "supervision": False}, CHANGE, 256),
    ("fc-ef", {}, CHANGE, 256),
    ("fc-siam-conc", {}, CHANGE, 256),
    ("fc-siam-diff", {}, CHANGE, 256),
]


def size_and_cost(module: torch.nn.Module, *inputs: torch.Tensor | None) -> str:
    """Two table cells: millions of parameters, and billions of operations on `inputs`."""
    with FlopCounterMode(display=False) as counter:
        module.eval()(*inputs)
    parameters = sum(each.numel() for each in module.parameters())
    return f"{parameters / 1e6:.2f} | {counter.get_total_flops() / 1e9:.4g}"


def main() -> None:
    """Print both tables."""
    print("| Network | Window | Parameters (M) | Operations (G) |\n|---|---|---|---|")
    for name, options, ports, size in NETWORKS:
        image = torch.empty(1, ports.bands, size, size)
        height = torch.empty(1, 1, size, size) if ports.height else None
        before = image if ports.two_dates else None
        label = " ".join([name, *(f"{key}={value}".lower() for key, value in options.items())])
        cells = size_and_cost(build(name, ports, options), image, height, before)
        print(f"| `{label}` | {size} | {cells} |")

    print("\n| Context block on 1x2048x64x64 | Parameters (M) | Operations (G) |\n|---|---|---|")
    for name in get_args(Context):
        block, _ = context_block(name, 2048)
        print(f"| `{name}` | {size_and_cost(block, torch.empty(1, 2048, 64, 64))} |")


if __name__ == "__main__":
    with torch.device("meta"):
        main()
