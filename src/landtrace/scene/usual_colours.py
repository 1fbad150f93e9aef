"""Colours that a map reader expects, for classes whose labels give a name and no colour."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from landtrace.scene.classes import LandClass
from landtrace.scene.palettes import default_color

# The first that matches a whole word of the name holds.
_USUAL = {
    "#4e79a7": "water|river|lake|sea|pond",
    "#76b7b2": "wetland|marsh|swamp",
    "#e15759": "building|built|roof|house|urban|settlement|residential",
    "#bab0ac": "road|street|paved|pavement|impervious|asphalt|sealed",
    "#9c755f": "bare|barren|soil|sand",
    "#2f7d32": "tree|forest|wood|woodland",
    "#edc948": "crop|cropland|farmland|arable|agriculture",
    "#8cd17d": "grass|grassland|meadow|pasture|lawn|vegetation",
}


def with_usual_colours(classes: Sequence[LandClass]) -> list[LandClass]:
    """The classes with water in blue, trees in green and so on. The user's colours stay."""
    own = {n: each.color for n, each in enumerate(classes) if each.color != default_color(n)}
    for position, each in enumerate(classes):
        if (colour := _usual_colour(each.name)) and colour not in own.values():
            own.setdefault(position, colour)
    taken = {*own.values(), *(each.color for each in classes)}
    spare = (colour for colour in map(default_color, count()) if colour not in taken)
    return [
        replace(
            each, color=own.get(n) or (next(spare) if each.color in own.values() else each.color)
        )
        for n, each in enumerate(classes)
    ]


def usual_kind(name: str) -> str | None:
    """The first word of the group that a class's name belongs to, such as `water` for a lake."""
    colour = _usual_colour(name)
    return colour and _USUAL[colour].partition("|")[0]


def _usual_colour(name: str) -> str | None:
    name = name.lower().replace("_", " ")
    return next((c for c, words in _USUAL.items() if re.search(rf"\b({words})s?\b", name)), None)
