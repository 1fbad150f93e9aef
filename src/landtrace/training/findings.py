"""What was found in a data set, and what is wrong with it, in the user's terms."""

from collections.abc import Sequence

import numpy as np

from landtrace.errors import InputError
from landtrace.scene.classes import LandClass
from landtrace.scene.grid import Grid
from landtrace.scene.label_vectors import DrawnKeys, drawn_notes
from landtrace.training import overlaps
from landtrace.training.cells import Cell
from landtrace.training.example import Example
from landtrace.training.sources import Source
from landtrace.wording import area


def describe_imagery(sources: Sequence[Source], bands: Sequence[str], metres: float | None) -> str:
    """The kind of imagery and its resolution."""
    first = sources[0]
    what = f"{len(sources):,} tiles" if first.is_tile else "one scene"
    extras = ["two dates"] * bool(first.scene.before) + ["with heights"] * bool(first.scene.height)
    sizes = [size for source in sources if (size := source.scene.grid.resolution)]
    if sizes:
        own = " to ".join(dict.fromkeys(f"{size:.3g}" for size in (min(sizes), max(sizes))))
        resolution = f"resolution {own} m, trained at {metres:.3g} m"
    elif metres:
        resolution = f"resolution unknown, taken as {metres:.3g} m (give --pixel-size if it is not)"
    else:
        resolution = "resolution unknown (give --pixel-size for a model that adapts to others)"
    return "; ".join([f"Imagery: {what}", *extras, f"bands {', '.join(bands)}", resolution]) + "."


def describe_labels(sources: Sequence[Source]) -> list[str]:
    """The labels' own notes, and how much of a label raster lies outside a scene."""
    first, layers = sources[0], dict.fromkeys(source.labels.keys for source in sources)
    drawn = [keys for keys in layers if isinstance(keys, DrawnKeys)]
    notes = (drawn_notes(drawn) if drawn else []) + first.labels.legend.notes
    if not first.is_tile and not isinstance(first.labels.keys, DrawnKeys):
        grid = first.labels.grid
        inside = grid.clip(grid.window_of(first.scene.grid))
        if (outside := 1 - inside.width * inside.height / (grid.width * grid.height)) > 0.005:
            notes.append(f"{outside:.0%} of the label raster lies outside the imagery.")
    return notes


def describe_classes(
    classes: Sequence[LandClass], train: Sequence[Example], val: Sequence[Example], sized: bool
) -> list[str]:
    """The area of each class in training and in validation; in pixels unless `sized`."""

    def totals(examples: Sequence[Example]) -> np.ndarray:
        sizes = [(each.grid.resolution or 0) ** 2 if sized else 1 for each in examples]
        return np.array(sizes) @ np.array([each.counts for each in examples])

    def amount(value: float) -> str:
        return area(value) if sized else f"{value:,.0f} px"

    def title(each: LandClass) -> str:
        return f"Class {each.code}" + f", {each.name}" * (each.name != f"class {each.code}")

    taught, checked = totals(train), totals(val)
    return [
        f"{title(each)}: {amount(a)} to train on ({a / taught.sum():.1%}), "
        f"{amount(b) if b else 'none'} to validate on." + " It cannot be learned." * (not a)
        for each, a, b in zip(classes, taught, checked, strict=True)
    ]


def describe_split(cells: Sequence[Cell]) -> list[str]:
    """How the validation ground was chosen, or how much of the user's own is trained on too."""
    train, val = ([c for c in cells if c.source.split == split] for split in ("train", "val"))
    if not val:
        return ["Validation is on ground that is held out from training."]
    trained = {path for cell in train for path in cell.source.scene.image.paths}
    seen = {c.source for c in val if not trained.isdisjoint(c.source.scene.image.paths)}
    if overlaps.have_places(cells):
        seen |= {cell.source for cell, _ in overlaps.overlapping(val, train)}
    note = (
        f"{len(seen):,} of {len({cell.source for cell in val}):,} validation tiles share ground "
        "with training tiles, so the scores will be too high. Put all the tiles in training, and "
        "ground is held out by place."
    )
    return [note] if seen else []


def no_overlap_error(source: Source) -> InputError:
    """The error for labels that are nowhere on the imagery."""
    labels, keys = source.labels, source.labels.keys
    where = f"The imagery covers {_extent(source.scene.grid)}"
    if isinstance(keys, DrawnKeys):
        cause = " ".join(keys.notes) + f" Their CRS is {keys.polygons.crs}. {where}."
    else:
        cause = f"{where}, and the labels {_extent(labels.grid)}."
    limited = labels.area is not None or source.scene.aoi is not None
    return InputError(
        f"{labels.name} does not overlap the imagery{' in the area given' * limited}, or only "
        f"where one of them is nodata. {cause} Give labels of this ground, or correct their CRS."
    )


def one_class_error(name: str, task: str, present: Sequence[LandClass]) -> InputError:
    """The error for labels from which nothing can be told apart."""
    found = f"only one class ({present[0].name})" if present else "no class that is not ignored"
    fix = (
        "Label at least two classes; ground that is unlabelled, nodata or ignored is not one"
        if task == "landcover"
        else "Give labels with both the class and background; nodata is neither"
    )
    return InputError(f"{name} has {found} on the imagery to train on. {fix}.")


def _extent(grid: Grid) -> str:
    west, south, east, north = (f"{edge:.8g}" for edge in grid.bounds)
    code = grid.crs and grid.crs.to_epsg()
    return f"x {west} to {east}, y {south} to {north}" + (f" in EPSG:{code}" if code else "")
