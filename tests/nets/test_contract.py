"""What the trainer, the exporter and the predictor assume, checked on every network."""

from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load, save

from landtrace.model.card import ModelCard
from landtrace.model.openvino import import_openvino
from landtrace.nets import NETWORKS, READS_HEIGHT, build, check_options
from landtrace.nets.base import Network, Ports
from landtrace.scene.classes import BUILDING_CLASSES
from landtrace.training.export import Probabilities, export_graph

TWO_DATES = {"dsnet", "fc-ef", "fc-siam-conc", "fc-siam-diff"}
CASES = {name: (name, {}) for name in NETWORKS} | {
    "eusa-nonlocal2": ("eusa", {"context": "nonlocal2"}),  # operations that no other network has
}


class Case(NamedTuple):
    card: ModelCard
    ports: Ports
    network: Network

    def inputs(self, count, rows, columns):
        seeded = torch.Generator().manual_seed(0)
        return {
            name: 255 * torch.rand(count, channels, rows, columns, generator=seeded) ** 2
            for name, channels in self.card.inputs.items()
        }


@pytest.fixture(scope="module", params=CASES)
def case(request):
    name, options = CASES[request.param]
    if "depth" in check_options(name, {}):
        options = options | {"depth": 18}
    height = name in READS_HEIGHT
    card = ModelCard(
        task="change" if name in TWO_DATES else "buildings",
        architecture=name,
        options=options,
        bands=["red", "green", "blue", "nir"],
        height="required" if height else "none",
        pixel_size_m=None,
        classes=BUILDING_CLASSES,
        window=64,
        margin=16,
        stride=32,
        output_stride=1,
        blend=True,
    )
    ports = Ports(4, card.outputs, height, name in TWO_DATES)
    torch.manual_seed(0)
    case = Case(card, ports, build(name, ports, options))
    # Fresh batch norms normalise nothing, which leaves some networks with a constant answer.
    for module in case.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.9
    with torch.no_grad():
        case.network(**case.inputs(2, 64, 64))
    return case


@torch.no_grad()
def test_any_size_comes_back_at_that_size(case):
    logits = case.network.eval()(**case.inputs(1, 37, 13))
    assert logits.shape == (1, case.ports.outputs, 37, 13)
    assert logits.isfinite().all()


@torch.no_grad()
def test_saved_weights_give_the_same_answer(case):
    with torch.device("meta"):
        copy = build(case.card.architecture, case.ports, case.card.options)
    copy.load_state_dict(load(save(case.network.state_dict())), assign=True)
    inputs = case.inputs(1, 32, 32)
    assert torch.equal(copy.eval()(**inputs), case.network.eval()(**inputs))


@torch.no_grad()
def test_onnx_agrees_with_torch(case, tmp_path):
    graph = tmp_path / "model.onnx"
    export_graph(case.network, case.card, graph)
    core = import_openvino().Core()
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    inputs = case.inputs(1, 64, 64)
    answer = compiled({name: value.numpy() for name, value in inputs.items()})["probabilities"]
    graph.unlink()
    expected = Probabilities(case.network, case.card).eval()(*inputs.values())
    assert expected.std() > 5e-3
    torch.testing.assert_close(torch.from_numpy(answer), expected, atol=5e-4, rtol=0)


def test_gradients_reach_every_weight_in_mixed_precision(case):
    with torch.autocast("cpu", torch.bfloat16):
        outputs = case.network.train().supervised_logits(**case.inputs(2, 32, 32))
    sum((each.float() - 1).square().mean() for each in outputs).backward()
    unreached = [
        name
        for name, weight in case.network.named_parameters()
        # A later batch norm can cancel a bias exactly.
        if weight.grad is None or not (0 < weight.grad.norm() < torch.inf or name.endswith("bias"))
    ]
    assert unreached == []
