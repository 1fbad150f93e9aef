"""Fitting a run to the machine: number format, batch size, and batch norm across processes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import psutil
import torch
import torch.distributed.nn.functional as distributed
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from landtrace.errors import InputError
from landtrace.model.card import ModelCard
from landtrace.nets.base import Network

# With room for exporting and calibrating. PyTorch's CUDA build loads more, even with no GPU.
LIBRARIES_MB = 1150 if torch.version.cuda else 800
_PROBE_PX = 128


def choose_device(name: str, processes: int = 1) -> torch.device:
    """The first process's device: `auto` takes a GPU when there is one. Others take the next."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= count:
        raise InputError(
            f"--device {name} is not here: PyTorch sees {count} CUDA GPUs. "
            "Check the driver and that PyTorch is a CUDA build, or give --device cpu."
        )
    if device.type == "cuda" and processes > (most := count - (device.index or 0)):
        raise InputError(f"--devices {processes} needs a GPU for each. Give at most {most}.")
    return device


def precision(device: torch.device) -> Any:
    """Lightning's name for the fastest number format that the device has in hardware."""
    if has_bfloat16(device):
        return "bf16-mixed"
    return "16-mixed" if device.type == "cuda" else "32-true"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 itself."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def spare_memory_mb(device: torch.device) -> float:
    """What a run may plan to use when it is given no limit."""
    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
    return 0.7 * free / 1e6


def batch_memory_mb(network: Network, card: ModelCard, batch: int) -> dict[int, float]:
    """What fitting takes, for each size of equal parts of a batch. Batch norm needs two crops."""
    kept: dict[int, int] = {}
    weights = {each.data_ptr() for each in network.parameters()}

    def weigh(tensor: Tensor) -> Tensor:
        if tensor.data_ptr() not in weights:
            kept[tensor.data_ptr()] = tensor.numel() * tensor.element_size()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
        network.eval().supervised_logits(**blank_inputs(card, _PROBE_PX))
    crop_mb = sum(kept.values()) / 1e6 * (card.window / _PROBE_PX) ** 2
    optimiser_mb = 16 * sum(each.numel() for each in network.parameters()) / 1e6
    parts = [size for size in range(2, batch + 1) if batch % size == 0] or [1]
    return {size: size * crop_mb + optimiser_mb for size in parts}


def blank_inputs(card: ModelCard, side: int) -> dict[str, Tensor]:
    """One square of zeros for each of the card's inputs, to try a network on."""
    return {name: torch.zeros(1, channels, side, side) for name, channels in card.inputs.items()}


def to_tensors(
    planes: Mapping[str, np.ndarray | Tensor], device: torch.device
) -> dict[str, Tensor]:
    """Stacked planes on the device; those with channels as float (N, channels, rows, columns)."""
    tensors = {name: torch.as_tensor(plane).to(device) for name, plane in planes.items()}
    return {
        name: tensor.permute(0, 3, 1, 2).float() if tensor.ndim == 4 else tensor
        for name, tensor in tensors.items()
    }


class DepthwiseInFloat(TorchFunctionMode):
    """Inside it, wide or strided depthwise convolutions run in float on the CPU.

    oneDNN has no tuned bfloat16 gradients for them: they would take half of each step.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:
            features, kernel, _, stride, _, _, groups = args
            if groups > 1 and (kernel.shape[-1] > 3 or max(stride) > 1) and features.is_cpu:
                with torch.autocast("cpu", enabled=False):
                    return func(features.float(), *args[1:]).to(features.dtype)
        return func(*args, **(kwargs or {}))


class SharedBatchNorm(TorchFunctionMode):
    """Inside it, batch norm takes its statistics from every process's crops.

    PyTorch's own `SyncBatchNorm` refuses to run on CPUs.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return (_shared_batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))


def _shared_batch_norm(
    features: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not training:
        return F.batch_norm(features, running_mean, running_var, weight, bias, eps=eps)
    processes = torch.distributed.get_world_size()
    own_variance, own_mean = torch.var_mean(features.float(), (0, 2, 3), correction=0)
    moments = torch.stack([own_mean.double(), own_variance + own_mean.double() ** 2])
    mean, square = distributed.all_reduce(moments) / processes
    mean, variance = mean.float(), (square - mean**2).float()
    with torch.no_grad():
        values = processes * features[:, 0].numel()
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * values / (values - 1), momentum)
    scale = weight * (variance + eps).rsqrt()
    shift = bias - mean * scale
    return (features * scale[:, None, None] + shift[:, None, None]).to(features.dtype)
