"""Model folders whose graphs are set by hand, so that tests of jobs need no training."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from safetensors.numpy import save_file

from landtrace.model.card import ModelCard
from landtrace.model.folder import CARD_FILE, FLOAT_FILE, WEIGHTS_FILE
from landtrace.scene.classes import BUILDING_CLASSES, CHANGE_CLASSES, LandClass

COLOUR_CLASSES = (
    LandClass(10, "red", "#ff0000"),
    LandClass(20, "green", "#00ff00"),
    LandClass(30, "blue", "#0000ff"),
)
_HALVE = "AveragePool <kernel_shape=[2,2], strides=[2,2]>"
_SPREAD = "MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]>"
_BODIES = {
    "buildings": f"""
        score = Conv(small, redness, minus_four)
        inside = Sigmoid(score)
        outside = Sub(one, inside)
        near_inside = {_SPREAD}(inside)
        near_outside = {_SPREAD}(outside)
        edge = Mul(near_inside, near_outside)
        probabilities = Concat <axis=1> (inside, edge)""",
    "landcover": """
        score = Conv(small, brightest)
        probabilities = Softmax <axis=1> (score)""",
    "change": f"""
        earlier = {_HALVE}(before)
        difference = Sub(small, earlier)
        size = Abs(difference)
        score = Conv(size, total, minus_six)
        probabilities = Sigmoid(score)""",
}
_WEIGHTS = {
    "redness": np.reshape([0.1, -0.05, -0.05], (1, 3, 1, 1)),
    "brightest": 0.1 * np.eye(3).reshape(3, 3, 1, 1),
    "total": np.full((1, 3, 1, 1), 0.06),
    "one": [1],
    "minus_four": [-4],
    "minus_six": [-6],
}


def tiny_model(folder: Path, task="buildings", **fields) -> Path:
    """Write a model folder; `fields` replace those of its card.

    Buildings are pixels whose red is 40 over their green and blue. Land cover is the brightest
    band. Change is a difference of over 100, summed over the bands. A height is read and not used.
    """
    classes = {"buildings": BUILDING_CLASSES, "change": CHANGE_CLASSES[:2]}
    defaults = {
        "architecture": "compact",
        "bands": ["red", "green", "blue"],
        "pixel_size_m": 0.3,
        "classes": classes.get(task, COLOUR_CLASSES),
        "window": 256,
        "margin": 32,
        "stride": 32,
        "output_stride": 2,
        "blend": False,
    }
    card = ModelCard(task=task, **(defaults | fields))
    inputs = ", ".join(f"float[n,{count},h,w] {name}" for name, count in card.inputs.items())
    body = _BODIES[task]
    graph = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        tiny ({inputs}) => (float[n,{card.outputs},rows,columns] probabilities) {{
            small = {_HALVE}(image) {body}
        }}""")
    graph.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value, np.float32), name)
        for name, value in _WEIGHTS.items()
        if f" {name}" in body or f"({name}" in body
    )
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(graph, folder / FLOAT_FILE)
    save_file({}, folder / WEIGHTS_FILE)
    (folder / CARD_FILE).write_text(card.model_dump_json())
    return folder
