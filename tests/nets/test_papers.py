"""The networks at full size, and their ablations. Tensors here have shapes and no values."""

from typing import get_args

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from landtrace.errors import InputError
from landtrace.nets import NETWORKS, build, check_options
from landtrace.nets.base import Ports
from landtrace.nets.msfafnet import Fusion
from landtrace.training.recipes import RECIPES

ONE_DATE = Ports(bands=3, outputs=2)
WITH_HEIGHT = Ports(bands=3, outputs=6, height=True)
TWO_DATES = Ports(bands=3, outputs=1, two_dates=True)


def hollow(architecture, ports, **options):
    with torch.device("meta"):
        return build(architecture, ports, options)


def millions(network):
    return sum(each.numel() for each in network.parameters()) / 1e6


def test_dsnet_has_the_papers_size_and_no_more_than_its_cost():
    network = hollow("dsnet", TWO_DATES).eval()
    assert millions(network) == pytest.approx(6.38, rel=0.01)
    crop = torch.empty(1, 3, 256, 256, device="meta")
    with FlopCounterMode(display=False) as counter:
        network(crop, before=crop)
    assert 39e9 < counter.get_total_flops() < 40e9  # docs/networks/dsnet.md; the paper gives 60 G


@pytest.mark.parametrize(
    ("architecture", "published"), [("fc-ef", 1.35), ("fc-siam-conc", 1.55), ("fc-siam-diff", 1.35)]
)
def test_the_small_change_networks_have_their_usual_size(architecture, published):
    assert millions(hollow(architecture, TWO_DATES)) == pytest.approx(published, abs=0.01)


def test_msfafnet_has_two_separate_resnet_101s():
    network = hollow("msfafnet", WITH_HEIGHT)
    encoders = network.image_encoder, network.height_encoder
    assert [millions(each) for each in encoders] == pytest.approx([42.5, 42.5], abs=0.02)
    assert not set(encoders[0].parameters()) & set(encoders[1].parameters())


@pytest.mark.parametrize("fusion", get_args(Fusion))
def test_every_fusion_uses_the_height_at_stride_8(fusion):
    network = build("msfafnet", WITH_HEIGHT, {"depth": 18, "fusion": fusion})
    image, height = torch.rand(1, 3, 16, 24) * 255, torch.rand(1, 1, 16, 24, requires_grad=True)
    logits = network.logits(image, height)
    assert logits.shape == (1, 6, 2, 3)
    assert torch.autograd.grad(logits.square().sum(), height)[0].any()


@pytest.mark.parametrize(
    ("part", "side"), [("dilation", 64), ("branches", 64), ("pyramid", 64), ("decoder", 8)]
)
def test_mdnnet_runs_without_each_part(part, side):
    network = hollow("mdnnet", ONE_DATE, depth=18, **{part: False})
    assert network.logits(torch.empty(1, 3, 64, 64, device="meta")).shape == (1, 2, side, side)
    if part == "dilation":
        assert network.stride == 32
    else:
        assert millions(network) < millions(hollow("mdnnet", ONE_DATE, depth=18))


@pytest.mark.parametrize(
    ("options", "losses", "sides", "has_nam"),
    [
        ({}, 5, 4, True),
        ({"heads": "F"}, 1, 4, True),
        ({"heads": "Fc"}, 1, 4, False),
        ({"heads": "F1"}, 1, 1, False),
        ({"supervision": False}, 1, 1, False),
    ],
)
def test_dsnet_trains_the_heads_that_are_asked_for(options, losses, sides, has_nam):
    network = build("dsnet", TWO_DATES, options)
    image, before = torch.rand(2, 1, 3, 32, 16) * 255
    outputs = network.supervised_logits(image=image, before=before)
    assert [each.shape for each in outputs] == [(1, 1, 32, 16)] * losses
    assert (len(network.sides), hasattr(network.nam, "shares")) == (sides, has_nam)
    sum(each.square().sum() for each in outputs).backward()
    assert all(each.grad is not None for each in network.parameters())


def test_options_are_read_from_text():
    options = check_options("mdnnet", {"depth": "18", "pyramid": "false"})
    assert (options["depth"], options["pyramid"], options["decoder"]) == (18, False, True)
    assert check_options("dsnet", {"heads": "fc"})["heads"] == "Fc"


@pytest.mark.parametrize(
    ("architecture", "ports", "options", "message"),
    [
        ("segformer", ONE_DATE, {}, "no architecture 'segformer'.*mdnnet"),
        ("eusa", ONE_DATE, {"fusion": "add"}, "no option 'fusion'.*depth, context"),
        ("fc-ef", TWO_DATES, {"depth": 18}, "takes none"),
        ("eusa", ONE_DATE, {"depth": 19}, "18, 34, 50, 101"),
        ("mdnnet", ONE_DATE, {"pyramid": "perhaps"}, "true or false"),
        ("dsnet", TWO_DATES, {"supervision": False, "heads": "F"}, "no heads"),
        ("dsnet", ONE_DATE, {}, "compares two dates"),
        ("mdnnet", TWO_DATES, {}, "reads one date"),
        ("msfafnet", ONE_DATE, {}, "needs heights.*eusa"),
        ("eusa", WITH_HEIGHT, {}, "reads no heights"),
    ],
)
def test_a_wrong_choice_is_refused_with_the_right_ones(architecture, ports, options, message):
    with pytest.raises(InputError, match=message):
        build(architecture, ports, options)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_names_its_network_and_its_length(name):
    recipe = RECIPES[name]
    assert recipe.architecture in NETWORKS
    assert (recipe.steps is None) != (recipe.epochs is None)
    assert not (recipe.colour or recipe.dice or recipe.balance)
