"""Height above ground, from whichever height files the user has."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from landtrace import limits
from landtrace.errors import InputError
from landtrace.scene.folder import by_stem
from landtrace.scene.grid import Grid
from landtrace.scene.ground_layer import Ground
from landtrace.scene.height_checks import (
    check_normalised,
    check_pair,
    confirm,
    sample,
    without_fills,
)
from landtrace.scene.kernels import masked
from landtrace.scene.layer import Layer, Patch, digest
from landtrace.scene.source import Declared, display_name, raster_files
from landtrace.scene.surface import Surface, open_surface, parse_unit

__all__ = ["AboveGround", "Heights", "above_ground", "in_unit", "open_heights", "open_surface"]

_ROLES = ("ndsm", "dsm", "dtm")


@dataclass(frozen=True)
class Heights:
    """The HEIGHT options: an nDSM, or a DSM with or without a DTM. False when there is none."""

    ndsm: str | Path | None = None
    dsm: str | Path | None = None
    dtm: str | Path | None = None
    unit: str | float | None = None

    def __post_init__(self) -> None:
        if self.ndsm and (self.dsm or self.dtm):
            raise InputError(
                f"{display_name(self.ndsm)} is already height above ground. "
                "Give --ndsm alone, or --dsm with or without --dtm."
            )
        if self.dtm and not self.dsm:
            raise InputError(
                f"{display_name(self.dtm)} is the ground alone. Give the surface too, with --dsm."
            )
        if self.unit is not None:
            parse_unit(self.unit)

    def __bool__(self) -> bool:
        return bool(self.ndsm or self.dsm)

    @property
    def files(self) -> dict[str, str | Path]:
        """The paths that were given, by option."""
        return {role: path for role in _ROLES if (path := getattr(self, role))}

    def by_stem(self, stems: Collection[str]) -> dict[str, Heights]:
        """The heights of each tile of a batch, from folders whose files have the tiles' stems."""
        chosen = {role: _paired(path, stems) for role, path in self.files.items()}
        return {
            stem: Heights(**{role: files[stem] for role, files in chosen.items()}, unit=self.unit)
            for stem in stems
        }

    def for_stem(self, stem: str) -> Heights:
        """The heights of one tile. For many, `by_stem` lists the folders only once."""
        return self.by_stem([stem])[stem]


def _paired(path: str | Path, stems: Collection[str]) -> Mapping[str, str | Path]:
    if not Path(path).is_dir():
        if len(stems) > 1:
            raise InputError(
                f"{display_name(path)} is one file, and the tiles have no georeferencing to place "
                "them on it. Give a folder with a file of heights for each, of the same name."
            )
        return dict.fromkeys(stems, path)
    files = by_stem(raster_files(Path(path)))
    if missing := next((stem for stem in stems if stem not in files), None):
        raise InputError(
            f"{path} has no file for the tile {missing}. Tiles with no georeferencing pair by "
            f"name: add {missing}.tif to it."
        )
    return files


@dataclass(frozen=True)
class AboveGround:
    """A layer of float32 metres, never negative: `top` less `ground`, or `top` as it is."""

    top: Surface
    ground: Layer | None = None
    doubts: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        """What the user should know of the files."""
        return [*self.top.notes, *self.doubts]

    @property
    def grid(self) -> Grid:
        """The pixels of the surface."""
        return self.top.grid

    @property
    def paths(self) -> list[str]:
        """The files behind the layer."""
        return list(dict.fromkeys(self.top.paths + (self.ground.paths if self.ground else [])))

    @property
    def fingerprint(self) -> str:
        """Text that changes when the files or their settings do."""
        return digest(self.top.fingerprint, self.ground and self.ground.fingerprint)

    def footprints(self) -> list[Grid]:
        """Where there may be heights."""
        return self.top.footprints()

    def read(self, grid: Grid) -> Patch:
        """Heights on any grid."""
        metres, valid = self.top.read(grid)
        if self.ground and valid.any():
            ground, known = self.ground.read(grid)
            metres -= ground
            valid &= known
        return masked(np.maximum(metres, 0, out=metres), valid)


def open_heights(
    heights: Heights, over: Grid, declared: Declared, workdir: Path | None = None
) -> AboveGround | None:
    """Height above ground over an image's grid, or None if no heights were given.

    The ground of a DSM alone is estimated as it is read, and kept in `workdir` if it is large.
    """
    if not heights:
        return None
    files = {role: open_surface(path, None, declared, over) for role, path in heights.files.items()}
    files = dict(zip(files, in_unit(list(files.values()), heights.unit), strict=True))
    if ndsm := files.get("ndsm"):
        confirm(partial(check_normalised, ndsm), ndsm, over, sample(ndsm, over))
        return AboveGround(ndsm)
    return above_ground(files["dsm"], files.get("dtm"), over, workdir)


def in_unit(surfaces: list[Surface], unit: str | float | None) -> list[Surface]:
    """Give `unit` to the surfaces that declare none, or to all if they all declare one."""
    if unit is None:
        return surfaces
    overrule = all(surface.declared_unit for surface in surfaces)
    return [
        each if each.declared_unit and not overrule else replace(each, unit=parse_unit(unit))
        for each in surfaces
    ]


def above_ground(
    dsm: Surface, dtm: Surface | None, over: Grid, workdir: Path | None = None
) -> AboveGround:
    """A surface less its terrain model, or less the ground that is estimated from it."""
    samples = sample(dsm, over)
    dsm = without_fills(dsm, samples)
    if dtm is None:
        if dsm.grid.resolution is None:
            raise InputError(
                f"{dsm.name} has no georeferencing, and finding the ground needs the size of its "
                "pixels. Give --pixel-size in metres, or a DTM."
            )
        if dsm.grid.resolution > limits.MAX_DSM_PIXEL_M:
            raise InputError(
                f"{dsm.name} has pixels of {dsm.grid.resolution:,.0f} m, too coarse to tell the "
                f"ground from what stands on it. Give a DTM too, or a DSM of "
                f"{limits.MAX_DSM_PIXEL_M} m or finer."
            )
        dsm = replace(dsm, read_twice=True)
        return AboveGround(dsm, Ground(dsm, workdir))
    dtm = without_fills(dtm, sample(dtm, over))
    doubts = confirm(partial(check_pair, dsm, dtm), dsm, over, samples)
    return AboveGround(dsm, dtm, tuple(doubts))
