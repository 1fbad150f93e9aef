"""Each block does what its paper says."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from landtrace.nets.blocks import DilatedBranches, PoolingPyramid, deconv_decoder, pool_to
from landtrace.nets.contexts import NonLocal
from landtrace.nets.dsnet import NAM, MultiRes, SiameseUNetPlusPlus
from landtrace.nets.mdnnet import GRIDS, RATES
from landtrace.nets.msfafnet import GCAM, MAB, context_block


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def reach(block, channels, size):
    """Which input pixels each output channel's centre pixel depends on: (channels, size, size)."""
    for weight in block.parameters():
        nn.init.constant_(weight, 0.1)  # so that no ReLU is shut
    features = torch.ones(1, channels, size, size, requires_grad=True)
    centre = block.eval()(features)[0, :, size // 2, size // 2]
    slopes = [torch.autograd.grad(each, features, retain_graph=True)[0] for each in centre]
    return torch.cat(slopes).sum(dim=1) != 0


def test_mab_gates_the_image_features_only():
    mab = MAB(8, 8, hidden=4).eval()
    image, height, other_height = torch.randn(3, 1, 8, 6, 6)
    gate = mab.gate(image, height) / image
    assert ((gate > 0) & (gate < 1)).all()
    assert not torch.allclose(mab(image, height), mab(image, other_height))
    # With no image features to gate, height has no way through.
    nothing = torch.zeros_like(image)
    assert torch.equal(mab(nothing, height), mab(nothing, other_height))


def test_gcam_agrees_with_a_loop_over_positions():
    gcam = GCAM(64)
    features = torch.randn(2, 64, 3, 5)
    for sample, result in zip(features, gcam(features), strict=True):
        positions = [sample[:, row, column] for row in range(3) for column in range(5)]
        scores = [torch.exp(gcam.attention.weight.flatten() @ each) for each in positions]
        context = sum(s * each for s, each in zip(scores, positions, strict=True)) / sum(scores)
        expected = torch.stack([each * gcam.gains(context) for each in positions], dim=1)
        torch.testing.assert_close(result.flatten(1), expected)


def test_gcam_has_about_two_c_squared_over_r_parameters():
    parameters = sum(each.numel() for each in GCAM(2048, reduction=16).parameters())
    assert parameters == pytest.approx(2 * 2048**2 / 16, rel=0.01)


@pytest.mark.parametrize("name", ["se", "nonlocal", "nonlocal2", "aspp", "ppm", "gcam"])
def test_every_context_block_sees_the_far_corner_and_trains_on_one_crop(name):
    block, width = context_block(name, 64)
    features = torch.randn(1, 64, 7, 9)
    assert block(features).shape == (1, width, 7, 9)
    changed = features.clone()
    changed[..., -1, -1] += 5
    assert not torch.allclose(block.eval()(features)[..., 0, 0], block(changed)[..., 0, 0])


@pytest.mark.parametrize("downsample", [1, 2])
def test_non_local_is_a_softmax_over_pairs_of_positions(downsample):
    block = NonLocal(8, downsample).eval()
    features = torch.randn(1, 8, 4, 6)
    sources = F.max_pool2d(features, downsample)
    query = block.query(features)[0].flatten(1)
    key, value = block.key(sources)[0].flatten(1), block.value(sources)[0].flatten(1)
    gathered = value @ (key.T @ query / len(key) ** 0.5).softmax(dim=0)
    expected = features + block.restore(gathered.reshape(1, 4, 4, 6))
    torch.testing.assert_close(block(features), expected)


def test_mdnnet_branches_look_0_6_12_and_18_pixels_away():
    seen = reach(DilatedBranches(1, RATES, width=1), 1, 41)
    offsets = [(branch[20].nonzero().flatten() - 20).tolist() for branch in seen]
    assert offsets == [[0], [-6, 0, 6], [-12, 0, 12], [-18, 0, 18]]


def test_mdnnet_pyramid_keeps_the_features_and_adds_a_quarter_for_each_grid():
    features = torch.randn(1, 32, 24, 24)
    kept, whole, *finer = PoolingPyramid(32, GRIDS)(features).split([32, 8, 8, 8, 8], dim=1)
    assert torch.equal(kept, features)
    torch.testing.assert_close(whole, whole[..., :1, :1].expand_as(whole))
    assert all(level.std(dim=(2, 3)).max() > 1e-3 for level in finer)


@pytest.mark.parametrize("bins", [1, 2, 3, 6, 12])
@pytest.mark.parametrize("size", [(64, 64), (5, 17), (1, 28)])
def test_pooling_by_matrix_products_is_adaptive_average_pooling(size, bins):
    features = torch.randn(2, 3, *size)
    torch.testing.assert_close(pool_to(features, bins), F.adaptive_avg_pool2d(features, bins))


@pytest.mark.parametrize("stride", [8, 32])
def test_the_decoder_restores_the_input_size(stride):
    decoder, width = deconv_decoder(4, stride)
    assert decoder(torch.randn(1, 4, 2, 3)).shape == (1, width, 2 * stride, 3 * stride)


def test_multires_widens_as_it_sees_3_5_and_7_pixels():
    block = MultiRes(4, 8)
    stages = [block.square, block.asymmetric, block.separable]
    seen = [reach(nn.Sequential(*stages[:count]), 4, 9) for count in (1, 2, 3)]
    assert [int(each[0].sum()) for each in seen] == [3**2, 5**2, 7**2]
    assert [len(each) for each in seen] == [2, 4, 8]


def test_multires_has_a_shortcut_past_its_convolutions():
    block = MultiRes(4, 8).eval()
    nn.init.zeros_(block.adjust[0].weight)
    features = torch.randn(1, 4, 5, 5)
    torch.testing.assert_close(block(features), block.shortcut(features).relu())


def test_nam_weights_sum_to_one_and_gate_the_input():
    nam = NAM(4)
    nam.norm.weight.data = torch.tensor([1.0, -3.0, 0.0, 4.0])
    assert nam.shares().tolist() == [1 / 8, 3 / 8, 0, 4 / 8]
    features = torch.randn(2, 4, 3, 3)
    result = nam(features)
    torch.testing.assert_close(
        result[:, 1], features[:, 1] * (nam.norm(features)[:, 1] * 3 / 8).sigmoid()
    )
    torch.testing.assert_close(result[:, 2], features[:, 2] / 2)


def test_dsnet_decodes_only_the_difference_of_a_shared_encoder():
    trunk = SiameseUNetPlusPlus(3, MultiRes).eval().requires_grad_(False)
    one, other = torch.randn(2, 1, 3, 16, 16)
    nodes = trunk(one, other)
    assert [tuple(x.shape[1:3]) for x in nodes] == [(32, 16), (64, 8), (128, 4), (256, 2)]
    torch.testing.assert_close(trunk(other, one), nodes)
    torch.testing.assert_close(trunk(one, one), trunk(other, other))
