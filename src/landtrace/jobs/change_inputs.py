"""The files of a `change` job: one pair of dates, or a batch of pairs of plain tiles."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from landtrace.compare.dates import WALL_CELLS, WALL_M
from landtrace.compare.heights import height_change
from landtrace.errors import InputError
from landtrace.jobs.inputs import declared_for_batch, imagery_for
from landtrace.jobs.options import Options
from landtrace.model.folder import Model
from landtrace.scene.coregister import Shift, ShiftField
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights, in_unit, open_surface
from landtrace.scene.height_checks import check_same_unit, sample, without_fills
from landtrace.scene.imagery import Imagery, open_imagery
from landtrace.scene.source import Declared, batch_files, display_name
from landtrace.scene.surface import Surface
from landtrace.scene.views import Shifted


@dataclass(frozen=True)
class Flight:
    """The files of one date, and what the user declares of its imagery."""

    image: str | Path
    dsm: str | Path | None
    declared: Declared

    def tiles(self, images: dict[str, Path], model: Model) -> dict[str, Flight]:
        """The date's share of each tile of a batch, scaled alike."""
        declared = declared_for_batch(model.card, images.values(), self.declared)
        heights = Heights(dsm=self.dsm).by_stem(list(images))
        return {stem: Flight(path, heights[stem].dsm, declared) for stem, path in images.items()}


@dataclass(frozen=True)
class Inputs:
    """Two dates of one place."""

    before: Flight
    after: Flight

    @property
    def paths(self) -> list[str | Path]:
        """The files or folders, as they were given."""
        return list(self._given.values())

    @property
    def names(self) -> dict[str, str]:
        """The inputs as a report lists them."""
        return {role: display_name(path) for role, path in self._given.items()}

    @property
    def _given(self) -> dict[str, str | Path]:
        given = {"Before": self.before.image, "After": self.after.image}
        heights = {"DSM before": self.before.dsm, "DSM after": self.after.dsm}
        return given | {role: path for role, path in heights.items() if path}

    def images(self, model: Model) -> list[Imagery]:
        """Both dates in the bands that a model reads."""
        return [
            imagery_for(model.card, each.image, each.declared) for each in (self.before, self.after)
        ]

    def surfaces(self, over: Grid, options: Options) -> tuple[Surface, Surface] | None:
        """The two DSMs in metres, if there are any. Refuses one that misses the imagery."""
        if not (self.before.dsm and self.after.dsm):
            return None
        paths = self.before.dsm, self.after.dsm
        opened = [open_surface(path, None, options.declared, over) for path in paths]
        samples = [(each, sample(each, over)) for each in in_unit(opened, options.height_unit)]
        earlier, later = (without_fills(*each) for each in samples)
        if not earlier.grid.overlaps(later.grid):
            raise InputError(
                f"{earlier.name} and {later.name} do not overlap. Give two DSMs of the same place."
            )
        check_same_unit(earlier, later, samples[1][1])
        return earlier, later


def open_inputs(
    before: str | Path,
    after: str | Path,
    dsm_before: str | Path | None,
    dsm_after: str | Path | None,
    model: Model,
    options: Options,
) -> tuple[Inputs, dict[str, Inputs]]:
    """The inputs as given, and those of each tile if they are a batch."""
    if bool(dsm_before) != bool(dsm_after):
        raise InputError(
            f"{display_name(dsm_before or dsm_after or '')} is the height on one date only. "
            "Give both --dsm-before and --dsm-after, or neither."
        )
    declared = options.declared
    inputs = Inputs(Flight(before, dsm_before, declared), Flight(after, dsm_after, declared))
    earlier, later = batch_files(before, declared), batch_files(after, declared)
    if earlier is None and later is None:
        return inputs, {}
    if earlier is None or later is None:
        batch, other = (after, before) if earlier is None else (before, after)
        open_imagery(other, declared)  # If it is missing or damaged, that is the cause to name.
        raise InputError(
            f"{display_name(batch)} is a folder of tiles that are not georeferenced, and "
            f"{display_name(other)} is not such a folder. Give two, or two georeferenced scenes."
        )
    if unpaired := sorted(earlier.keys() ^ later.keys()):
        lone, folder = (earlier, after) if unpaired[0] in earlier else (later, before)
        raise InputError(
            f"{lone[unpaired[0]]} has no pair in {folder}. Tiles with no georeferencing pair by "
            "name: add the missing date, or move this tile away."
        )
    first, second = inputs.before.tiles(earlier, model), inputs.after.tiles(later, model)
    return inputs, {stem: Inputs(first[stem], second[stem]) for stem in later}


def surface_notes(earlier: Surface, later: Surface, apart: ShiftField, over: Grid) -> list[str]:
    """The DSMs' own notes, and others if they are the same, coarse, apart or unlike."""
    notes = earlier.notes + later.notes
    if earlier.fingerprint == later.fingerprint:
        return [*notes, f"{later.name} is the DSM of both dates, so no building can have changed."]
    coarser = max(earlier, later, key=lambda each: each.grid.resolution or 0)
    if (cell_m := coarser.grid.resolution or 0) > WALL_M:
        notes.append(
            f"{coarser.name} has pixels of {cell_m:.2g} m, so a change in height is found only "
            f"where it is over {WALL_CELLS * cell_m:.0f} m wide, and is measured roughly."
        )
    shift = Shift.of(apart.metres, apart.tried)
    if math.hypot(shift.east_m, shift.north_m) >= 1:
        notes.append(f"{earlier.name} was moved onto {later.name}, from {shift}.")
    grids, laid = (grid for grid, _ in sample(later, over)), Shifted(earlier, apart)
    found = (height_change(laid.read(g), later.read(g), np.zeros(g.shape, bool)) for g in grids)
    moved = np.abs(np.concatenate([[], *(rise[np.isfinite(rise)] for rise, _ in found)]))
    if len(moved) and (alike := np.mean(moved < 1)) < 0.5:
        notes.append(
            f"{earlier.name} and {later.name} agree to a metre on only {alike:.0%} of a sample, so "
            "changes in height are doubtful. Both must be DSMs, or both heights above ground."
        )
    return notes
