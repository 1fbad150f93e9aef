import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from landtrace.nets.base import Ports
from landtrace.nets.compact import Compact, MobileNet


def test_magnifying_is_doubling_the_image():
    torch.manual_seed(0)
    network, image = Compact(Ports(3, 2), magnify=2), torch.rand(2, 3, 32, 32)
    doubled = F.interpolate(image, scale_factor=2.0, mode="bilinear")
    inner = ..., slice(1, -1), slice(1, -1)
    expected = network.encoder.body.conv_stem(doubled)
    assert torch.allclose(network._stem(image)[inner], expected[inner], atol=1e-5)


def test_no_pretrained_channel_drowns_the_others(tmp_path):
    torch.manual_seed(0)
    weights = MobileNet(3).body.state_dict()
    weights["blocks.2.5.pw_proj.bn.weight"][:10] = 48
    weights["blocks.2.5.pw_proj.bn.bias"][:10] = -17
    save_file(weights, tmp_path / "loud.safetensors")
    network = Compact(Ports(3, 2))
    network.encoder.load_pretrained(tmp_path / "loud.safetensors")
    level = network._encode(torch.rand(4, 3, 64, 64))[2]
    strengths = level.square().mean((0, 2, 3)).sqrt()
    assert strengths.max() < 2 * strengths.median()
