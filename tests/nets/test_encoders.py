import pytest
import torch
from safetensors.torch import save_file

from landtrace.errors import InputError
from landtrace.nets import encoders


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    """A file like the hub's ResNet-18, and its tensors."""
    weights = encoders.resnet(18, 3).body.state_dict()
    file = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file({**weights, "fc.bias": torch.zeros(1000)}, file)
    return file, weights


def test_a_local_file_fills_a_dilated_encoder_of_any_bands(imagenet):
    file, weights = imagenet
    encoder = encoders.resnet(18, 1, output_stride=8)
    assert encoders.load_pretrained(encoder, file) == []
    assert torch.equal(encoder.body.layer4[1].conv2.weight, weights["layer4.1.conv2.weight"])
    torch.testing.assert_close(encoder.body.conv1.weight[:, 0], weights["conv1.weight"].sum(dim=1))


def test_weights_that_the_hub_cannot_give_are_named(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(encoders.hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr(encoders.hub, "get_hf_file_metadata", offline)
    with torch.device("meta"):
        both = torch.nn.ModuleList([encoders.resnet(18, 3), encoders.resnet(18, 1)])
    assert encoders.load_pretrained(both) == ["resnet18.a1_in1k"]


def test_a_file_of_other_weights_is_refused(imagenet, tmp_path):
    with torch.device("meta"):
        shallow, deeper = encoders.resnet(18, 3), encoders.resnet(34, 3)
    save_file({"layer1.2.conv1.weight": torch.zeros(1)}, tmp_path / "deeper.safetensors")
    (tmp_path / "text.pth").write_text("not weights")
    for encoder, file, message in [
        (deeper, imagenet[0], "does not hold the weights of resnet34"),
        (shallow, tmp_path / "deeper.safetensors", "a deeper network"),
        (shallow, tmp_path / "text.pth", "cannot be read as plain weights"),
        (shallow, tmp_path / "absent.pth", "is not a file"),
    ]:
        with pytest.raises(InputError, match=message):
            encoders.load_pretrained(encoder, file)
