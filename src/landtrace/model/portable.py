"""A model's graph in the form that GeoDeep and the QGIS plugin Deepness expect."""

import json

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from landtrace.model.card import ModelCard
from landtrace.model.folder import Model, damaged

_TILE = 1024


def tile_size(card: ModelCard) -> int:
    """The side of the one input size. GeoDeep reads it from the graph, so it cannot be free."""
    return card.window if card.blend else _round_up(max(_TILE, 4 * card.margin), card.stride)


def portable_graph(model: Model, int8: bool) -> bytes:
    """An ONNX file from one tile of 0 to 1 to each class's probability at the same size."""
    card, path = model.card, model.graph(int8)
    try:
        proto = onnx.load(path, load_external_data=False)
        _wrap(proto.graph, card)
        helper.set_model_props(proto, {k: json.dumps(v) for k, v in _metadata(card).items()})
        onnx.checker.check_model(proto)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise damaged(path, "it is not the ONNX graph that model.json describes") from error
    return proto.SerializeToString()


def _wrap(graph: onnx.GraphProto, card: ModelCard) -> None:
    side, stride, node = tile_size(card), card.output_stride, helper.make_node
    constants = {"white": np.array(255, "f4"), "scales": np.array([1, 1, stride, stride], "f4")}
    before = [node("Mul", ["tile", "export.white"], ["image"])]
    if card.height != "none":
        unknown = numpy_helper.from_array(np.array([-1], "f4"))
        constants["shape"] = np.array([1, 1, side, side], "i8")
        before.append(node("ConstantOfShape", ["export.shape"], ["height"], value=unknown))
    after, small = [], "probabilities"
    if card.task == "buildings":  # from (building, edge) to (background, building)
        constants |= {"first": np.array([0], "i8"), "one": np.array(1, "f4")}
        small = "export.both"
        after += [
            node("Gather", ["probabilities", "export.first"], ["export.building"], axis=1),
            node("Sub", ["export.one", "export.building"], ["export.background"]),
            node("Concat", ["export.background", "export.building"], [small], axis=1),
        ]
    after.append(node("Resize", [small, "", "export.scales"], ["classes"], mode="linear"))

    nodes = [*before, *graph.node, *after]
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.initializer.extend(
        numpy_helper.from_array(value, f"export.{name}") for name, value in constants.items()
    )
    ports = (graph.input, "tile", len(card.bands)), (graph.output, "classes", len(card.classes))
    for field, name, channels in ports:
        shape = [1, channels, side, side]
        field.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))


def _metadata(card: ModelCard) -> dict[str, object]:
    """The keys of Deepness, which GeoDeep shares, and then our own."""
    side = tile_size(card)
    # Half of the overlap is dropped on each side, and tiles stay on the network's stride.
    overlap = min(_round_up(2 * card.margin, card.stride), side // 2)
    resolution = {"resolution": round(100 * card.pixel_size_m, 4)} if card.pixel_size_m else {}
    return resolution | {
        "model_type": "Segmentor",
        "class_names": {str(index): each.name for index, each in enumerate(card.classes)},
        "tile_size": side,
        "tiles_overlap": 100 * overlap / side + 1e-9,  # GeoDeep rounds the pixels down
        # Both zero the probabilities under this before taking the largest.
        "seg_thresh": 0.5 if card.task == "buildings" else 0.0,
        "seg_small_segment": 1,
        "class_codes": [each.code for each in card.classes],
        "bands": card.bands,
        "licence": card.licence,
        "credits": card.credits,
    }


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
