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
_QUALIFIERS = "low|high|dense|open|up|area|surface|land|ground|body|bodies|cover"


def with_usual_colours(classes: Sequence[LandClass]) -> list[LandClass]:
    """The classes with water in blue, trees in green and so on. The user's colours stay."""
    own = {n: each.color for n, each in enumerate(classes) if each.color != default_color(n)}
    for position, each in enumerate(classes):
        usual = (c for c, words in _USUAL.items() if re.search(rf"\b({words})s?\b", _words(each)))
        if (colour := next(usual, None)) and colour not in own.values():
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
    """The group that all of a name is in: `water` for a lake, but not for a water tower."""
    name = " ".join(
        re.sub(rf"-|\b({_QUALIFIERS})s?\b", " ", name.lower().replace("_", " ")).split()
    )
    groups = (words for words in _USUAL.values() if re.fullmatch(rf"(({words})s? ?)+", name))
    return next((words.partition("|")[0] for words in groups), None)


def _words(land_class: LandClass) -> str:
    return land_class.name.lower().replace("_", " ")
