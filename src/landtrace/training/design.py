"""What is to be trained: the recipe, the card, the network and its starting weights."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from timm.models import adapt_input_conv

from landtrace.errors import InputError
from landtrace.model.card import ModelCard
from landtrace.model.folder import DEFAULT_MODEL, Model, open_model
from landtrace.nets import build, check_options
from landtrace.nets.base import Network
from landtrace.nets.compact import Compact
from landtrace.nets.encoders import Encoder, load_pretrained
from landtrace.nets.stored import ports_of, stored_weights
from landtrace.scene.classes import LandClass
from landtrace.scene.kernels import widen
from landtrace.scene.legend import UNLABELLED, folded
from landtrace.training.dataset import Dataset
from landtrace.training.hardware import blank_inputs
from landtrace.training.recipes import RECIPES, Recipe

_NARROW = Recipe(optimiser="muon", learning_rate=2e-3)
# Two dates differ so much already that harsher changes only slow the learning.
_FOR_PAIRS: dict[str, Any] = {"colour": 0.35, "mix": 0, "angles": False, "zoom": (0.85, 1.2)}
_COARSEST_LIKE_BUNDLED_M = 1.0
_FIRST_KERNEL = "body.conv_stem.weight"
_MARGIN = 64
_SMALLEST_CROP = 64
_ROOMY_CROP = 192
_PROBE_PX = 64


def named_recipe(name: str, task: str) -> Recipe:
    """A paper's recipe."""
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose one of {', '.join(RECIPES)}.")
    if (task == "change") != (RECIPES[name].task == "change"):
        fix = f"Use it with `train {RECIPES[name].task}`"
        raise InputError(f"The recipe {name} is not for the task {task}. {fix}.")
    return RECIPES[name]


def everyday_recipe(
    architecture: str, options: Mapping[str, Any], dataset: Dataset, tuning: bool
) -> Recipe:
    """The default recipe, with crops no larger than the examples and a gentler rate for tuning."""
    # Muon's cost grows with the cube of the width, which is too much for those with a ResNet.
    recipe = Recipe() if "depth" in options or architecture == "teacher" else _NARROW
    recipe = replace(recipe, **_FOR_PAIRS) if dataset.task == "change" else recipe
    largest = max(max(example.shape) for example in dataset.train)
    crop = min(recipe.crop // options.get("magnify", 1), max(_SMALLEST_CROP, largest // 32 * 32))
    return replace(recipe, crop=crop, learning_rate=recipe.learning_rate / (2 if tuning else 1))


def usual_base(dataset: Dataset, architecture: str) -> Model | None:
    """The bundled model for change in imagery like its own: it knows that better than ImageNet."""
    if (dataset.task, architecture) != ("change", "compact"):
        return None
    bundled = open_model(DEFAULT_MODEL)
    fine = (dataset.pixel_size_m or 0) <= _COARSEST_LIKE_BUNDLED_M
    return bundled if fine and dataset.bands == list(bundled.card.bands) else None


def choose_options(
    dataset: Dataset, architecture: str, given: Mapping[str, Any], base: Model | None
) -> dict[str, Any]:
    """The network's options: the user's, else those of the model it starts from, else defaults."""
    options: Mapping[str, Any] = {}
    if base and (base.card.task == dataset.task or architecture != "compact"):
        options = base.card.options
    elif architecture == "compact" and dataset.task == "landcover":
        options = {"context": True, "magnify": 2 if _has_tiny_objects(dataset) else 1}
    return check_options(architecture, {**options, **given})


def _has_tiny_objects(dataset: Dataset) -> bool:
    """Whether most of some class lies within two pixels of another, as cars do at 0.5 m."""
    for index in range(len(dataset.classes)):
        target = max(dataset.train, key=lambda example: example.counts[index]).read().target
        near_other = widen((target != index) & (target != UNLABELLED), 2)
        if near_other[target == index].sum() > 0.6 * (target == index).sum():
            return True
    return False


def design(
    dataset: Dataset, architecture: str, options: dict[str, Any], recipe: Recipe, seed: int = 0
) -> tuple[Network, ModelCard]:
    """A network with fresh weights, and the card that says how to run it."""
    can_do_without = "optional" if architecture == "compact" else "required"
    natural = list(dataset.bands) == ["red", "green", "blue"]
    card = ModelCard.model_validate(
        {
            "task": dataset.task,
            "architecture": architecture,
            "options": options,
            "bands": dataset.bands,
            "accepts_gray": dataset.task == "buildings" and natural and recipe.colour > 0,
            "value_range": dataset.value_range,
            "height": can_do_without if dataset.has_height else "none",
            "pixel_size_m": dataset.pixel_size_m,
            "classes": dataset.classes,
            **{"window": recipe.crop, "margin": _MARGIN, "stride": 32},
            **{"output_stride": 2, "blend": False},
        }
    )
    torch.manual_seed(seed)
    network = build(architecture, ports_of(card), options)
    with torch.no_grad():
        full_size = network.eval().logits(**blank_inputs(card, _PROBE_PX)).shape[-1] == _PROBE_PX
    # In a small crop every pixel sees the border, and the network comes to count on that.
    blend = network.global_context or recipe.crop * options.get("magnify", 1) < _ROOMY_CROP
    running = {
        "stride": network.stride,
        "output_stride": 1 if full_size else 2,
        "blend": blend,
        "margin": recipe.crop // 8 if blend else _MARGIN,
    }
    return network, card.model_copy(update=running)


def class_names(card: ModelCard) -> list[tuple[int, str]]:
    """What a model's outputs mean. Their colours have no part in that."""
    return [(each.code, each.name) for each in card.classes]


def start_from_model(network: Network, card: ModelCard, base: Model) -> str:
    """Take every weight of `base` that fits, and of its classifier the classes that stay."""
    own, weights = network.state_dict(), stored_weights(base)
    heads = {name for name in weights if name.startswith(("head", "classifier"))}
    fitting = {
        name: tensor
        for name, tensor in weights.items()
        if name in own and name not in heads and tensor.shape == own[name].shape
    }
    if not fitting:
        raise InputError(f"No weight of {base.folder} fits this network. Leave out --from.")
    network.load_state_dict(fitting, strict=False)
    rows = _same_outputs(card, base.card)
    for name in heads & own.keys():
        new = own[name].unflatten(0, (card.outputs, -1))
        old = weights[name].unflatten(0, (base.card.outputs, -1))
        if new.shape[1:] == old.shape[1:]:
            new[list(rows)] = old[list(rows.values())].to(new)
    fresh = [each.name for row, each in enumerate(card.classes) if row not in rows]
    anew = card.task == base.card.task == "landcover" and fresh
    return f"the model {base.folder.name}" + (f", which lacks {', '.join(fresh)}" if anew else "")


def _same_outputs(card: ModelCard, base: ModelCard) -> dict[int, int]:
    """For each output that `base` has too, its number there. A class with no name goes by code."""
    if card.task != base.task:
        return {}
    if card.task != "landcover":
        return {row: row for row in range(card.outputs)}

    def same(one: LandClass, other: LandClass) -> bool:
        unnamed = f"class {one.code}" in (one.name, other.name)
        return one.code == other.code if unnamed else folded(one.name) == folded(other.name)

    pairs = product(enumerate(card.classes), enumerate(base.classes))
    return {row: old for (row, one), (old, other) in pairs if same(one, other)}


def start_from_pretrained(network: Network, local_file: Path | None, may_lack: bool) -> str:
    """Fill the encoders, and say in words what the network starts from."""
    names = sorted({each.name for each in network.modules() if isinstance(each, Encoder)})
    if not names:
        if local_file:
            raise InputError(
                f"This network has no encoder for {local_file}. Leave that option out."
            )
        return "random weights, as this network has no pretrained encoder"
    missing = ", ".join(load_pretrained(network, local_file))
    if missing and isinstance(network, Compact):
        _take_bundled_encoder(network.encoder)
        return f"the bundled model's encoder: pretrained weights of {missing} could not be had"
    if missing and not may_lack:
        raise InputError(
            f"The pretrained weights of {missing} cannot be downloaded. Give a local file with "
            "--encoder-weights FILE, choose another encoder (such as --option depth=34), or train "
            "from scratch with --steps N and no recipe."
        )
    if missing:
        return f"random weights, from scratch: pretrained weights of {missing} could not be had"
    return f"pretrained {', '.join(names)}" + (f" from {local_file.name}" if local_file else "")


def _take_bundled_encoder(encoder: Encoder) -> None:
    weights = stored_weights(open_model(DEFAULT_MODEL))
    own = {name: weights[f"encoder.{name}"] for name in encoder.state_dict()}
    own[_FIRST_KERNEL] = adapt_input_conv(encoder.bands, own[_FIRST_KERNEL].float())
    encoder.load_state_dict(own)
