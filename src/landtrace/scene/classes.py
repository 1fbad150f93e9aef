"""What a code in a class raster stands for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LandClass:
    """A class as the user knows it. `color` is `#rrggbb`."""

    code: int
    name: str
    color: str


BUILDING_CLASSES = (LandClass(0, "background", "#000000"), LandClass(1, "building", "#ff5a36"))
CHANGE_CLASSES = (
    LandClass(0, "unchanged", "#000000"),
    LandClass(1, "changed", "#ffd23f"),
    LandClass(2, "new", "#2ec27e"),
    LandClass(3, "demolished", "#e01b24"),
    LandClass(4, "altered", "#3584e4"),
)
