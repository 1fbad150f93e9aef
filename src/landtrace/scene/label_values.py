"""One distinct value in the labels, before it is known which class that is."""

from dataclasses import dataclass

from landtrace.scene.palettes import Look

_THINNEST_PX = 3


@dataclass(frozen=True)
class Value:
    """A value, its number of pixels, and in how many runs along the rows they lie."""

    key: int
    pixels: int
    runs: int
    look: Look

    @property
    def text(self) -> str:
        """The value as the user would write it."""
        look = self.look
        return str(look.name or look.color) if look.code is None else str(look.code)

    @property
    def is_color(self) -> bool:
        """Whether it has neither a code nor a name."""
        return self.look.code is None and self.look.name is None

    @property
    def is_thin(self) -> bool:
        """Whether it lies in specks and lines, as the blend of two classes does."""
        return self.pixels < _THINNEST_PX * self.runs
