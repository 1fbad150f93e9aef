"""What the user says about files that fail to say it themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.bands import parse_bands
from landtrace.scene.crs import parse_crs
from landtrace.scene.tone import Tone


@dataclass(frozen=True)
class Declared:
    """Facts about input files, each as a Python value or as the command line's text.

    `pixel_size` and `crs` apply only to files with none of their own. `bands`, `nodata` and
    `value_range` replace the file's. The last three are not the user's, and leave 8-bit files
    alone: `shared_tone` is measured over a whole batch, and the others are from a model's card.
    """

    pixel_size: float | None = None
    bands: Sequence[str] | None = None
    crs: CRS | str | None = None
    nodata: float | None = None
    value_range: Sequence[float] | str | None = None
    shared_tone: Tone | None = None
    balanced: bool = False
    trained_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.pixel_size is not None and not 0 < self.pixel_size < math.inf:
            raise InputError(
                f"--pixel-size is {self.pixel_size}. Give the metres across one pixel, such as 0.3."
            )
        parsers = {"bands": parse_bands, "crs": parse_crs, "value_range": parse_range}
        for name, parse in parsers.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, parse(getattr(self, name)))


def parse_range(value: Sequence[float] | str) -> tuple[float, float]:
    """The values that stand for black and white, from `LOW,HIGH` or a pair."""
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except TypeError, ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f"--value-range is {value!r}. Give the values of black and white, such as 0,4095."
        )
    return low, high
