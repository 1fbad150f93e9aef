"""The GPU back end: the network itself in PyTorch, on batches of windows, in half precision."""

import threading
from collections.abc import Mapping

import numpy as np
import torch

from landtrace.errors import InputError
from landtrace.model.folder import Model
from landtrace.nets.stored import load_network
from landtrace.training.export import Probabilities
from landtrace.training.hardware import choose_device

_BATCH_PIXELS = 4 * 2**20


class TorchBackend:
    """Runs one batch at a time, while the job's other threads read and store.

    `device` may be "cpu", which is how the logic is tested where there is no GPU.
    """

    def __init__(self, model: Model, device: str, half: bool) -> None:
        self._device = choose_device(device)
        self._half = half
        self._names = list(model.card.inputs)
        network = Probabilities(load_network(model), model.card).eval()
        self._network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._turn = threading.Lock()
        self.batch_size = max(1, _BATCH_PIXELS // model.card.window**2)

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """See `Backend`."""
        # Bytes cross the bus, and are already in the channels-last order that the GPU prefers.
        tensors = [
            torch.from_numpy(np.require(inputs[n], requirements=["C", "W"])) for n in self._names
        ]
        with self._turn, torch.inference_mode():
            moved = [each.to(self._device).permute(0, 3, 1, 2).float() for each in tensors]
            return self._bytes(moved).cpu().numpy()

    def rest(self) -> None:
        """See `Backend`."""
        torch.cuda.empty_cache()

    def _bytes(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        """A batch's probabilities; a window at a time if the GPU has no room for them all."""
        try:
            with torch.autocast(self._device.type, torch.float16, enabled=self._half):
                probabilities = self._network(*inputs)
            if self._half and not probabilities.isfinite().all():  # 16 bits end at 65,504
                probabilities = self._network(*inputs)
            return (probabilities.float() * 255).round().to(torch.uint8).contiguous()
        except torch.OutOfMemoryError as error:
            if len(inputs[0]) == 1:
                raise InputError(
                    f"{self._device} has too little free memory for this model. "
                    "Close what else uses it, or give --device cpu."
                ) from error
        return torch.cat(
            [self._bytes([each[[i]] for each in inputs]) for i in range(len(inputs[0]))]
        )
