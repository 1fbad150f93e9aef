"""Chooses how a model is run, and keeps the last few that were compiled."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from landtrace.errors import InputError
from landtrace.model.folder import Model
from landtrace.model.openvino import OpenVinoBackend, has_bfloat16

# `change` alternates between two models.
_KEPT = 2


@dataclass(frozen=True)
class Runtime:
    """Where a network runs and in what arithmetic. With the model, it decides every pixel."""

    device: str
    precision: Literal["int8", "float32", "float16", "bfloat16"]
    shape: tuple[int, int] | None = None
    """The rows and columns of every input, if the network is to be compiled for those alone."""


class Backend(Protocol):
    """A model ready to run. Several threads may call it at once."""

    batch_size: int
    """How many windows of a blended model it takes in one call."""

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """From (N, rows, columns, channels) inputs, (N, outputs, rows, columns) of 0 to 255."""

    def rest(self) -> None:
        """Give back the working memory. The next call takes it again."""


_loaded: OrderedDict[tuple[object, ...], Backend] = OrderedDict()
_loading = threading.Lock()


def choose_runtime(model: Model, device: str, numerics: str) -> Runtime:
    """What `--device` and `--numerics` mean for this model."""
    if device.startswith("cuda"):
        if numerics == "int8":
            raise InputError(
                "--numerics int8 runs on the CPU only. Leave it out, or --device cuda."
            )
        return Runtime(device, "float16" if numerics == "auto" else "float32")
    if numerics == "int8" and not model.card.int8:
        raise InputError(
            f"The model {model.folder} has no INT8 graph: training keeps one only if it is as "
            "accurate as the float one. Use --numerics auto or float."
        )
    if numerics == "float":
        return Runtime("cpu", "float32")
    if model.card.int8:
        return Runtime("cpu", "int8")
    return Runtime("cpu", "bfloat16" if has_bfloat16() else "float32")


def load(
    model: Model, runtime: Runtime, streams: int = 1, threads: int = 1, sent: bool = False
) -> Backend:
    """The model, compiled for `streams` calls at once on `threads` in all.

    One that was `sent` from another machine must have the same files here.
    """
    key = model.fingerprint, runtime, streams, threads
    with _loading:
        if key not in _loaded:
            if sent and Model(model.folder, model.card).fingerprint != model.fingerprint:
                raise InputError(
                    f"A Dask worker has a different model at {model.folder}. Copy this machine's "
                    "folder to every worker, or put it on the shared disk."
                )
            while len(_loaded) >= _KEPT:
                _loaded.popitem(last=False)
            _loaded[key] = _compile(model, runtime, streams, threads)
        _loaded.move_to_end(key)
        return _loaded[key]


def _compile(model: Model, runtime: Runtime, streams: int, threads: int) -> Backend:
    if runtime.device == "cpu":
        return OpenVinoBackend(model, runtime.precision, runtime.shape, streams, threads)
    from landtrace.model.cuda import TorchBackend

    return TorchBackend(model, runtime.device, half=runtime.precision == "float16")
