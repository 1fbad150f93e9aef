"""From a network to ONNX graphs: float, and INT8 calibrated on training crops."""

import io
import logging
import os
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import Tensor, nn

from landtrace.model.card import ModelCard
from landtrace.nets.base import Network
from landtrace.training.hardware import blank_inputs

_OPSET = 17
# OpenVINO drops a quantiser of exactly 0 to 255, and then runs the first layer in float: a fifth
# slower in all, in 300 MB more. This much wider, every byte still keeps its value.
_OVER_BYTES = np.float32(1.001)


class Probabilities(nn.Module):
    """A network as the predictor sees it: the card's inputs in order, and probabilities out."""

    def __init__(self, network: Network, card: ModelCard) -> None:
        super().__init__()
        self.network = network
        self.card = card

    def forward(self, *inputs: Tensor) -> Tensor:
        """Probabilities at the card's output stride."""
        logits = self.network.logits(**dict(zip(self.card.inputs, inputs, strict=True)))
        factor = int(inputs[0].shape[-1]) / int(logits.shape[-1]) / self.card.output_stride
        if factor != 1:
            logits = F.interpolate(logits, scale_factor=factor, mode="bilinear")
        return logits.softmax(1) if self.card.task == "landcover" else logits.sigmoid()


def export_graph(network: Network, card: ModelCard, path: Path) -> None:
    """Write the float graph. It takes any size, unless the card asks for blended windows."""
    side = card.window if card.blend else 2 * card.stride
    inputs = tuple(blank_inputs(card, side).values())
    axes = {name: {0: "n", 2: "h", 3: "w"} for name in card.inputs}
    axes["probabilities"] = {0: "n", 2: "rows", 3: "columns"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.register_custom_op_symbolic("aten::asinh", lambda g, x: g.op("Asinh", x), 9)
        torch.onnx.export(
            Probabilities(network.cpu(), card).eval(),
            inputs,
            path,
            input_names=list(card.inputs),
            output_names=["probabilities"],
            dynamic_axes=None if card.blend else axes,
            opset_version=_OPSET,
            dynamo=False,  # tracing takes a quarter of the time
        )


def quantise(float_path: Path, path: Path, crops: Iterable[dict[str, np.ndarray]]) -> None:
    """Write the INT8 graph, with ranges measured on `crops` of (1, channels, rows, columns)."""
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    samples, model = list(crops), onnx.load(float_path)
    # Eight bits would round attention weights to nothing, and the first layer on heights alone
    # would cost 0.01 of IoU.
    in_float = nncf.Scope(names=_height_preparation(model), types=["MatMul"], validate=False)
    advanced = nncf.AdvancedQuantizationParameters(
        # Seven-bit weights cannot overflow on AVX2, so every processor gives the same answer.
        overflow_fix=nncf.OverflowFix.ENABLE,
        # Whole ranges, so that bright roofs are not clipped. Correcting biases only adds noise.
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
        disable_bias_correction=True,
    )
    with redirect_stdout(io.StringIO()):  # its progress bars
        quantised = nncf.quantize(
            model,
            nncf.Dataset(samples, lambda crop: {k: v * _OVER_BYTES for k, v in crop.items()}),
            subset_size=len(samples),
            preset=nncf.QuantizationPreset.MIXED,
            advanced_parameters=advanced,
            ignored_scope=in_float,
        )
    onnx.save(quantised, path)


def _height_preparation(model: onnx.ModelProto) -> list[str]:
    """The nodes from the height up to and with the first convolution that reads it."""
    reached, names = {"height"}, []
    for node in model.graph.node:
        if node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output if node.op_type != "Conv" else ())
            names.append(node.name)
    return names


def halve_storage(path: Path) -> None:
    """Keep a float graph's kernels in 16 bits. It still computes in 32."""
    model = onnx.load(path)
    for stored in model.graph.initializer:
        if stored.data_type == onnx.TensorProto.FLOAT and len(stored.dims) > 1:
            name = stored.name
            half = numpy_helper.to_array(stored).astype(np.float16)
            stored.CopyFrom(numpy_helper.from_array(half, f"{name}.half"))
            cast = helper.make_node("Cast", [stored.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)
