"""The classes of published benchmarks, and colours for classes that come without one."""

import colorsys
from dataclasses import dataclass

from landtrace.scene.classes import LandClass

# The eroded borders, in black, are no class.
ISPRS_CLASSES = (
    LandClass(1, "impervious", "#ffffff"),
    LandClass(2, "building", "#0000ff"),
    LandClass(3, "low vegetation", "#00ffff"),
    LandClass(4, "tree", "#00ff00"),
    LandClass(5, "car", "#ffff00"),
    LandClass(6, "clutter", "#ff0000"),
)
GID_CLASSES = (
    LandClass(0, "built-up", "#ff0000"),
    LandClass(1, "farmland", "#00ff00"),
    LandClass(2, "forest", "#00ffff"),
    LandClass(3, "meadow", "#ffff00"),
    LandClass(4, "water", "#0000ff"),
    LandClass(5, "background", "#000000"),
)
BLACK, WHITE = "#000000", "#ffffff"

_DISTINCT = (
    *("#4e79a7", "#f28e2b", "#e15759", "#76b7b2", "#59a14f"),
    *("#edc948", "#b07aa1", "#ff9da7", "#9c755f", "#bab0ac"),
)


@dataclass(frozen=True)
class Look:
    """What a file or its style says of a value in the labels. Any part may be unknown."""

    code: int | None = None
    name: str | None = None
    color: str | None = None

    @property
    def grey_level(self) -> int | None:
        """From 0 to 255, if the colour is a grey."""
        levels = set(bytes.fromhex((self.color or "#")[1:]))
        return levels.pop() if len(levels) == 1 else None

    def over(self, other: Look) -> Look:
        """This look, with its gaps filled from another."""
        code = other.code if self.code is None else self.code
        return Look(code, self.name or other.name, self.color or other.color)


def default_color(position: int) -> str:
    """A colour for the class at this position, unlike those before it."""
    if position < len(_DISTINCT):
        return _DISTINCT[position]
    hue, light = position * 0.618034 % 1, 0.35 + 0.15 * (position % 3)
    return hex_color(*(round(255 * part) for part in colorsys.hls_to_rgb(hue, light, 0.6)))


def hex_color(red: int, green: int, blue: int) -> str:
    """A colour as `#rrggbb`."""
    return f"#{red:02x}{green:02x}{blue:02x}"
