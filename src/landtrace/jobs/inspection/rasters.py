"""A raster or a folder of them, as imagery, heights or labels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from landtrace.jobs.image_notes import blank_notes, image_notes
from landtrace.jobs.inputs import (
    check_has_heights,
    declared_for_batch,
    open_scene,
    sized_like_training,
)
from landtrace.jobs.inspection.finding import Finding, lon_lat_box
from landtrace.jobs.options import Options
from landtrace.model.backends import choose_runtime
from landtrace.model.folder import Model
from landtrace.scene.height import Heights, above_ground
from landtrace.scene.height_checks import check_normalised, confirm, sample
from landtrace.scene.imagery import open_imagery
from landtrace.scene.labels import open_labels
from landtrace.scene.layer import occupied
from landtrace.scene.scaling import sample_pixels
from landtrace.scene.scene import Scene
from landtrace.scene.source import Raster, batch_files, display_name, open_raster
from landtrace.scene.surface import open_surface
from landtrace.wording import crs_name

KINDS = ("image", "height", "labels")
FEW_VALUES = 24
_HEIGHT_NAME = re.compile(r"(?<![a-z])(n?dsm|dtm|dem|chm|heights?|elevation)(?![a-z])", re.I)


def describe_raster(
    path: str | Path, kind: str | None, models: Mapping[str, Model], options: Options
) -> Finding:
    """One scene; or for a batch, its first tile, and what would stop a model on any tile."""
    tiles = list((batch_files(path, options.declared) or {}).values())
    files: Sequence[str | Path] = tiles or [path]
    raster = open_raster(files[0], options.declared)
    pixels = sample_pixels(raster.sheets)
    # `--bands` is about the imagery, and not about the heights or labels that are given with it.
    named = len(options.declared.bands or ()) == len(raster.sheets[0].header.colours)
    guess = "image" if named else _guess_kind(raster, pixels)
    found = Finding(display_name(path), kind or guess, _grid_facts(raster))
    if tiles:
        found.facts["tiles"] = len(tiles)
        found.notes.append(
            f"A batch of tiles with no georeferencing. The facts are {tiles[0].name}'s."
        )
    if not pixels.size and found.kind == "image":
        found.notes.append("Every pixel that was sampled is nodata or black.")
    if kind is None and guess != "image":
        found.notes.append(f"Its name and values suggest {guess}. If not, say what with --kind.")
    if found.kind == "image":
        _as_image(found, files, models, options)
    elif found.kind == "height":
        _as_height(found, files[0], options)
    else:
        _as_labels(found, files[0], guess_task(raster, pixels), options)
    return found


def guess_task(labels: Raster, pixels: np.ndarray) -> str:
    """The task that a label raster names, or else buildings for a mask and land cover for more."""
    return labels.tags.get("LANDTRACE_TASK") or ("buildings" if _is_mask(pixels) else "landcover")


def _is_mask(pixels: np.ndarray) -> bool:
    """Whether the values are 0 and 1, or black and white with the noise of lossy saving."""
    extreme = (pixels < 24).all(axis=1) | (abs(pixels - 255.0) < 24).all(axis=1)
    in_between = (pixels > 1) & (pixels < 24)
    return not pixels.size or bool(extreme.mean() > 0.98 and in_between.mean() < 0.05)


def _guess_kind(raster: Raster, pixels: np.ndarray) -> str:
    has_palette = any(rgb[:3] != (code,) * 3 for code, rgb in (raster.colormap or {}).items())
    if has_palette or "LANDTRACE_TASK" in raster.tags:
        return "labels"
    named = _HEIGHT_NAME.search("/".join(Path(raster.name).parts[-2:]))
    if raster.count == 1 and (named or raster.units):
        return "height"
    distinct = len(np.unique(pixels[:: 1 + len(pixels) // 20_000], axis=0))
    few = distinct <= FEW_VALUES and bool((pixels == np.rint(pixels)).all())
    if raster.count == 3 and raster.dtype == np.uint8:
        return "labels" if few and distinct > 1 else "image"
    if raster.count > 1:
        return "image"
    if (few and pixels.size) or (raster.dtype == np.uint8 and _is_mask(pixels)):
        return "labels"
    return "image" if raster.dtype.kind == "u" else "height"


def _grid_facts(raster: Raster) -> dict[str, Any]:
    grid, header = raster.grid, raster.sheets[0].header
    holes = {
        f"the value {raster.nodata}": raster.nodata is not None,
        "a mask": header.has_mask,
        "NaN": raster.dtype.kind == "f",
    }
    return {
        "width_px": grid.width,
        "height_px": grid.height,
        "sheets": len(raster.sheets) if len(raster.sheets) > 1 else None,
        "type": raster.dtype.name,
        "nodata": [name for name, used in holes.items() if used],
        "georeferenced": grid.georeferenced,
        "crs": grid.crs and crs_name(grid.crs),
        "pixel_size_m": grid.resolution,
        "extent_degrees": lon_lat_box(grid.outline(8), grid.crs),
    }


def _as_image(
    found: Finding, files: Sequence[str | Path], models: Mapping[str, Model], options: Options
) -> None:
    with found.trying("every job"):
        imagery = open_imagery(files[0], options.declared)
        found.facts["bands"] = list(imagery.file_bands)
        found.facts["value_range"] = list(map(float, imagery.value_range))
        found.facts["nodata"] += ["alpha"] * ("alpha" in imagery.file_bands)
        found.notes.extend(image_notes(imagery, options) + blank_notes(Scene(imagery), options))
    for name, model in {} if found.problems else models.items():
        card = model.card
        job = card.task if name == card.task else f"{card.task} with {name}"
        with found.trying(f"{job} without heights"):
            check_has_heights(model, Heights())
        with found.trying(job):
            choose_runtime(model, options.device, options.numerics)
            sized, notes = sized_like_training(files[0], card, options)
            found.notes.extend(notes)
            declared = declared_for_batch(card, files, sized.declared) if files[1:] else None
            for file in reversed(files):
                grid = open_scene(file, card, sized, declared).working_grid(card.pixel_size_m)
            size = f", with pixels of {grid.resolution:.2f} m" if grid.resolution else ""
            found.notes.append(f"The model {name} would read {', '.join(card.bands)}{size}.")


def _as_height(found: Finding, path: str | Path, options: Options) -> None:
    with found.trying("every job"):
        surface = open_surface(path, options.height_unit, options.declared)
        samples = sample(surface, surface.grid)
    if found.problems:
        return
    metres = np.concatenate(
        [values[np.isfinite(values)] for _, values in samples] or [np.full(1, np.nan)]
    )
    found.facts["metres_per_unit"] = surface.metres_per_unit
    found.facts["sampled_range_m"] = [round(float(end), 2) for end in (metres.min(), metres.max())]
    if not (surface.unit or surface.declared_unit):
        found.notes.append("It declares no unit, so it is read as metres. If not: --height-unit.")
    with found.trying("--ndsm"):
        confirm(lambda some: check_normalised(surface, some), surface, surface.grid, samples)
    found.facts["above_ground"] = not found.problems
    with found.trying("--dsm without --dtm"):
        above_ground(surface, None, surface.grid)


def _as_labels(found: Finding, path: str | Path, task: str, options: Options) -> None:
    with found.trying(f"train {task}"):
        labels = open_labels(path, task, declared=options.declared)
        grid, pixels = labels.grid, np.zeros(256, np.int64)
        for window in occupied(labels, grid, 1024):
            pixels += np.bincount(labels.read(grid.window(window)).values.ravel(), minlength=256)
        found.facts["classes"] = [
            {"code": each.code, "name": each.name, "color": each.color, "pixels": int(count)}
            for each, count in zip(labels.classes, pixels, strict=False)
        ]
        found.notes.extend(labels.notes)
