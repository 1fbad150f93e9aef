"""Between a model folder and a network in PyTorch."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from landtrace.model.card import ModelCard
from landtrace.model.folder import Model, damaged
from landtrace.nets import build
from landtrace.nets.base import Network, Ports


def ports_of(card: ModelCard) -> Ports:
    """What the card's network takes and gives."""
    return Ports(len(card.bands), card.outputs, card.height != "none", card.task == "change")


def stored_weights(model: Model) -> dict[str, Tensor]:
    """The tensors of a model folder."""
    try:
        return load_file(model.weights)
    except SafetensorError as error:
        raise damaged(model.weights, error) from error


def load_network(model: Model) -> Network:
    """The trained network, ready to predict."""
    network = build(model.card.architecture, ports_of(model.card), model.card.options)
    try:
        network.load_state_dict(stored_weights(model))
    except RuntimeError as error:
        raise damaged(model.weights, "it does not fit the network that model.json names") from error
    return network.eval()


def save_network(network: Network, path: Path, half: bool = False) -> None:
    """Write the weights; with `half`, the kernels in 16 bits."""
    tensors = {
        name: (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    path.write_bytes(save(tensors))
