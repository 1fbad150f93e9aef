"""Refuses heights that are not what they are said to be, judging by a few samples."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.ground import open_ground
from landtrace.scene.layer import occupied
from landtrace.scene.surface import HIGHEST_M, Surface, read_metres

_SAMPLE_M, _SAMPLE_PX = 2.0, 128
_SAMPLES, _TRIES = 3, 64
_FEWEST_CELLS = 100
# Real surfaces in decimetres have 5 to 20% of such steps, and in metres none.
_CLIFF_M, _MOST_CLIFFS, _COARSEST_FOR_STEPS_M = 40, 0.03, 5
_OFFSET_M = 0.5  # more than grass, or the noise of a survey
_FILLS = (0, -1, -99, -100)
_LEAST_DROP_M, _ABOVE_ROOFS_M = 2, 50
_WIDE_M2, _ACROSS, _IN_ONE_PIECE = 10_000, 0.9, 0.98
_OUT_OF_RANGE = (
    f"Values over {HIGHEST_M:,.0f} m count as nodata: if they are cm or mm, give --height-unit."
)

Samples = list[tuple[Grid, np.ndarray]]


def sample(surface: Surface, over: Grid, count: int = _SAMPLES) -> Samples:
    """A few patches of the surface where it meets the image. Refuses one that nowhere does."""
    cell_m = max(_SAMPLE_M, surface.grid.resolution or 0)
    grid = over.at_resolution(cell_m)
    touches = any(over.overlaps(sheet) for sheet in surface.footprints())
    windows = occupied(surface, grid, _SAMPLE_PX) if touches else []
    if not windows:
        raise InputError(
            f"{surface.name} does not overlap the image: it covers {_extent(surface.grid)}, and "
            f"the image {_extent(over)}. Give heights of the same place, or correct their CRS."
        )
    order = np.random.default_rng(0).permutation(len(windows))[:_TRIES]
    found = _with_data(surface, (grid.window(windows[i]) for i in order), count)
    # One plain tile of many may well be empty, and it is paired by name, not by place.
    if not found and len(windows) <= _TRIES and over.georeferenced:
        if over is surface.grid:
            raise InputError(f"{surface.name} holds only nodata. {_OUT_OF_RANGE}")
        raise InputError(
            f"{surface.name} does not overlap the image with any height: it holds only nodata "
            f"there. Give heights of the same place. {_OUT_OF_RANGE}"
        )
    _check_steps(surface, found)
    return found


def confirm[T](check: Callable[[Samples], T], surface: Surface, over: Grid, few: Samples) -> T:
    """Refuse only what many samples bear out: a few may all lie in a forest."""
    try:
        return check(few)
    except InputError:
        return check(sample(surface, over, _TRIES))


def _check_steps(surface: Surface, samples: Samples) -> None:
    """Refuse bare whole numbers that jump too often to be metres."""
    raw = surface.raw
    stated = surface.unit or surface.declared_unit or raw.scale != 1
    if stated or raw.dtype.kind == "f" or (surface.grid.resolution or 0) > _COARSEST_FOR_STEPS_M:
        return
    fills = without_fills(surface, samples).fills
    land = (np.where(np.isin(metres, fills), np.nan, metres) for _, metres in samples)
    steps = np.abs(_finite([np.diff(metres, axis=axis) for metres in land for axis in (0, 1)]))
    if len(steps) > 10 * _FEWEST_CELLS and (share := np.mean(steps > _CLIFF_M)) > _MOST_CLIFFS:
        raise InputError(
            f"{surface.name} steps by over {_CLIFF_M} between {share:.0%} of neighbouring places, "
            "too often for metres. Give its unit with --height-unit (m, if they are metres), or "
            "the heights themselves if it is a hillshade or a stretched picture of them."
        )


def _with_data(surface: Surface, grids: Iterator[Grid], count: int) -> Samples:
    """Patches with relief, and one without: a collar or the sea says nothing of the land."""
    land: Samples = []
    level: Samples = []
    for grid in grids:
        metres = read_metres(surface, grid)
        if len(values := _finite([metres])):
            (land if np.ptp(values) > 0.001 else level).append((grid, metres))
        if len(land) == count:
            break
    return land + level[:1]


def _extent(grid: Grid) -> str:
    west, south, east, north = (f"{edge:.8g}" for edge in grid.bounds)
    code = grid.crs and grid.crs.to_epsg()
    return f"x {west} to {east}, y {south} to {north}" + (f" in EPSG:{code}" if code else "")


def _finite(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([values[np.isfinite(values)] for values in arrays] or [np.empty(0)])


def without_fills(surface: Surface, samples: Samples) -> Surface:
    """An elevation model whose usual fill values are holes if they lie below its land."""
    levels = (np.array(_FILLS) * surface.raw.scale + surface.raw.offset) * surface.metres_per_unit
    patches = [np.where(np.isclose(z[..., None], levels).any(-1), np.nan, z) for _, z in samples]
    land = _finite(patches)
    low, high = np.percentile(land, [10, 90]) if len(land) else (0, 0)
    # Ground at exactly 0 has roofs standing apart on it. A collar has land in one piece.
    wide = sum(_in_wide_pieces(grid, z) for (grid, _), z in zip(samples, patches, strict=True))
    gap = _LEAST_DROP_M if wide > _IN_ONE_PIECE * len(land) else _ABOVE_ROOFS_M
    # All at one level, the land would be a tower on ground at the fill's level.
    fills = (fill for fill, level in zip(_FILLS, levels, strict=True) if level + gap < low < high)
    return replace(surface, fills=tuple(fills))


def _in_wide_pieces(grid: Grid, metres: np.ndarray) -> int:
    """How many cells lie in pieces that are wider than most roofs, or reach across the patch."""
    stats = cv2.connectedComponentsWithStats(np.isfinite(metres).view(np.uint8))[2]
    _, _, widths, heights, areas = np.asarray(stats)[1:].T
    across = np.maximum(widths / grid.width, heights / grid.height) >= _ACROSS
    wide = areas * (grid.resolution or _SAMPLE_M) ** 2 >= _WIDE_M2
    return int(areas[wide | (across & (areas >= metres.size / 4))].sum())


def check_normalised(surface: Surface, samples: Samples) -> None:
    """Refuse elevations that are given as heights above ground."""
    values = _finite([metres for _, metres in samples])
    if len(values) < _FEWEST_CELLS:
        return
    low, middle = np.percentile(values, [1, 50])
    # Where the ground is nodata, as in a raster of buildings alone, the lowest values are roofs.
    dense = [(grid, metres) for grid, metres in samples if np.isfinite(metres).mean() > 0.6]
    ground = _finite([z[open_ground(z, grid.resolution or _SAMPLE_M)[0]] for grid, z in dense])
    much_ground = len(ground) > 0.2 * len(values) and len(ground) > 25 * _FEWEST_CELLS
    lifted = much_ground and np.median(ground) > 3 and np.percentile(ground, 10) > 0.5
    may_miss_ground = not dense or len(values) < 10 * _FEWEST_CELLS  # or it is all one roof
    if low > (30 if may_miss_ground else 8) or middle > 100 or middle < -3 or lifted:
        raise InputError(
            f"{surface.name} holds absolute elevations, not heights above ground: its middle value "
            f"is {middle:.0f} m and its ground is not at 0. Give it as --dsm instead of --ndsm "
            "(or, if it is not in metres, give --height-unit)."
        )


def check_pair(dsm: Surface, dtm: Surface, samples: Samples) -> list[str]:
    """Refuse a terrain model that cannot be the ground under the samples, and note any doubts."""
    surfaces = [(grid, read_metres(dsm, grid)) for grid, _ in samples]
    heights = [metres - read_metres(dtm, grid) for grid, metres in surfaces]
    if len(above := _finite(heights)) < _FEWEST_CELLS:
        return []
    lowest, low, middle, high = np.percentile(above, [1, 10, 50, 95])
    if middle < -2 or (low < -2 and high < 0.25 * -low):
        raise InputError(
            f"{dsm.name} lies below {dtm.name}, by {-low:.0f} m in places. Swap them if the DTM "
            "was given as the DSM; otherwise give both in one unit and one vertical datum."
        )
    if lowest > 15:
        raise InputError(
            f"{dsm.name} is everywhere {lowest:.0f} m or more above {dtm.name}, so their units or "
            "vertical datums differ. Convert one, or leave out the DTM to estimate the ground."
        )
    return _pair_notes(dsm.name, dtm.name, surfaces, heights)


def _pair_notes(dsm: str, dtm: str, surfaces: Samples, heights: list[np.ndarray]) -> list[str]:
    """Notes if a terrain model is cut out under the roofs, or lies off the open ground."""
    roofs, ground = [], []
    for (grid, metres), above in zip(surfaces, heights, strict=True):
        if np.isfinite(above).any():
            bare, raised = open_ground(metres, grid.resolution or _SAMPLE_M)
            ground.append(above[bare])
            roofs.append(above[raised])
    offsets, gaps = _finite(ground), np.isnan(np.concatenate(roofs))
    if len(offsets) < 10 * _FEWEST_CELLS:
        return []
    notes, instead = [], "or leave out the DTM to estimate the ground."
    if len(gaps) > _FEWEST_CELLS and gaps.mean() > 0.75:
        notes.append(
            f"{dtm} has holes under most roofs, which then have no height. Fill them, as with "
            f"gdal_fillnodata, {instead}"
        )
    low, middle, high = np.percentile(offsets, [10, 50, 90])
    if low > _OFFSET_M or high < -_OFFSET_M:
        notes.append(
            f"On open ground {dsm} lies {middle:+.1f} m from {dtm}, and that goes into every "
            f"height. Give both in one vertical datum, {instead}"
        )
    return notes


def check_same_unit(earlier: Surface, later: Surface, samples: Samples) -> None:
    """Refuse two surfaces of which one is the other in feet. The samples are of the later."""
    pairs = [np.stack([read_metres(earlier, grid), z]).reshape(2, -1) for grid, z in samples]
    both = np.hstack([np.empty((2, 0)), *pairs])
    both = both[:, np.isfinite(both).all(axis=0)]
    if both.shape[1] < _FEWEST_CELLS:
        return
    sizes = np.array([np.median(both, axis=1), both.std(axis=1)])
    for surface, (own, other) in ((earlier, sizes.T), (later, sizes.T[::-1])):
        if abs(other[0]) > 2 and np.allclose(own * 0.3048, other, rtol=np.array([0.03, 0.3])):
            raise InputError(
                f"{surface.name} seems to be in feet: its heights are 3.28 times the other date's. "
                "Declare each file's unit, as with `gdal_edit -units ft`, or convert one."
            )
