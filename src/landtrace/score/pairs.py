"""Which prediction is scored against which truth, when either may be a folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from landtrace.errors import InputError
from landtrace.scene.features import is_vector
from landtrace.scene.folder import read_headers
from landtrace.scene.palettes import ISPRS_CLASSES
from landtrace.scene.source import Declared, batch_files, display_name, raster_files
from landtrace.score.protocols import Protocol
from landtrace.training.benchmarks import POTSDAM_TEST, VAIHINGEN_TEST
from landtrace.training.layouts import bare_stem, subfolder

_JOBS = ("buildings", "landcover", "change", "update")
_ISPRS_TILE = re.compile(r"top_(?:mosaic_09cm_area(\d+)|potsdam_(\d+)_(\d+))", re.I)
_ISPRS_TEST = {
    *(f"area{number}" for number in VAIHINGEN_TEST),
    *(f"{row}_{column}" for row, column in POTSDAM_TEST),
}


class Pair(NamedTuple):
    """One scene or tile. `outlines` are the prediction's polygons, where it has a raster too."""

    prediction: str | Path
    truth: str | Path
    outlines: str | Path | None = None


def pair_files(
    prediction: str | Path, truth: str | Path, protocol: Protocol | None, declared: Declared
) -> tuple[list[Pair], list[str]]:
    """The pairs to score, and notes on the files that were left out.

    Georeferenced sheets are one scene, and other tiles pair by name.
    """
    prediction, outlines = _unwrapped(prediction)
    truth, _ = _unwrapped(truth)
    if Path(truth).is_dir() and not _files(truth):  # A split of a data set, such as val/.
        truth = subfolder(Path(truth), "label") or truth
    if protocol and protocol.classes == ISPRS_CLASSES and (tiles := _isprs_tiles(truth, protocol)):
        return _test_split(prediction, tiles, declared)
    if _is_scene(prediction, declared) and _is_scene(truth, declared):
        return [Pair(prediction, truth, outlines)], []
    predicted, true = _by_name(prediction), _by_name(truth)
    if len(predicted) == len(true) == 1 and not _files(prediction):
        return [Pair(prediction, next(iter(true.values())), outlines)], []
    if not _files(prediction) and predicted.keys() <= true.keys():
        note = f"Only one of the {len(true):,} files in {truth} is scored."
        return [Pair(prediction, true[name], outlines) for name in predicted], [note]
    return _paired(prediction, predicted, true)


def _unwrapped(path: str | Path) -> tuple[str | Path, str | Path | None]:
    """A job's output folder as its raster and polygons; a folder of one layer as that layer."""
    for job in _JOBS:
        # The raster of an update does not show the buildings that are unchanged.
        suffixes = (".gpkg",) if job == "update" else (".tif", ".gpkg")
        files = [Path(path, job + suffix) for suffix in suffixes]
        if Path(path, "report.html").is_file() and (files := [f for f in files if f.is_file()]):
            return files[0], files[1] if len(files) > 1 else None
    files = _files(path)
    return (files[0] if len(files) == 1 and is_vector(files[0]) else path), None


def _files(path: str | Path) -> list[Path]:
    """A folder's rasters, or else its vector layers. A file has none."""
    if not Path(path).is_dir() or is_vector(path):
        return []
    return raster_files(Path(path)) or sorted(filter(is_vector, Path(path).glob("[!.]*")))


def _is_scene(path: str | Path, declared: Declared) -> bool:
    files = _files(path)
    if not files:
        return True
    if is_vector(files[0]) or batch_files(path, declared) is not None:
        return False
    # Tiles that were all given one origin would hide each other.
    places = [tuple(header.grid.bounds) for header in read_headers(path, declared)]
    return len(set(places)) == len(places)


def _name(path: str | Path) -> str:
    """What a file pairs by: an ISPRS tile's number, or else its stem without `_label` or such."""
    stem = Path(display_name(path)).stem
    if tile := _ISPRS_TILE.match(stem):
        return f"area{int(tile[1])}" if tile[1] else f"{int(tile[2])}_{int(tile[3])}"
    return bare_stem(stem)


def _by_name(path: str | Path, files: Sequence[str | Path] = ()) -> dict[str, str | Path]:
    named: dict[str, str | Path] = {}
    for file in files or _files(path) or [path]:
        if (other := named.setdefault(_name(file), file)) != file:
            raise InputError(f"{other} and {file} stand for the same tile. Move one of them away.")
    return named


def _paired(
    source: str | Path, predicted: dict[str, str | Path], true: dict[str, str | Path]
) -> tuple[list[Pair], list[str]]:
    if missing := sorted(true.keys() - predicted.keys()):
        raise InputError(
            f"{display_name(source)} has no prediction named like {display_name(true[missing[0]])}"
            f" ({len(missing):,} of {len(true):,} are missing). Tiles with no georeferencing and "
            "vector files pair by name: predict them all, or give only the truth that is to count."
        )
    spare = len(predicted) - len(true)
    notes = [f"Predictions with no truth, which are not scored: {spare:,}."] if spare else []
    return [Pair(predicted[name], true[name]) for name in sorted(true)], notes


def _isprs_tiles(truth: str | Path, protocol: Protocol) -> dict[str, str | Path]:
    """Vaihingen's or Potsdam's label files by tile, the full ones where there are both kinds."""
    files = _files(truth)
    given: Sequence[str | Path] = files or [truth]
    eroded = [f for f in given if "noboundary" in Path(display_name(f)).stem.lower()]
    full = [file for file in files if file not in eroded]
    if eroded and not full and not protocol.erosion:
        raise InputError(
            f"{display_name(eroded[0])} has eroded borders, which the protocol {protocol.name} "
            "scores. Give the full labels, or choose --protocol isprs."
        )
    if not files or not all(_ISPRS_TILE.match(file.stem) for file in files):
        return {}
    return {_name(file): file for file in (*eroded, *full)}


def _test_split(
    prediction: str | Path, true: dict[str, str | Path], declared: Declared
) -> tuple[list[Pair], list[str]]:
    """The benchmark's test tiles: a model has seen the others."""
    test = {name: file for name, file in true.items() if name in _ISPRS_TEST}
    split = len(VAIHINGEN_TEST if min(true).startswith("area") else POTSDAM_TEST)
    note = f"Scored {len(test)} of the {split} test tiles, and none of the training tiles."
    if not test:
        test, note = true, "These are training tiles: the score is not one of the test split."
    predicted = _by_name(prediction)
    if not predicted.keys() & true.keys() and _is_scene(prediction, declared):
        predicted = dict.fromkeys(test, prediction)
    return _paired(prediction, predicted, test)[0], [note]
