"""The CPU back end: a model's ONNX graph, compiled by OpenVINO."""

import functools
import importlib
import io
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np

from landtrace.model import cache
from landtrace.model.card import ModelCard
from landtrace.model.folder import Model, damaged
from landtrace.scene.layer import digest
from landtrace.version import __version__

_PROCESSOR_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
_INSTRUCTION_CAPS = ("OV_CPU_MAX_ISA", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_LARGEST_CACHED = 16e6
_CONVERTER = "openvino.tools.ovc"
# Two threads that are both the first to turn an array into a tensor deadlock in OpenVINO's
# bindings: one holds the GIL and waits for a C++ static, which the other is initialising.
_bindings = Lock()


@functools.cache
def import_openvino() -> ModuleType:
    """OpenVINO, with its telemetry off.

    Its model converter, which reports every import and is most of the import's time, is left
    until something asks for it.
    """
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        module = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def on_demand(name: str) -> Any:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return importlib.import_module(_CONVERTER).convert_model

    vars(module)["__getattr__"] = on_demand
    return module


@functools.cache
def has_bfloat16() -> bool:
    """Whether this processor computes in bfloat16 itself, which is when OpenVINO prefers it."""
    if any(map(os.environ.get, _INSTRUCTION_CAPS)):
        return False  # With only oneDNN capped, OpenVINO offers it and then fails to compile.
    ov = import_openvino()
    return ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16


class OpenVinoBackend:
    """Runs up to `streams` inputs at once: of one `shape`, or with None of any, a sixth slower."""

    batch_size = 1

    def __init__(
        self,
        model: Model,
        precision: str,
        shape: tuple[int, int] | None,
        streams: int,
        threads: int,
    ) -> None:
        settings = {
            # Left alone, OpenVINO drops to 16 bits on some processors, even in an INT8 graph.
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        self._path = model.graph(precision == "int8")
        try:
            self._compiled = _compile(model, self._path, shape, settings)
        except RuntimeError as error:
            raise damaged(self._path, "OpenVINO cannot load it") from error
        self._card = model.card
        self._requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(streams):
            self._requests.put(self._compiled.create_infer_request())

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """See `Backend`."""
        ov = import_openvino()
        arrays = {
            name: np.require(values, requirements=["C", "W"]) for name, values in inputs.items()
        }
        _, rows, columns, _ = arrays["image"].shape
        stride = self._card.output_stride
        request = self._requests.get()
        try:
            with _bindings:
                for name, values in arrays.items():
                    request.set_tensor(name, ov.Tensor(values, shared_memory=True))
            request.start_async()
            request.wait()
            with _bindings:
                planes = request.get_output_tensor().data.copy()
        finally:
            self._requests.put(request)
        if planes.shape != (1, self._card.outputs, rows // stride, columns // stride):
            raise damaged(self._path, "its output is not the size that model.json says")
        return planes

    def rest(self) -> None:
        """See `Backend`."""
        # It refuses while another job of this process is running the model, which then rests it.
        with suppress(RuntimeError):
            self._compiled.release_memory()


def _compile(model: Model, path: Path, shape: tuple[int, int] | None, settings: dict) -> Any:
    """The compiled graph, from the cache if this processor has compiled it before."""
    ov = import_openvino()
    core = ov.Core()
    processor = [core.get_property("CPU", name) for name in _PROCESSOR_PROPERTIES]
    caps = [os.environ.get(name) for name in _INSTRUCTION_CAPS]
    versions = __version__, ov.__version__
    key = digest(versions, processor, caps, model.fingerprint, path.name, shape, settings)
    if kept := cache.recall(key):
        with suppress(RuntimeError):
            return core.import_model(io.BytesIO(kept), "CPU", settings)
    graph = _with_bytes_at_both_ends(_read(core, path, model.card, shape))
    compiled = core.compile_model(graph, "CPU", settings)
    if cache.cache_folder() and path.stat().st_size <= _LARGEST_CACHED:
        cache.keep(key, compiled.export_model().getvalue())
    return compiled


def _read(core: Any, path: Path, card: ModelCard, shape: tuple[int, int] | None) -> Any:
    """The graph, for one input at a time."""
    graph = core.read_model(path)
    names = {name for port in graph.inputs for name in port.get_names()}
    if not set(card.inputs) <= names or len(graph.inputs) != len(card.inputs):
        raise damaged(path, "its inputs are not those that model.json says")
    shape = (card.window, card.window) if card.blend else shape or (-1, -1)
    graph.reshape({name: [1, channels, *shape] for name, channels in card.inputs.items()})
    return graph


def _with_bytes_at_both_ends(graph: Any) -> Any:
    """Take imagery as it is decoded and give probabilities as they are stored."""
    ov = import_openvino()
    steps = ov.preprocess.PrePostProcessor(graph)
    for index, port in enumerate(graph.inputs):
        steps.input(index).model().set_layout(ov.Layout("NCHW"))
        steps.input(index).tensor().set_layout(ov.Layout("NHWC"))
        if "height" not in port.get_names():
            steps.input(index).tensor().set_element_type(ov.Type.u8)

    @ov.utils.decorators.custom_preprocess_function
    def to_bytes(probabilities: Any) -> Any:
        ops = ov.opset13
        scaled = ops.multiply(probabilities, np.float32(255))
        return ops.convert(ops.round(scaled, "half_to_even"), ov.Type.u8)

    steps.output(0).postprocess().custom(to_bytes)
    return steps.build()
