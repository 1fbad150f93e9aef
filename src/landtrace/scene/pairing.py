"""Laying one layer over another when either has no georeferencing."""

from dataclasses import dataclass, replace

from affine import Affine

from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, Patch, digest


def laid_over(layer: Layer, grid: Grid) -> Layer:
    """`layer` itself if both are placed; else the layer stretched corner to corner over `grid`."""
    own = layer.grid
    if own.georeferenced and grid.georeferenced:
        return layer
    has_transforms = not (own.transform.is_identity or grid.transform.is_identity)
    if has_transforms and replace(own, crs=grid.crs).overlaps(grid):  # World files, say.
        return _Moved(layer, replace(own, crs=grid.crs))
    across, down = grid.width / own.width, grid.height / own.height
    if abs(own.height * across - grid.height) > max(across, 1) * (across != 1):
        raise InputError(
            f"{name_of(layer)} is {own.width} x {own.height} pixels and must lie over an image of "
            f"{grid.width} x {grid.height}. Without georeferencing on both, they must cover the "
            "same ground: crop them alike, or georeference them."
        )
    if own.shape == grid.shape:
        return layer if own == grid else _Moved(layer, grid)
    return _Moved(layer, replace(grid.scaled(across, down), width=own.width, height=own.height))


def name_of(layer: Layer) -> str:
    """What to call a layer in a message."""
    return getattr(layer, "name", None) or next(iter(layer.paths), "A layer")


@dataclass(frozen=True)
class _Moved:
    """A layer whose pixels are taken to lie on `grid`."""

    layer: Layer
    grid: Grid

    @property
    def paths(self) -> list[str]:
        return self.layer.paths

    @property
    def fingerprint(self) -> str:
        return digest(self.layer.fingerprint, tuple(self.grid.transform))

    def read(self, grid: Grid) -> Patch:
        own = self.layer.grid
        back: Affine = own.transform @ ~self.grid.transform
        return self.layer.read(replace(grid, transform=back @ grid.transform, crs=own.crs))

    def footprints(self) -> list[Grid]:
        return [self.grid]
