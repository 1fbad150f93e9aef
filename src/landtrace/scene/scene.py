"""A scene: an image and the layers that go with it, read together on any grid."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rasterio.windows import Window

from landtrace import limits
from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, blocks_touching, digest, occupied
from landtrace.scene.pairing import laid_over, name_of

if TYPE_CHECKING:
    from landtrace.scene.region import Region

UNKNOWN_HEIGHT = -1.0


class Sample(NamedTuple):
    """A network's inputs by name, each (rows, columns, channels), and where a result counts."""

    inputs: dict[str, np.ndarray]
    valid: np.ndarray


@dataclass(frozen=True)
class Scene:
    """An image, with perhaps an earlier one, heights above ground and an area of interest."""

    image: Layer
    before: Layer | None = None
    height: Layer | None = None
    aoi: Region | None = None

    def __post_init__(self) -> None:
        for name in ("before", "height"):
            if (layer := getattr(self, name)) is not None:
                object.__setattr__(self, name, laid_over(layer, self.grid))

    @property
    def grid(self) -> Grid:
        """The image's own pixels."""
        return self.image.grid

    @property
    def paths(self) -> list[str]:
        """Every file that the scene reads."""
        return [path for part in self._parts if part is not None for path in part.paths]

    @property
    def fingerprint(self) -> str:
        """Text that changes when any input does."""
        return digest(*(part and part.fingerprint for part in self._parts))

    @property
    def _parts(self) -> tuple[Layer | Region | None, ...]:
        return self.image, self.before, self.height, self.aoi

    def working_grid(self, pixel_size_m: float | None) -> Grid:
        """The grid on which a model of this resolution runs; None is the image's own pixels."""
        if pixel_size_m is not None:
            _check_resolution(self.image, pixel_size_m)
            if self.before is not None and self.before.grid.georeferenced:
                _check_resolution(self.before, pixel_size_m)
        return self.grid.at_resolution(pixel_size_m)

    def blocks(self, grid: Grid, size: int) -> list[Window]:
        """The blocks of `grid` in which there may be a result, in row order."""
        windows = [grid.window_of(footprint) for footprint in self.image.footprints()]
        if self.aoi is None:
            blocks = blocks_touching(windows, grid, size)
        else:
            blocks = self.aoi.blocks(windows, grid, size)
        if self.before is not None:
            earlier = set(occupied(self.before, grid, size))
            blocks = [block for block in blocks if block in earlier]
        return blocks

    def read(self, grid: Grid) -> Sample:
        """The inputs on `grid`: images are 0 in their holes, and unknown heights are -1.

        Pixels outside the area of interest are not valid but keep their values, as context.
        """
        image, valid = self.image.read(grid)
        inputs = {"image": image}
        if self.before is not None:
            inputs["before"], seen = self.before.read(grid)
            valid = valid & seen
        if self.height is not None:
            metres, known = self.height.read(grid)
            metres = np.maximum(metres, 0, dtype=np.float32)
            metres[~known] = UNKNOWN_HEIGHT
            inputs["height"] = metres
        return Sample(inputs, valid if self.aoi is None else valid & self.aoi.mask(grid))

    def valid(self, grid: Grid) -> np.ndarray:
        """Where a result counts, pixel for pixel. Files that can have no holes are not decoded."""
        valid = np.ones(grid.shape, bool) if self.aoi is None else self.aoi.mask(grid)
        for layer in (self.image, self.before):
            if layer is not None:
                cheap = getattr(layer, "read_valid", None)
                valid &= cheap(grid) if cheap else layer.read(grid).valid
        return valid


def _check_resolution(layer: Layer, pixel_size_m: float) -> None:
    grid, name = layer.grid, name_of(layer)
    if grid.resolution is None:
        if grid.transform.is_identity:
            raise InputError(
                f"{name} has no georeferencing, so the size of its pixels is unknown. Give it in "
                "metres, such as --pixel-size 0.3."
            )
        raise InputError(
            f"{name} has coordinates but no CRS, so the size of its pixels is unknown. Give its "
            "CRS, such as --input-crs EPSG:32633, or the size in metres with --pixel-size."
        )
    coarsest = pixel_size_m * limits.MAX_ENLARGEMENT
    if grid.resolution > coarsest * 1.02:
        raise InputError(
            f"{name} is too coarse for this model: its pixels are {grid.resolution:,.2f} m, and "
            f"the model works at {pixel_size_m:.2g} m. Use imagery of {coarsest:.2g} m or finer, "
            "or train a model at this resolution."
        )
    if grid.resolution < limits.MIN_PIXEL_SIZE_M:
        raise InputError(
            f"{name} has pixels of {grid.resolution:.2g} m, too small for an aerial image. Its CRS "
            "or --pixel-size is likely wrong: correct that."
        )
