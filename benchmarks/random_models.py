"""Full-size networks with random weights, which run as fast as trained ones."""

import json
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from harness import Bench
from scenes import cached, resolution

from landtrace.model.folder import CARD_FILE, Model
from landtrace.nets import check_options
from landtrace.nets.stored import save_network
from landtrace.scene.classes import BUILDING_CLASSES, CHANGE_CLASSES
from landtrace.scene.palettes import ISPRS_CLASSES
from landtrace.training.design import design
from landtrace.training.export import export_graph, quantise
from landtrace.training.recipes import RECIPES

PAPERS = ("msfafnet", "eusa", "mdnnet", "dsnet")
_CLASSES = {"buildings": BUILDING_CLASSES, "change": CHANGE_CLASSES[:2], "landcover": ISPRS_CLASSES}


def peer_unet(bench: Bench) -> Path:
    """geoai's network, U-Net/ResNet-34, as GeoDeep takes it."""

    def write(path: Path) -> None:
        import onnx
        from segmentation_models_pytorch import Unet

        network = torch.nn.Sequential(Unet("resnet34", 5, None, classes=2), torch.nn.Softmax(1))
        with warnings.catch_warnings(action="ignore"):
            tile = torch.zeros(1, 3, 512, 512)
            torch.onnx.export(network.eval(), (tile,), path, opset_version=17, dynamo=False)
        graph = onnx.load(path)
        metadata = {"model_type": "Segmentor", "resolution": round(100 * resolution(bench), 4)}
        onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in metadata.items()})
        onnx.save(graph, path)

    torch.manual_seed(0)
    return cached(bench.folder / f"unet-{resolution(bench):g}m.onnx", write)


def paper_model(bench: Bench, architecture: str, int8: bool = True) -> Path:
    """A model folder of a paper's network, with its recipe's window. It takes pixels as given."""

    def write(folder: Path) -> None:
        recipe = RECIPES[architecture]
        data = SimpleNamespace(
            task=recipe.task,
            bands=["red", "green", "blue"],
            has_height=architecture == "msfafnet",
            pixel_size_m=None,
            classes=list(_CLASSES[recipe.task]),
        )
        network, card = design(data, architecture, check_options(architecture, {}), recipe)
        model = Model(folder, card.model_copy(update={"int8": int8}))
        _settle(network, _noise(card.inputs, 2, 128))
        folder.mkdir()
        save_network(network, model.weights)
        export_graph(network, card, model.graph(False))
        if int8:
            quantise(model.graph(False), model.graph(True), [_noise(card.inputs, 1, card.window)])
        (folder / CARD_FILE).write_text(model.card.model_dump_json())

    torch.manual_seed(0)
    return cached(bench.folder / f"{architecture}-{'int8' if int8 else 'float'}", write)


def _noise(inputs: dict[str, int], count: int, side: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        name: random.random((count, channels, side, side), "f4") * (20 if name == "height" else 255)
        for name, channels in inputs.items()
    }


def _settle(network: torch.nn.Module, batch: dict[str, np.ndarray]) -> None:
    """Give batch norm real statistics: without them a deep random network overflows."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(**{name: torch.from_numpy(values) for name, values in batch.items()})
    network.eval()
