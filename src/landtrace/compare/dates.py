"""Decides what changed in one block, from everything that the two dates show there."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np

from landtrace.compare.hidden import is_blank, is_veiled
from landtrace.compare.likeness import likeness
from landtrace.compare.regions import Components, Region, without_slivers
from landtrace.scene.kernels import widen

# The other date lacks a building if its mean probability there is below this.
ABSENT = 0.3
# The least certainty that is reported as a change, of a building, a part, and a height.
CERTAIN, CERTAIN_OF_PART, CERTAIN_OF_HEIGHT = 0.45, 0.6, 0.2
# The least edge around a roof. Bare ground that is taken for one fades out instead.
OUTLINED = 0.3
# The least mean building probability where a change in height counts.
ROOFED = 0.4
# Likeness up to which places are unrelated, and from which they are the same.
UNRELATED, ALIKE = 0.1, 0.6
# A trained model is overruled only by pictures that are all but identical.
IDENTICAL = 0.8
# Metres: a narrower part of a building is a leaning wall or a loose outline.
PART_WIDTH = 4.0
# Metres of height: a storey is more than the first, and the second is the noise of a survey.
STOREY, LEVEL = 1.8, 0.5
# Two DSMs differ along every wall, in a strip of up to so many metres, or cells of the coarser.
WALL_M, WALL_CELLS = 3.0, 2
# Cells along a collar that warping may have mixed with it.
RIM_CELLS = 4


class Code(IntEnum):
    """The values of a change raster."""

    UNCHANGED = 0
    CHANGED = 1
    NEW = 2
    DEMOLISHED = 3
    ALTERED = 4


@dataclass(frozen=True)
class Date:
    """One date of a block: building and edge probabilities (0..255), and its brightness on call."""

    building: np.ndarray
    edge: np.ndarray
    read_picture: Callable[[], np.ndarray]
    cloud_detail: Callable[[], float]

    @cached_property
    def picture(self) -> np.ndarray:
        """The brightness, which is decoded only if something may have changed."""
        return self.read_picture()

    def hides(self, region: Region, other: Date) -> bool:
        """Whether it is blank or veiled over ground that the other date shows."""
        blank = is_blank(region, self.picture) and not is_blank(region, other.picture)
        return blank or self.veils(region)

    def veils(self, region: Region) -> bool:
        """Whether cloud or a flat fill lies over the region, and goes on around it."""
        return is_veiled(region, self.picture, self.cloud_detail())


@dataclass(frozen=True)
class Evidence:
    """What is known of a block whose pixels are `metres` wide.

    `rise` is metres gained, or NaN, and `cell_m` is the pixel size of the coarser DSM.
    """

    before: Date
    after: Date
    seen: np.ndarray
    metres: float
    rise: np.ndarray | None = None
    cell_m: float = 0.0


@dataclass(frozen=True)
class Change:
    """One changed place. `strength` (0..255, block-sized) falls through 128 at its outline."""

    region: Region
    code: Code
    confidence: float
    strength: np.ndarray


def changes_of_buildings(evidence: Evidence, threshold: float, min_area: float) -> list[Change]:
    """Buildings, and large parts of buildings, that one date has and the other surely lacks."""
    least = min_area / evidence.metres**2
    before, after = evidence.before, evidence.after
    gone = _only_on(before, after, Code.DEMOLISHED, evidence, threshold, least)
    return gone + _only_on(after, before, Code.NEW, evidence, threshold, least)


def changes_of_ground(
    evidence: Evidence, changed: np.ndarray, threshold: float, min_area: float
) -> list[Change]:
    """The places that a trained model marks in `changed`, typed by the buildings there."""
    strength = _centred(changed, threshold)
    parts = Components((strength > 127) & evidence.seen)
    confidence = parts.mean(changed) / 255
    was, now = (parts.mean(date.building) / 255 for date in (evidence.before, evidence.after))
    return [
        Change(region, _type_of(was[number], now[number]), confidence[number], strength)
        for number, region in parts.regions(parts.pixels * evidence.metres**2 >= min_area)
        if likeness(region, evidence.after.picture, evidence.before.picture) < IDENTICAL
    ]


def in_sight(changes: list[Change], evidence: Evidence) -> list[Change]:
    """The changes that no cloud or fill explains. A date on which a roof stands shows the place."""
    before, after = evidence.before, evidence.after

    def is_hidden(code: Code, region: Region) -> bool:
        match code:
            case Code.NEW:
                return before.hides(region, after)
            case Code.DEMOLISHED:
                return after.hides(region, before)
            case Code.CHANGED:  # It may itself be pure white, as a tent is.
                return before.veils(region) or after.veils(region)
        return False

    return [each for each in changes if not is_hidden(each.code, each.region)]


def changes_of_height(evidence: Evidence, known: list[Change], min_area: float) -> list[Change]:
    """Roofs that rose or fell by a storey, outside the changes that are `known`."""
    if evidence.rise is None:
        return []
    free = evidence.seen.copy()
    for change in known:
        free[change.region.box] &= ~widen(change.region.mask, 2)
    changes, cell = [], evidence.cell_m / evidence.metres
    strip = max(WALL_M / evidence.metres, WALL_CELLS * cell)
    rim = widen(without_slivers(np.isnan(evidence.rise), 2 * strip), round(RIM_CELLS * cell))
    for gain, higher in ((evidence.rise, evidence.after), (-evidence.rise, evidence.before)):
        moved = _on_roofs(without_slivers((gain >= STOREY) & free, strip), higher.building)
        moved = without_slivers(moved, strip)
        parts, strength = Components(moved), moved.view(np.uint8) * 255
        roofed = parts.mean(higher.building) / 255
        large = parts.pixels * evidence.metres**2 >= max(min_area, PART_WIDTH**2)
        for number, region in parts.regions(large & (roofed >= ROOFED) & (parts.mean(rim) < 1)):
            # A crown that grew over a roof is rough; a storey lifts it evenly.
            low, middle, high = np.percentile(region.of(gain), (25, 50, 75))
            confidence = roofed[number] * min(middle / 2.5, 1) * (low / high)
            if confidence >= CERTAIN_OF_HEIGHT:
                changes.append(Change(region, Code.ALTERED, confidence, strength))
    return changes


def _on_roofs(moved: np.ndarray, building: np.ndarray) -> np.ndarray:
    """What moved on roofs, less the crowns that stand beside one and reach partly over it."""
    roofed = widen(building > 64, 2)
    if not (moved & roofed).any():
        return moved & roofed
    lumps, roofs = Components(moved), Components(building > 64)
    on_roof = lumps.paint(lumps.mean(building) >= 255 * ROOFED)
    lifted = widen(roofs.paint(roofs.mean(moved) >= 0.5), 2)
    return moved & roofed & (on_roof | lifted)


def _only_on(
    own: Date, other: Date, code: Code, evidence: Evidence, threshold: float, least: float
) -> list[Change]:
    strength = _centred(own.building, threshold)
    roofs = (strength > 127) & evidence.seen
    missing = roofs & (other.building < 255 * ABSENT)
    if not missing.any():
        return []
    # The edge band parts neighbours, and what it leaves is safe from a misfit of a pixel or two.
    cores = roofs & (own.edge < 128)
    buildings, band = Components(cores), roofs & ~cores
    lacking = buildings.mean(other.building) < 255 * ABSENT
    found = []
    for _, core in buildings.regions(lacking & (buildings.pixels >= least / 6)):
        whole = Region(core.box, core.mask | core.grown(2, band).mask)
        if whole.pixels >= least:
            found.append((whole, code, CERTAIN))
    standing = widen(buildings.paint(~lacking), 1) & missing
    parts = Components(without_slivers(standing, PART_WIDTH / evidence.metres))
    for _, part in parts.regions(parts.pixels >= least):
        found.append((part.grown(1, missing), Code.ALTERED, CERTAIN_OF_PART))
    rise = evidence.rise
    gain = rise if rise is None or code == Code.NEW else -rise
    changes = []
    for region, kind, needed in found:
        # A roof that is smaller than a cell of the DSM need not lift it.
        measured = gain if region.pixels * evidence.metres**2 >= evidence.cell_m**2 else None
        if (certainty := _certainty(region, own, other, measured, needed)) >= needed:
            changes.append(Change(region, kind, certainty, strength))
    return changes


def _certainty(
    region: Region, own: Date, other: Date, gain: np.ndarray | None, needed: float
) -> float:
    """How sure it is that the roof which `own` shows in the region is not there on `other`.

    `gain` is the metres by which `own` is higher.
    """
    contrast = float(region.of(own.building).mean() - region.of(other.building).mean()) / 255
    moved = region.of(gain) if gain is not None else np.array([np.nan])
    if contrast < needed or np.mean(np.abs(moved) < LEVEL) > 0.75:
        return 0.0
    rim = Region(region.box, widen(region.mask, 1) & widen(~region.mask, 1))
    if rim.of(own.edge).sum() < 255 * OUTLINED * rim.pixels:
        return 0.0
    if other.hides(region, own):
        return 0.0
    alike = likeness(region, own.picture, other.picture)
    certainty = contrast * min(max((ALIKE - alike) / (ALIKE - UNRELATED), 0), 1)
    # If the heights agree and the pictures do not, it is for `changes_of_height` to call altered.
    return (1 + certainty) / 2 if certainty and np.mean(moved >= STOREY) > 0.5 else certainty


def _type_of(was: float, now: float) -> Code:
    """The kind of a change, from the mean building probability before and after."""
    if max(was, now) < 0.4:
        return Code.CHANGED
    if abs(now - was) >= 0.3:
        return Code.NEW if now > was else Code.DEMOLISHED
    return Code.ALTERED if min(was, now) >= 0.5 else Code.CHANGED


def _centred(probability: np.ndarray, threshold: float) -> np.ndarray:
    """Probabilities stretched so that the threshold lies between 127 and 128."""
    table = np.interp(np.arange(256), (0, 255 * threshold, 255), (0, 127.5, 255))
    return cv2.LUT(probability, np.rint(table).astype(np.uint8))
