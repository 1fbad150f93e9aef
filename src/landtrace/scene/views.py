"""One layer seen in another way: moved, confined to some of its ground, or as a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from landtrace.scene.coregister import ShiftField, centre
from landtrace.scene.grid import Grid
from landtrace.scene.interpolate import slopes
from landtrace.scene.kernels import widen
from landtrace.scene.layer import Layer, Patch, digest
from landtrace.scene.pairing import name_of
from landtrace.scene.scene import Scene
from landtrace.scene.surface import read_metres

# A read is shifted in squares of this many pixels, each by whole pixels, which blurs nothing.
_CELL = 128
# Metres. The strip that so slight a shift uncovers is too thin to hold a building, so it keeps
# its unmoved pixels: two images of one extent then give a map with no nodata along its edge.
_SLIGHT = 4.0


@dataclass(frozen=True)
class _View:
    layer: Layer

    @property
    def name(self) -> str:
        return name_of(self.layer)

    @property
    def paths(self) -> list[str]:
        return self.layer.paths

    def read(self, grid: Grid) -> Patch:
        return self.layer.read(grid)

    def read_valid(self, grid: Grid) -> np.ndarray:
        return Scene(self.layer).valid(grid)


@dataclass(frozen=True)
class Confined(_View):
    """A layer that takes `grid` for its own, and asks for work only in `windows` of it."""

    grid: Grid
    windows: Sequence[Window]

    @property
    def fingerprint(self) -> str:
        """Text that changes with the layer and with the ground."""
        return digest(self.layer.fingerprint, self.grid, self.windows)

    def footprints(self) -> list[Grid]:
        """The windows. Pixels around them are still read, as context."""
        return [self.grid.window(window) for window in self.windows]


@dataclass(frozen=True)
class Relief(_View):
    """Heights as a picture that can be matched with another: white walls on black ground."""

    @property
    def grid(self) -> Grid:
        """The layer's own pixels."""
        return self.layer.grid

    @property
    def fingerprint(self) -> str:
        """Text that changes with the layer."""
        return digest("relief", self.layer.fingerprint)

    def footprints(self) -> list[Grid]:
        """Where the layer may hold data."""
        return self.layer.footprints()

    def read(self, grid: Grid) -> Patch:
        """The steepness on any grid. Specks of nodata, which lidar has all over, count as flat."""
        steepness = np.hypot(*slopes(read_metres(self.layer, grid)))
        picture = 255 * np.tanh(np.nan_to_num(steepness) / 3)
        return Patch(picture.astype(np.uint8)[..., None], widen(np.isfinite(steepness), 2))


@dataclass(frozen=True)
class Shifted(_View):
    """A layer whose pixels are moved so that they lie on the image that `field` was measured on."""

    field: ShiftField

    @property
    def grid(self) -> Grid:
        """The layer's own pixels."""
        return self.layer.grid

    @property
    def fingerprint(self) -> str:
        """Text that changes with the layer and with the shift."""
        return digest(self.layer.fingerprint, self.field.grid, self.field.steps.tobytes())

    def footprints(self) -> list[Grid]:
        """Where the layer held data before it was moved."""
        return self.layer.footprints()

    def read(self, grid: Grid) -> Patch:
        """The moved layer on any grid."""
        return Patch(*self._moved(self.layer.read, grid))

    def read_valid(self, grid: Grid) -> np.ndarray:
        """Where the moved layer has data."""
        return self._moved(lambda around: [Scene(self.layer).valid(around)], grid)[0]

    def _moved(
        self, read: Callable[[Grid], Sequence[np.ndarray]], grid: Grid
    ) -> Sequence[np.ndarray]:
        """The arrays that `read` gives, of which the last says where there is data."""
        cells = list(grid.blocks(max(_CELL, max(grid.shape) // 12)))
        steps = self._steps(grid, cells)
        reached = np.vstack([steps, (0, 0)]) if self._is_slight else steps
        low, spread = reached.min(axis=0), np.ptp(reached, axis=0)
        sources = read(grid.window(Window(*low.tolist(), *(spread + grid.shape[::-1]).tolist())))
        if not spread.any():
            return sources
        moved = [np.empty(grid.shape + source.shape[2:], source.dtype) for source in sources]
        for cell, (across, down) in zip(cells, (steps - low).tolist(), strict=True):
            left, top, width, height = cell.flatten()
            for source, target in zip(sources, moved, strict=True):
                origin = source[top + down :, left + across :]
                target[top : top + height, left : left + width] = origin[:height, :width]
        if self._is_slight and not moved[-1].all():
            holes, unmoved = ~moved[-1], Window(*(-low).tolist(), *grid.shape[::-1]).toslices()
            for source, target in zip(sources, moved, strict=True):
                target[holes] = source[unmoved][holes]
        return moved

    @cached_property
    def _is_slight(self) -> bool:
        widths = np.abs(self.field.metres).max(axis=1)
        return bool(len(widths) and np.median(widths) <= _SLIGHT)

    def _steps(self, grid: Grid, cells: list[Window]) -> np.ndarray:
        centres = np.array([centre(cell) for cell in cells])
        places = self.field.grid.to_pixels(grid.to_world(centres), grid.crs)
        sources = self.field.grid.to_world(places + self.field.at(places))
        return np.rint(grid.to_pixels(sources, self.field.grid.crs) - centres).astype(int)
