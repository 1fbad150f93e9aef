"""How a network is fitted: the everyday way, and each paper's exact schedule."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """An optimiser, a schedule, augmentation and a loss. The defaults are the everyday ones."""

    optimiser: Literal["muon", "adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = 1e-3
    momentum: float = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: float = 0.01
    schedule: Literal["cosine", "poly", "halve"] = "cosine"
    poly_power: float = 0.9
    """With "poly", the rate at step i is `learning_rate * (1 - i / steps) ** poly_power`."""
    halve_epochs: int = 10
    """With "halve", the rate is halved after every so many epochs."""
    steps: int | None = None
    epochs: int | None = None
    """The length of the run when `steps` is None. An epoch draws as many pixels as the data has."""

    batch: int = 8
    crop: int = 256
    flips: bool = True
    turns: bool = True
    """Quarter turns."""
    angles: bool = True
    """Turns by any angle, for half of the crops."""
    mix: float = 0.25
    """The share of crops into which a part of another is pasted."""
    zoom: tuple[float, float] = (0.75, 1.33)
    colour: float = 0.5
    """How much the light, the sensor and the heights are disturbed: 0 not at all, 1 harshly."""
    dice: bool = True
    """Whether Dice is added to the cross-entropy."""
    balance: bool = True
    """Whether rare classes are oversampled."""

    architecture: str | None = None
    """The network that the recipe trains, unless another is asked for as a baseline."""
    task: Literal["buildings", "landcover", "change"] | None = None
    needs_pretrained: bool = False
    """Whether to refuse a run whose encoder would start from scratch."""


# No paper jitters colours, adds Dice or oversamples.
_PAPER = Recipe(
    flips=False,
    turns=False,
    angles=False,
    mix=0,
    zoom=(1, 1),
    colour=0,
    dice=False,
    balance=False,
    weight_decay=0,
)

_MSFAFNET = replace(
    _PAPER,
    architecture="msfafnet",
    task="landcover",
    needs_pretrained=True,
    optimiser="sgd",
    learning_rate=0.01,
    weight_decay=5e-4,
    schedule="poly",
    steps=80_000,
    batch=16,
    crop=512,
    flips=True,
    turns=True,
    zoom=(0.5, 2),
)

RECIPES = {
    "msfafnet": _MSFAFNET,
    "eusa": replace(_MSFAFNET, architecture="eusa"),
    "mdnnet": replace(
        _PAPER,
        architecture="mdnnet",
        task="buildings",
        needs_pretrained=True,
        optimiser="sgd",
        learning_rate=0.01,
        schedule="poly",
        steps=250_000,
        batch=8,
        crop=512,
    ),
    "dsnet": replace(
        _PAPER,
        architecture="dsnet",
        task="change",
        optimiser="adam",
        learning_rate=1e-3,
        schedule="halve",
        epochs=100,
        batch=16,
        crop=256,
        turns=True,
    ),
}
"""The papers' recipes. docs/networks/ gives our choice wherever a paper is silent."""
