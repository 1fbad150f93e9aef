"""A file of heights as a layer of float32 metres, placed over an image."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.kernels import masked
from landtrace.scene.layer import Layer, Patch, digest
from landtrace.scene.pairing import laid_over
from landtrace.scene.sheet import Sheet
from landtrace.scene.source import Declared, Raster, open_raster

# No land lies outside this range: such a value is a nodata value that the file does not declare.
LOWEST_M, HIGHEST_M = -500.0, 9000.0
_USUAL_NODATA = (-999, -9999, -32767, -32768, 65535)

_METRES_PER_UNIT = {
    r"m|met(er|re)s?": 1.0,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"(international)?(ft|foot|feet)": 0.3048,
    r"us(survey)?(ft|foot|feet)|(ft|foot|feet)us": 1200 / 3937,
}


@dataclass(frozen=True)
class _HeightSheet(Sheet):
    """A sheet in metres. Its undeclared holes are found before resampling can smear them."""

    metres_per_unit: float = 1.0
    fills: tuple[int, ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def read_window(self, window: Window, reduction: int = 1) -> Patch:
        values, valid = super().read_window(window, reduction)
        plane, header = values[..., 0], self.header
        if self.fills and not plane.min() > max(self.fills) + 1:
            # GDAL nudges a fill by the last bit where it equals the nodata value of its output.
            valid &= ~np.isin(plane.round(4), self.fills)
        if (header.scale, header.offset, self.metres_per_unit) != (1, 0, 1):
            valid &= ~np.isin(plane, _USUAL_NODATA)
            plane *= header.scale * self.metres_per_unit
            plane += header.offset * self.metres_per_unit
        if not LOWEST_M < plane.min() <= plane.max() < HIGHEST_M:
            valid &= (plane > LOWEST_M) & (plane < HIGHEST_M)
        return masked(values, valid)


@dataclass(frozen=True)
class Surface:
    """A layer of float32 metres. `unit`, in metres, replaces the one that the files declare.

    `fills` are stored values that stand for holes. With `read_twice`, decoded pixels are kept on
    disk until the second read.
    """

    raw: Raster
    over: Grid | None = None
    unit: float | None = None
    fills: tuple[int, ...] = ()
    read_twice: bool = False

    @cached_property
    def _layer(self) -> Layer:
        settings = self.metres_per_unit, self.fills
        sheets = []
        for sheet in self.raw.sheets:
            header = sheet.header
            if self.read_twice:
                header = replace(header, storage=replace(header.storage, dear=True))
            sheets.append(_HeightSheet(header, sheet.channels, False, *settings))
        metres = Raster(self.name, sheets)
        return laid_over(metres, self.over) if self.over else metres

    @property
    def name(self) -> str:
        """What to call the file in a message."""
        return self.raw.name

    @cached_property
    def declared_unit(self) -> float | None:
        """Metres in the unit of the band, or else of the vertical CRS, if there is one."""
        crs = self.raw.grid.crs
        vertical = crs and re.search(r'VERT_CS\[.*?UNIT\["[^"]*",([\d.]+)', crs.to_wkt())
        band = next(filter(None, map(_band_unit, self.raw.sheets)), None)
        return band or (float(vertical[1]) if vertical else None)

    @property
    def metres_per_unit(self) -> float:
        """Metres in the unit that the values are read in."""
        return self.unit or self.declared_unit or 1.0

    @property
    def notes(self) -> list[str]:
        """A note if the file gives reason to doubt that its values are metres."""
        crs = self.raw.grid.crs
        if self.unit or self.declared_unit or not (crs and "foot" in crs.linear_units.lower()):
            return []
        return [
            f"{self.name} is placed in feet but declares no unit of height, so its heights are "
            "taken as metres. If they are feet, give --height-unit ft."
        ]

    @property
    def grid(self) -> Grid:
        """The file's pixels."""
        return self._layer.grid

    @property
    def paths(self) -> list[str]:
        """The files behind the layer."""
        return self.raw.paths

    @property
    def fingerprint(self) -> str:
        """Text that changes with the files, their unit and their place."""
        return digest(self._layer.fingerprint, self.unit, self.fills)

    def footprints(self) -> list[Grid]:
        """Where there may be heights."""
        return self._layer.footprints()

    def read(self, grid: Grid) -> Patch:
        """Metres on any grid."""
        return self._layer.read(grid)


def read_metres(layer: Layer, grid: Grid) -> np.ndarray:
    """A layer of heights as (rows, columns), with NaN in its holes."""
    values, valid = layer.read(grid)
    return values[..., 0] if valid.all() else np.where(valid, values[..., 0], np.float32("nan"))


def open_surface(
    path: str | Path, unit: str | float | None, declared: Declared, over: Grid | None = None
) -> Surface:
    """Heights in metres, from one band in `unit`, else in the unit it declares, else in metres.

    `declared` is about the image `over` which they lie, so only its CRS and pixel size count.
    Without georeferencing, the heights are taken to cover the same ground as the image.
    """
    crs = declared.crs or (over.crs if over else None)
    surface = surface_of(path, Declared(pixel_size=declared.pixel_size, crs=crs))
    return replace(surface, over=over, unit=None if unit is None else parse_unit(unit))


def surface_of(path: str | Path, declared: Declared) -> Surface:
    """A file of heights, where `declared` is about that file itself."""
    raw = open_raster(path, declared)
    if raw.count > 1:
        raise InputError(
            f"{raw.name} has {raw.count} bands, and a height model has one. Give the file of "
            "heights, not a photograph or a coloured picture of them."
        )
    if raw.colormap is not None:
        raise InputError(
            f"{raw.name} has a colour table, so its values are classes or colours. "
            "Give the file of heights."
        )
    first, *rest = raw.sheets
    unit = _band_unit(first) or 1
    if other := next((sheet for sheet in rest if (_band_unit(sheet) or 1) != unit), None):
        raise InputError(
            f"{other.header.name} differs from {first.header.name} in its unit of height. "
            "Convert one, or declare the same unit in both."
        )
    return Surface(raw)


def parse_unit(unit: str | float) -> float:
    """Metres in one unit, given by name or as a number."""
    try:
        metres = _metres_per(str(unit)) or float(unit)
    except ValueError:
        metres = math.nan
    if not 0 < metres < math.inf:
        raise InputError(
            f"--height-unit {unit} is not a unit. Give m, dm, cm, mm, ft, us-ft, "
            "or the metres in one unit as a number."
        )
    return metres


def _band_unit(sheet: Sheet) -> float | None:
    """The unit that a file names, also among other words, as in `feet above NAVD88`."""
    text = sheet.header.units or sheet.header.tags.get("units", "")
    words = map(_metres_per, [text, *re.findall(r"[a-z]+", text, re.I)])
    return next(filter(None, words), None)


def _metres_per(name: str) -> float | None:
    letters = re.sub(r"[\s_.-]", "", name.lower())
    matches = (size for names, size in _METRES_PER_UNIT.items() if re.fullmatch(names, letters))
    return next(matches, None)
