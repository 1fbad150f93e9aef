"""From a user's files to examples for training and validation."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from landtrace.errors import InputError
from landtrace.progress import task as progress
from landtrace.scene.aoi import AoiValue
from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector
from landtrace.scene.height import AboveGround, Heights
from landtrace.scene.imagery import with_shared_range
from landtrace.scene.label_vectors import DrawnKeys
from landtrace.scene.labels import Labels, Tally, with_legend
from landtrace.scene.layer import digest
from landtrace.scene.legend import Rules, parse_ignore
from landtrace.scene.source import Declared, batch_files, display_name, is_remote, raster_files
from landtrace.scene.usual_colours import with_usual_colours
from landtrace.training import findings, overlaps
from landtrace.training.benchmarks import find_benchmark, recognise
from landtrace.training.cells import (
    ENOUGH_PIECES,
    Cell,
    piece_side,
    pieces,
    plan,
    survey,
    with_context,
)
from landtrace.training.example import Example, Labelled
from landtrace.training.layouts import HEIGHT_ROLES, Layout, Tile, files_by_stem, find_layout, pair
from landtrace.training.mapped_area import mapped_area
from landtrace.training.sources import Request, Source, open_sources
from landtrace.training.split import VALIDATION_SHARE, hold_out

__all__ = ["Dataset", "Example", "Labelled", "open_dataset"]

FINEST_FOR_BUILDINGS_M = 0.3
# With this many tiles, whole tiles are held out.
_ENOUGH_TILES = 12
_THREADS = 4


@dataclass(frozen=True)
class Dataset:
    """Examples at one resolution with one set of classes, and sentences on what was found."""

    task: str
    train: list[Example]
    val: list[Example]
    classes: list[LandClass]
    bands: list[str]
    pixel_size_m: float | None
    has_height: bool
    findings: list[str]
    value_range: tuple[float, float] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the files, their meaning or the split do."""
        examples = self.train + self.val
        parts = {id(p): p for each in examples for p in (each.scene, each.labels)}
        places = [(tuple(each.grid.transform), each.labelled) for each in examples]
        return digest([part.fingerprint for part in parts.values()], places, len(self.train))


def open_dataset(
    task: str,
    data: str | Path,
    *,
    labels: str | Path | None = None,
    heights: Heights | None = None,
    class_field: str | None = None,
    labelled_area: str | Path | None = None,
    ignore: object = None,
    declared: Declared | None = None,
    aoi: AoiValue | None = None,
    pixel_size_m: float | None = None,
    bands: Sequence[str] | None = None,
    earlier: Sequence[LandClass] = (),
    seed: int = 0,
    use_heights: bool = True,
) -> Dataset:
    """Open a scene with `labels`, a folder of tiles or a published benchmark.

    `pixel_size_m`, `bands` and the `earlier` classes are those of a model to start from.
    Without `use_heights`, heights that the folder holds are passed over.
    """
    declared, heights = declared or Declared(), heights or Heights()
    given = heights.files | ({"label": labels} if labels else {})
    layout = _find_layout(data, task, given, declared, bands)
    if layout:
        splits = layout.splits if use_heights else _without_heights(layout.splits)
        declared = _declared_for(layout, declared, bands)
    else:
        splits = {"train": [Tile(data, given, frozenset(given))]}
    known = layout.classes if layout else ()
    request = Request(task, declared, bands, class_field, labelled_area, aoi, heights.unit, known)
    sources, notes = _within_mapped_area(open_sources(splits, request, bool(layout)), task)
    notes += _layout_notes(layout, sources) if layout else []
    if isinstance(height := sources[0].scene.height, AboveGround):
        notes += height.notes

    metres = pixel_size_m or _own_resolution(sources, task)
    cells = _survey(sources, metres, seed)
    rules = Rules(task, display_name(labels or data), parse_ignore(ignore), known, tuple(earlier))
    legends = _legends(cells, rules)
    train, val = _examples(cells, legends, rules, seed)

    used = [replace(source, labels=legend) for source, legend in legends.items()]
    classes = with_usual_colours(used[0].labels.classes)
    bands = list(getattr(used[0].scene.image, "bands", ()))
    sized = all(source.scene.grid.resolution for source in used)
    found = [
        findings.describe_imagery(used, bands, metres),
        *findings.describe_labels(used),
        *notes,
        *findings.describe_classes(classes, train, val, sized),
        *findings.describe_split(cells),
    ]
    has_height = used[0].scene.height is not None
    value_range = None if declared.balanced else _value_range(used)
    return Dataset(task, train, val, classes, bands, metres, has_height, found, value_range)


def _value_range(sources: Sequence[Source]) -> tuple[float, float] | None:
    """Black and white in the imagery that is not 8 bits, if there is any."""
    sheets = (sheet for source in sources for sheet in getattr(source.scene.image, "sheets", ()))
    return next((s.channels.tone.extremes for s in sheets if s.header.dtype != np.uint8), None)


def _find_layout(
    data: str | Path,
    task: str,
    given: dict[str, str | Path],
    declared: Declared,
    bands: Sequence[str] | None,
) -> Layout | None:
    """How the tiles of a folder pair up; None for one scene."""
    folder, layout = Path(data), None
    if not (is_remote(data) or folder.exists() or str(data).startswith("/vsi")):
        raise InputError(f"{data} does not exist. Check the path.")
    if folder.is_dir():
        is_scene = "label" in given and raster_files(folder)
        if not is_scene and (layout := find_layout(folder, task, given)):
            return recognise(layout, folder, task)
        if "label" not in given:
            layout = find_benchmark(folder, task, given, bands or declared.bands)
        elif task != "change" and (batch_files(folder, declared) or _by_name(given, declared)):
            layout = Layout({"train": pair(folder, given)})
    if layout is None and task == "change":
        raise InputError(
            f"{display_name(data)} does not hold two dates. Give a folder with A/ (before), "
            "B/ (after) and label/, or with train/ and val/ that each hold those."
        )
    if layout is None and "label" not in given:
        raise InputError(
            f"{display_name(data)} comes with no labels. Give them with --labels, or give a "
            "folder with train/ and val/ that each hold image/ and label/."
        )
    return layout


def _by_name(given: dict[str, str | Path], declared: Declared) -> bool:
    """Whether the labels are a folder of files that make no scene, and so go with a sheet each."""
    labels = Path(given["label"])
    if not labels.is_dir() or is_vector(labels):
        return False
    return bool(batch_files(labels, declared) if raster_files(labels) else files_by_stem(labels))


def _without_heights(splits: dict[str, list[Tile]]) -> dict[str, list[Tile]]:
    def without(tile: Tile) -> Tile:
        partners = {role: path for role, path in tile.partners.items() if role not in HEIGHT_ROLES}
        return replace(tile, partners=partners)

    return {split: list(map(without, tiles)) for split, tiles in splits.items()}


def _declared_for(layout: Layout, declared: Declared, bands: Sequence[str] | None) -> Declared:
    """What the user declares, then what the benchmark is known to be, and one value range."""
    size, own_bands = declared.pixel_size or layout.pixel_size, declared.bands or layout.bands
    declared = replace(declared, pixel_size=size, bands=own_bands)
    return with_shared_range([tile.image for tile in layout.splits["train"]], declared, bands)


def _layout_notes(layout: Layout, sources: list[Source]) -> list[str]:
    if layout.strays and not sources[0].scene.grid.georeferenced:
        raise InputError(
            f"{layout.strays[0]} is a label with no image of its name. Add the image, or remove "
            "the label."
        )
    named = f"This is the {layout.benchmark} benchmark. No test image is read."
    return [named] if layout.benchmark else []


def _within_mapped_area(sources: list[Source], task: str) -> tuple[list[Source], list[str]]:
    """Keep to where footprints were mapped, if one layer plainly leaves out much of the imagery."""
    keys = sources[0].labels.keys
    if not isinstance(keys, DrawnKeys) or any(each.labels.keys is not keys for each in sources):
        return sources, []
    if not len(keys.polygons):
        raise findings.no_overlap_error(sources[0])
    if task != "buildings" or sources[0].labels.area is not None:
        return sources, []
    if (area := mapped_area(keys.polygons, keys.sheets)) is None:
        return sources, []
    note = (
        "The footprints lie in only part of the imagery, so only the ground around them is used. "
        "Say what is fully mapped with --labelled-area."
    )
    return [replace(source, labels=Labels(keys, area)) for source in sources], [note]


def _own_resolution(sources: list[Source], task: str) -> float | None:
    sizes = [size for source in sources if (size := source.scene.grid.resolution)]
    if not sizes:
        return None
    metres = float(f"{np.median(sizes):.3g}")
    return max(metres, FINEST_FOR_BUILDINGS_M) if task == "buildings" else metres


def _survey(sources: list[Source], metres: float | None, seed: int) -> list[Cell]:
    """The cells that have labels on imagery."""
    jobs = []
    for source in sources:
        grid = source.scene.working_grid(metres if source.scene.grid.resolution else None)
        jobs += [(source, grid, window) for window in plan(source, grid, seed)]
    cells = []
    with progress("Reading the labels", len(jobs)) as advance, ThreadPoolExecutor(_THREADS) as pool:
        for cell in pool.map(lambda job: survey(*job), jobs):
            cells += [cell] if cell else []
            advance()
    for split, source in {source.split: source for source in reversed(sources)}.items():
        if not any(cell.source.split == split for cell in cells):
            raise findings.no_overlap_error(source)
    return cells


def _legends(cells: list[Cell], rules: Rules) -> dict[Source, Labels]:
    """Each source's labels, with the classes of the whole data set."""
    tallies = defaultdict(list)
    for cell in cells:
        tallies[cell.source].append(cell.tally)
    layers = [source.labels for source in tallies]
    layers = with_legend(layers, [Tally.merged(each) for each in tallies.values()], rules)
    return dict(zip(tallies, layers, strict=True))


def _examples(
    cells: list[Cell], legends: dict[Source, Labels], rules: Rules, seed: int
) -> tuple[list[Example], list[Example]]:
    """Examples for training and for validation, which share no labelled pixel."""
    classes = legends[cells[0].source].classes

    def counts(parts: Sequence[Cell]) -> np.ndarray:
        each = (legends[part.source].counts(part.tally) for part in parts)
        return sum(each, np.zeros(len(classes), np.int64))

    def example(cell: Cell, parts: Sequence[Cell]) -> Example:
        source, window = cell.source, cell.window
        whole = (window.height, window.width) == cell.grid.shape
        name = source.name if whole else f"{source.name} at {window.col_off}, {window.row_off}"
        grid, labelled = with_context(cell, [part.window for part in parts])
        return Example(name, source.scene, legends[source], grid, labelled, counts(parts))

    cells = [cell for cell in cells if counts([cell]).any()]
    parts = {cell: [cell] for cell in cells if cell.source.split == "train"}
    present = [classes[n] for n in np.flatnonzero(counts(list(parts)))]
    if len(present) < 2:
        raise findings.one_class_error(rules.source, rules.task, present)
    held = [cell for cell in cells if cell.source.split == "val"]
    if not held:
        units = _units(parts)
        rows = hold_out(np.array([counts(unit) for unit in units]), VALIDATION_SHARE, seed)
        held = [part for row in sorted(rows) for part in units[row] if counts([part]).any()]
    if not held:
        raise InputError(
            f"{rules.source} has too few labels to keep some for validation. Add more."
        )
    spent = set(held)
    kept = {cell: [part for part in own if part not in spent] for cell, own in parts.items()}
    if held[0].source.split == "train" and overlaps.have_places(cells):
        shared = dict(overlaps.overlapping([p for own in kept.values() for p in own], held))
        for own in kept.values():
            own[:] = [rest for part in own for rest in overlaps.without(part, shared.get(part, []))]
    train = [example(cell, own) for cell, own in kept.items() if counts(own).any()]
    return train, [example(part, [part]) for part in held]


def _units(parts: dict[Cell, list[Cell]]) -> list[list[Cell]]:
    """The pieces of ground that are held out or not as a whole. Small scenes are cut in `parts`."""
    cells = list(parts)
    if overlaps.have_places(cells) and any(overlaps.overlapping(cells, cells)):
        return overlaps.by_place(parts)
    by_source = defaultdict(list)
    for cell in parts:
        by_source[cell.source].append(cell)
    if len(by_source) >= _ENOUGH_TILES:
        return list(by_source.values())
    if len(parts) < ENOUGH_PIECES:
        ground = sum(cell.window.width * cell.window.height for cell in parts)
        side = piece_side(ground)
        parts.update({cell: pieces(cell, side) for cell in parts})
    return [[part] for own in parts.values() for part in own]
